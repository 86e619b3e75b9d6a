"""The custom operators `torch.ops.diffeo.flow`, `warp_images` and `energy`, and their `_backward`.

An operator returns its result and a ticket. The ticket stands for the work that the forward pass recorded,
which lives exactly as long as autograd keeps the ticket. A compiled graph can hold only tensors and plain
values, so `settings` is text, which names a space or a grid by its `id`.
"""

import json
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from diffeo.data.grid import Grid
from diffeo.errors import DiffeoError
from diffeo.spaces.space import Space
from diffeo.tasks.layers import Backward, Layer, batch_shape, layer_for
from diffeo.torch.arrays import as_array, as_tensor, on_callers_stream
from diffeo.torch.hooks import constant_in_graphs

LIBRARY = torch.library.Library("diffeo", "FRAGMENT")
_OBJECTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_RECORDED: dict[tuple[int, int], Backward] = {}


def handle(thing: Any) -> int:
    """The number by which an operator finds `thing`. Calling `id` makes `torch.compile` guard on it."""
    return 0 if thing is None else _remembered(thing, id(thing))


@constant_in_graphs
def _remembered(thing: Any, number: int) -> int:
    _OBJECTS[number] = thing
    return number


def as_settings(space: Space, grid: Grid | None, *options: Any) -> str:
    return _as_text(handle(space), handle(grid), *options)


@constant_in_graphs
def _as_text(*values: Any) -> str:
    return json.dumps(values)


def look_up(number: int) -> Any:
    if number not in _OBJECTS:
        raise DiffeoError("A graph has outlived its space or grid. Keep these until its last backward pass.")
    return _OBJECTS[number]


def define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    # Step counts are read on the host, which a CUDA graph cannot replay.
    LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe))
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"diffeo::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.diffeo, name).default


def _layer(name: str, data: Tensor, time: float, settings: str) -> Layer:
    space, grid, *options = json.loads(settings)
    return layer_for(name, data.shape, time, look_up(space), look_up(grid) if grid else None, *options)


def evaluate(layer: Layer, params: Tensor, data: Tensor, record: bool) -> tuple[Tensor, Backward]:
    with on_callers_stream(params):
        result, backward = layer(as_array(params), as_array(data), record)
        return as_tensor(result), backward


def pull_back(backward: Backward, cotangent: Tensor, for_params: bool, for_data: bool) -> list[Any]:
    with on_callers_stream(cotangent):
        gradients = backward(as_array(cotangent), for_params, for_data)
        return [None if gradient is None else as_tensor(gradient) for gradient in gradients]


def new_ticket() -> Tensor:
    return torch.zeros(1, dtype=torch.uint8, device="cpu")


def _run(name: str, params: Tensor, data: Tensor, time: float, settings: str, record: bool) -> Any:
    result, backward = evaluate(_layer(name, data, time, settings), params, data, record)
    ticket = new_ticket()
    if record:
        key = ticket.data_ptr(), params.data_ptr()
        _RECORDED[key] = backward
        weakref.finalize(ticket.untyped_storage(), _RECORDED.pop, key, None)
    return result, ticket


def _run_backward(
    name: str, params: Tensor, data: Tensor, cotangent: Tensor, ticket: Tensor, *rest: Any
) -> Any:
    time, settings, *wanted = rest
    backward = _RECORDED.get((ticket.data_ptr(), params.data_ptr()))
    if backward is None:  # Under vmap, or after a hook has moved the saved tensors.
        _, backward = evaluate(_layer(name, data, time, settings), params, data, True)
    return tuple(
        params.new_empty(0) if found is None else found for found in pull_back(backward, cotangent, *wanted)
    )


def _fake(name: str, params: Tensor, data: Tensor, time: float, settings: str, record: bool) -> Any:
    batch = batch_shape(look_up(json.loads(settings)[0]), params.shape, data.shape)
    return data.new_empty(batch if name == "energy" else (*batch, *data.shape[len(batch) :])), new_ticket()


def _fake_backward(params: Tensor, data: Tensor, *rest: Any) -> Any:
    for_params, for_data = rest[-2:]
    shapes = params.shape if for_params else 0, data.shape if for_data else 0
    return tuple(params.new_empty(shape) for shape in shapes)


def _mapped(name: str, info: Any, axes: Any, params: Tensor, data: Tensor, *rest: Any) -> Any:
    time, settings, _ = rest
    outputs = FORWARD[name](_leading(params, axes[0], 1), _leading(data, axes[1], 1), time, settings, False)
    return outputs, (0, None)


def _mapped_backward(name: str, info: Any, axes: Any, *arguments: Any) -> Any:
    tensors = [_leading(arguments[k], axes[k], info.batch_size) for k in range(3)]
    gradients = BACKWARD[name](*tensors, new_ticket(), *arguments[4:])
    return gradients, tuple(0 if wanted else None for wanted in arguments[-2:])


def _leading(tensor: Tensor, axis: int | None, size: int) -> Tensor:
    return tensor.expand(size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)


FORWARD: dict[str, Any] = {}
BACKWARD: dict[str, Any] = {}
for _name in ("flow", "warp_images", "energy"):
    FORWARD[_name] = define(
        _name,
        "(Tensor params, Tensor data, float time, str settings, bool record) -> (Tensor, Tensor)",
        partial(_run, _name),
        partial(_fake, _name),
    )
    BACKWARD[_name] = define(
        f"{_name}_backward",
        "(Tensor params, Tensor data, Tensor cotangent, Tensor ticket, float time, str settings, "
        "bool for_params, bool for_data) -> (Tensor, Tensor)",
        partial(_run_backward, _name),
        _fake_backward,
    )
    torch.library.register_vmap(FORWARD[_name], partial(_mapped, _name), lib=LIBRARY)
    torch.library.register_vmap(BACKWARD[_name], partial(_mapped_backward, _name), lib=LIBRARY)
