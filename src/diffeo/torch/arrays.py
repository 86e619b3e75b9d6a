"""Tensors as NumPy or CuPy arrays and back, without a copy."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from diffeo.kernels.cuda import cupy_module, on_stream
from diffeo.kernels.devices import Array, on_gpu


def on_callers_stream(tensor: torch.Tensor) -> AbstractContextManager[Any]:
    if not tensor.is_cuda:
        return nullcontext()
    device = tensor.get_device()
    return on_stream(device, torch.cuda.current_stream(device).cuda_stream)


def as_array(tensor: torch.Tensor) -> Array:
    # A bare capsule skips DLPack's synchronisation, which a shared stream does not need.
    return (
        cupy_module().from_dlpack(to_dlpack(tensor.detach())) if tensor.is_cuda else tensor.numpy(force=True)
    )


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_dlpack(array.__dlpack__(stream=-1)) if on_gpu(array) else torch.from_numpy(array)
