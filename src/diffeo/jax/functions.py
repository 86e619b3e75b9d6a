"""Differentiable functions of a space's parameters. Under `jit`, close over the space or make it static."""

from functools import partial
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
    return _flow(layers.PointFlow(space, checks.number(time, "time"), bool(inverse)), params, points)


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
    layers.check_images(space, params.shape, images.shape, grid, interpolation, outside)
    options = time, space, grid, bool(inverse), interpolation, outside
    return _warp_images(layers.layer_for("warp_images", images.shape, *options), params, images)


def energy(space: Space, params: Any) -> jax.Array:
    """`space.energy(params)`, with its gradient: the penalty that keeps a network's warps smooth."""
    params = _finite(params, "params")
    layers.check_params(space, params.shape)
    return _energy(layers.Energy(space), params)


# Outside `jit`, each operation on its own would cost more than a small flow does.
_compiled = partial(jax.jit, static_argnums=0)


@_compiled
def _flow(layer: layers.PointFlow, params: jax.Array, points: jax.Array) -> jax.Array:
    dtype = jnp.result_type(params, points, jnp.float32)
    return run(layer, *layers.with_batch_axes(layer.space, params.astype(dtype), points.astype(dtype), 2))


@_compiled
def _warp_images(layer: layers.ImageWarp, params: jax.Array, images: jax.Array) -> jax.Array:
    dtype = jnp.promote_types(images.dtype, jnp.float32)
    if jnp.issubdtype(images.dtype, jnp.floating) or layer.interpolation not in layers.PICKING:
        images = images.astype(dtype)
    return run(layer, *layers.with_batch_axes(layer.space, params.astype(dtype), images, images.ndim - 1))


@_compiled
def _energy(layer: layers.Energy, params: jax.Array) -> jax.Array:
    params = params.astype(jnp.promote_types(params.dtype, jnp.float32))
    return run(layer, params, jax.lax.stop_gradient(params))


@jax.jit
def _all_finite(array: jax.Array) -> jax.Array:
    return jnp.isfinite(array).all()


def _real(value: Any, name: str) -> jax.Array:
    array = value if isinstance(value, jax.Array) else jnp.asarray(value)
    if array.dtype.kind == "c":
        raise InputError(f"{name} must hold real numbers, but holds {array.dtype}.")
    return array


def _finite(value: Any, name: str) -> jax.Array:
    """The layer checks traced values too, but XLA wraps an error from there in one of its own."""
    array = _real(value, name)
    finite = True if isinstance(array, jax.core.Tracer) else _all_finite(array)
    if not isinstance(finite, jax.core.Tracer) and not finite:
        checks.finite_array(jax.device_get(array).astype(float), name)
    return array
