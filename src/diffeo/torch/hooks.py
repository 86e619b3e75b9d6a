"""All use of PyTorch's private names. Each gives way to a slower, public route if it is gone."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_CONSTANT_MARK = "_dynamo_marked_constant"


def are_plain(*tensors: Tensor) -> bool:
    """Whether it is certain that nothing traces or transforms this call, and needs to see an operator."""
    if torch.compiler.is_compiling():
        return False
    try:
        is_watched = torch._C._are_functorch_transforms_active() or torch._C._len_torch_dispatch_stack()
        return not is_watched and all(map(_is_plain, tensors))
    except (AttributeError, TypeError):
        return False


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in _PLAIN_TYPES and not tensor.is_meta and torch._C._has_storage(tensor)


def is_forward_mode(*tensors: Tensor) -> bool:
    """Whether a forward-mode derivative may be asked of these."""
    level = getattr(forward_ad, "_current_level", None)
    if isinstance(level, int):
        return level >= 0
    return any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors)


def constant_in_graphs(function: Any) -> Any:
    """`torch.compiler.assume_constant_result`, whose import of the compiler takes as long as PyTorch's."""
    if not _compiler_sets_the_mark():
        return torch.compiler.assume_constant_result(function)
    setattr(function, _CONSTANT_MARK, True)
    return function


@cache
def _compiler_sets_the_mark() -> bool:
    """Only its source can tell without importing it."""
    with suppress(OSError):
        source = (Path(torch.__file__).parent / "_dynamo" / "decorators.py").read_text(encoding="utf-8")
        return f"fn.{_CONSTANT_MARK} = True" in source
    return False
