"""Differentiable functions of a space's parameters. Under `jit`, close over the space or make it static."""

from typing import Any

import jax
import jax.numpy as jnp

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.jax.callbacks import run
from diffeo.spaces.space import Space
from diffeo.tasks import layers


def flow(space: Space, params: Any, points: Any, *, time: float = 1.0, inverse: bool = False) -> jax.Array:
    """`space.exp(params)(points)`, with gradients for both. See `diffeo.torch.flow` for the arguments."""
    params, points = _finite(params, "params"), _finite(points, "points")
    layers.check_points(space, params.shape, points.shape)
    dtype = jnp.result_type(params, points, jnp.float32)
    layer = layers.PointFlow(space, checks.number(time, "time"), bool(inverse))
    return run(layer, *layers.with_batch_axes(space, params.astype(dtype), points.astype(dtype), 2))


def warp_images(
    space: Space,
    params: Any,
    images: Any,
    grid: Grid | None = None,
    *,
    interpolation: str = "linear",
    outside: str | float = "auto",
    time: float = 1.0,
    inverse: bool = False,
) -> jax.Array:
    """`(N, C, *spatial)` images ∘ warp⁻¹. See `diffeo.torch.warp_images` for the arguments."""
    params, images = _finite(params, "params"), _real(images, "images")
    layers.check_images(space, params.shape, images.shape, grid, interpolation)
    dtype = jnp.promote_types(images.dtype, jnp.float32)
    if jnp.issubdtype(images.dtype, jnp.floating) or interpolation not in layers.PICKING:
        images = images.astype(dtype)
    grid = grid or Grid.spanning(space.bounds, images.shape[2:])
    layer = layers.ImageWarp(space, grid, checks.number(time, "time"), bool(inverse), interpolation, outside)
    return run(layer, *layers.with_batch_axes(space, params.astype(dtype), images, space.ndim + 1))


def energy(space: Space, params: Any) -> jax.Array:
    """`space.energy(params)`, with its gradient: the penalty that keeps a network's warps smooth."""
    params = _finite(params, "params")
    layers.check_params(space, params.shape)
    params = params.astype(jnp.promote_types(params.dtype, jnp.float32))
    return run(layers.Energy(space), params, jax.lax.stop_gradient(params))


def _real(value: Any, name: str) -> jax.Array:
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise InputError(f"{name} must hold real numbers, but holds {array.dtype}.")
    return array


def _finite(value: Any, name: str) -> jax.Array:
    """The layer checks traced values too, but XLA wraps an error from there in one of its own."""
    array = _real(value, name)
    finite = True if isinstance(array, jax.core.Tracer) else jnp.isfinite(array).all()
    if not isinstance(finite, jax.core.Tracer) and not finite:
        checks.finite_array(jax.device_get(array).astype(float), name)
    return array
