"""The operators' first derivatives in reverse mode. Every other kind raises.

A bare custom operator gives zeros in forward mode and is refused by `torch.func.grad`. Inside an
`autograd.Function` it raises in forward mode, and works under `torch.func`.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from diffeo.errors import DerivativeError
from diffeo.tasks.layers import layer_for
from diffeo.torch import operators
from diffeo.torch.hooks import are_plain, is_forward_mode
from diffeo.torch.operators import BACKWARD, FORWARD, LIBRARY, as_settings, new_ticket


def run(name: str, params: Tensor, data: Tensor, time: float, *settings: Any) -> Tensor:
    """`settings` are the space, the grid, and the layer's other options."""
    record = torch.is_grad_enabled() and (params.requires_grad or data.requires_grad)
    if are_plain(params, data):
        if record or is_forward_mode(params, data):
            return _PlainLayer.apply(params, data, (name, time, settings))
        return operators.evaluate(layer_for(name, data.shape, time, *settings), params, data, False)[0]
    # Compiling drops the `autograd.Function` when nothing needs a gradient, and with it the refusal.
    if torch.compiler.is_compiling() and is_forward_mode(params, data):
        raise DerivativeError("diffeo's layers have no forward-mode derivative (jvp). Use reverse mode.")
    return _Layer.apply(params, data, time, as_settings(*settings), record, name)[0]


class _PlainLayer(torch.autograd.Function):
    """A layer without the dispatcher, which would cost more than a small flow does."""

    @staticmethod
    def forward(ctx: Any, params: Tensor, data: Tensor, call: Any) -> Tensor:
        name, time, settings = ctx.call = call
        layer, ticket = layer_for(name, data.shape, time, *settings), new_ticket()
        result, ticket.recorded = operators.evaluate(layer, params, data, True)
        ctx.save_for_backward(params, data, ticket)
        return result

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Any, ...]:
        params, data, ticket = ctx.saved_tensors
        if hasattr(ticket, "recorded") and not torch.is_grad_enabled() and are_plain(cotangent):
            return *operators.pull_back(ticket.recorded, cotangent, *ctx.needs_input_grad[:2]), None
        name, time, settings = ctx.call
        options = name, time, as_settings(*settings)
        return *_gradients(params, data, ticket, cotangent, options, *ctx.needs_input_grad[:2]), None


def _save(name: str, ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], output[1])
    ctx.options = name, inputs[2], inputs[3]


def _first_derivative(ctx: Any, cotangent: Tensor, _: Any) -> tuple[Any, ...]:
    params, data, ticket = ctx.saved_tensors
    gradients = _gradients(params, data, ticket, cotangent, ctx.options, *ctx.needs_input_grad[:2])
    return *gradients, None, None, None


def _gradients(
    params: Tensor, data: Tensor, ticket: Tensor, cotangent: Tensor, options: Any, *wanted: bool
) -> Any:
    found = _Gradient.apply(params, data, cotangent, ticket, (*options, *wanted))
    return found[0] if wanted[0] else None, found[1] if wanted[1] else None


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
