"""The operators' first derivatives in reverse mode. Every other kind raises.

A bare custom operator gives zeros in forward mode and is refused by `torch.func.grad`. Inside an
`autograd.Function` it raises in forward mode, and works under `torch.func`.
"""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor

from diffeo.errors import DerivativeError
from diffeo.torch.operators import BACKWARD, FORWARD, LIBRARY


def run(name: str, params: Tensor, data: Tensor, time: float, settings: str) -> Tensor:
    record = torch.is_grad_enabled() and (params.requires_grad or data.requires_grad)
    return _Layer.apply(params, data, time, settings, record, name)[0]


def _save(name: str, ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], output[1])
    ctx.options = name, inputs[2], inputs[3]


def _first_derivative(ctx: Any, cotangent: Tensor, _: Any) -> tuple[Any, ...]:
    params, data, ticket = ctx.saved_tensors
    name, time, settings = ctx.options
    for_params, for_data = ctx.needs_input_grad[:2]
    found = _Gradient.apply(params, data, cotangent, ticket, (name, time, settings, for_params, for_data))
    return found[0] if for_params else None, found[1] if for_data else None, None, None, None


def _second_derivative(ctx: Any, *cotangents: Any) -> None:
    raise DerivativeError(
        "diffeo's layers have no second derivative. Use a method that needs only gradients."
    )


class _Layer(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(params: Tensor, data: Tensor, time: float, settings: str, record: bool, name: str) -> Any:
        return FORWARD[name](params, data, time, settings, record)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _save(inputs[-1], ctx, inputs, output)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor, _: Any) -> tuple[Any, ...]:
        return *_first_derivative(ctx, cotangent, _), None


class _Gradient(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(params: Tensor, data: Tensor, cotangent: Tensor, ticket: Tensor, options: Any) -> Any:
        return BACKWARD[options[0]](params, data, cotangent, ticket, *options[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """There is no second derivative to keep anything for."""

    backward = staticmethod(_second_derivative)


for _name, _operator in FORWARD.items():
    torch.library.register_autograd(
        _operator, _first_derivative, setup_context=partial(_save, _name), lib=LIBRARY
    )
    torch.library.register_autograd(BACKWARD[_name], _second_derivative, lib=LIBRARY)

# `apply` would otherwise work out the signature again in every call.
for _function in (_Layer.forward, _Gradient.forward):
    _function.__signature__ = inspect.signature(_function)  # type: ignore[union-attr]
