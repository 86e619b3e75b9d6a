"""Running a layer on XLA's own buffers. JAX refuses forward mode and second derivatives of the result."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from diffeo.kernels.cuda import cupy_module, on_stream
from diffeo.kernels.devices import Array
from diffeo.tasks.layers import Layer

_DLPACK_CPU = 1


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def run(layer: Layer, params: Any, data: Any) -> Any:
    return _forward(layer, params, data)


def _forward_and_save(layer: Layer, params: Any, data: Any) -> Any:
    # JAX's functions are pure, so the backward pass records the flow again.
    saved = params.value, data.value, () if params.perturbed else None, () if data.perturbed else None
    return _forward(layer, params.value, data.value), saved


def _pull_back(layer: Layer, saved: Any, cotangent: Any) -> tuple[Any, Any]:
    params, data, for_params, for_data = saved
    if isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    layer.check_differentiable()
    return _backward(layer, for_params is not None, for_data is not None, params, data, cotangent)


run.defvjp(_forward_and_save, _pull_back, symbolic_zeros=True)


def _forward(layer: Layer, params: Any, data: Any) -> Any:
    result = jax.ShapeDtypeStruct(layer.result_shape(params.shape, data.shape), data.dtype)
    return _call(lambda params, data: (layer(params, data)[0],), (result,), "expand_dims", params, data)[0]


def _backward(layer: Layer, for_params: bool, for_data: bool, *arrays: Any) -> tuple[Any, Any]:
    def gradients(params: Array, data: Array, cotangent: Array) -> tuple[Array, Array]:
        return layer(params, data, record=True)[1](cotangent, for_params, for_data)

    results = arrays[0] if for_params else None, arrays[1] if for_data else None
    return _call(gradients, results, "broadcast_all", *arrays)


def _call(function: Callable[..., Any], results: tuple[Any, ...], vmap_method: str, *arrays: Any) -> Any:
    def callback(context: Any, outputs: tuple[Any, ...], *buffers: Any) -> None:
        kind, device = buffers[0].__dlpack_device__()
        xp = np if kind == _DLPACK_CPU else cupy_module()
        with nullcontext() if xp is np else on_stream(device, context.stream):
            for output, found in zip(outputs, function(*map(xp.asarray, buffers)), strict=True):
                if output is not None:
                    xp.asarray(output)[...] = found

    return buffer_callback(callback, results, vmap_method=vmap_method)(*arrays)
