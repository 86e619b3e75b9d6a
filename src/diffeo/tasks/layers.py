"""Warps as layers of a network: functions of parameters and data, with their reverse-mode derivatives.

This is all that the PyTorch and JAX front ends compute. Parameters and data have the same number of batch
axes, which broadcast against each other, so that `vmap` only has to put one more in front.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.interpolation import (
    INTERPOLATIONS,
    PICKING,
    Sampler,
    Surroundings,
    checked_outside,
    resample,
)
from diffeo.errors import DerivativeError, InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace, on_gpu
from diffeo.kernels.finite import are_finite
from diffeo.spaces.batches import common_batch, common_rows
from diffeo.spaces.space import Space

Sizes: TypeAlias = Sequence[int]  # The shape of an array or of a tensor.
# From a cotangent, and whether parameters and data want a gradient, to those two gradients or None.
Backward: TypeAlias = Callable[[Array, bool, bool], tuple[Array, Array]]


@dataclass(frozen=True)
class Layer(ABC):
    space: Space

    @abstractmethod
    def _on_rows(self, params: Array, data: Array, record: bool) -> tuple[Array, Backward]:
        """The layer with one batch axis. A gradient may have a row for each row of the result."""

    def check_differentiable(self) -> None:  # noqa: B027
        """Raises if the layer has no derivative."""

    def result_shape(self, params: Sizes, data: Sizes) -> tuple[int, ...]:
        batch = batch_shape(self.space, params, data)
        return *batch, *data[len(batch) :]

    def __call__(self, params: Array, data: Array, record: bool = False) -> tuple[Array, Backward]:
        """The result, and its derivative. `record` must be true if the derivative will be called."""
        batch = batch_shape(self.space, params.shape, data.shape)
        shape = self.result_shape(params.shape, data.shape)
        if 0 in shape:
            xp = namespace(params)
            return xp.empty(shape, data.dtype), lambda *_: (xp.zeros_like(params), xp.zeros_like(data))
        result, on_rows = self._on_rows(_rows(params, batch), _rows(data, batch), record)
        row_shape = result.shape

        def backward(cotangent: Array, for_params: bool, for_data: bool) -> tuple[Array, Array]:
            self.check_differentiable()
            d_params, d_data = on_rows(cotangent.reshape(row_shape), for_params, for_data)
            return (
                _gathered(d_params, batch, params) if for_params else None,
                _gathered(d_data, batch, data) if for_data else None,
            )

        return result.astype(data.dtype, copy=False).reshape(shape), backward


@dataclass(frozen=True)
class PointFlow(Layer):
    time: float
    inverse: bool

    def _on_rows(self, params: Array, data: Array, record: bool) -> tuple[Array, Backward]:
        _check_finite(params, data)
        xp, rows = namespace(params), common_rows(params, data)
        moved, pullback = self.space.flow(rows, data, time=self.time, inverse=self.inverse, record=record)

        def backward(cotangent: Array, for_params: bool, for_data: bool) -> tuple[Array, Array]:
            return pullback(kernel_ready(cotangent, data.dtype, xp), params=for_params, points=for_data)[:2]

        return moved, backward


@dataclass(frozen=True)
class ImageWarp(Layer):
    """image ∘ warp⁻¹, on the image's own grid."""

    grid: Grid
    time: float
    inverse: bool
    interpolation: str
    outside: str | float

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.grid, self.interpolation)

    def _on_rows(self, params: Array, data: Array, record: bool) -> tuple[Array, Any]:
        _check_finite(params)
        xp, grid, sampler = namespace(params), self.grid, self._sampler
        dtype = np.promote_types(params.dtype, grid.precision)
        origins, pullback = self.space.flow(
            kernel_ready(params, dtype, xp), grid, time=self.time, inverse=not self.inverse, record=record
        )
        if self.interpolation in PICKING:
            return resample(data, grid, origins, self.interpolation, self.outside), None
        coefficients = sampler.coefficients(kernel_ready(data, dtype, xp))
        if record:
            values, to_forces = sampler.linearize(coefficients, origins)
        else:
            values = sampler.sample(coefficients, origins)
        surroundings = Surroundings(data, grid, checked_outside(grid.ndim, self.outside))
        beyond = surroundings.fill(values, origins)

        def backward(cotangent: Array, for_params: bool, for_data: bool) -> tuple[Array, Array]:
            seed = kernel_ready(cotangent if beyond is None else xp.where(beyond, 0, cotangent), dtype, xp)
            d_params = d_data = None
            if for_params:
                forces = to_forces(seed)
                shared = len(forces) > len(origins)
                d_params = pullback(forces.sum(axis=0, keepdims=True) if shared else forces).params
            if for_data:
                d_data = sampler.coefficients_adjoint(sampler.splat(origins, seed))
                if beyond is not None:
                    surroundings.add_gradient(d_data, cotangent, beyond)
            return d_params, d_data

        return values, backward

    def check_differentiable(self) -> None:
        if self.interpolation in PICKING:
            raise DerivativeError(
                f"interpolation={self.interpolation!r} has no derivative. Use 'linear' or 'cubic', "
                "or keep gradients from its parameters and images."
            )


@dataclass(frozen=True)
class Energy(Layer):
    """The prior's pᵀQp. It has no data: pass the parameters again, without their gradient."""

    def result_shape(self, params: Sizes, data: Sizes) -> tuple[int, ...]:
        return batch_shape(self.space, params, data)

    def _on_rows(self, params: Array, data: Array, record: bool) -> tuple[Array, Backward]:
        _check_finite(params)
        pulled = self.space.precision(params)

        def backward(cotangent: Array, for_params: bool, for_data: bool) -> tuple[Array, Array]:
            return 2 * cotangent.reshape(-1, *[1] * len(self.space.shape)) * pulled, None

        return (params * pulled).reshape(-1, self.space.dim).sum(axis=1, dtype=np.float64), backward


def layer_for(name: str, data: Sizes, time: float, space: Space, grid: Grid | None, *options: Any) -> Layer:
    """The layer of the front ends' function `name`. `options` are its fields after `time`."""
    return _kept_layer(name, data, checks.number(time, "time"), space, grid, *options)


@lru_cache(maxsize=16)
def _kept_layer(name: str, data: Sizes, time: float, space: Space, grid: Grid | None, *options: Any) -> Layer:
    if name == "energy":
        return Energy(space)
    if name == "flow":
        return PointFlow(space, time, *options)
    return ImageWarp(space, grid or Grid.spanning(space.bounds, data[-space.ndim :]), time, *options)


def batch_shape(space: Space, params: Sizes, data: Sizes) -> tuple[int, ...]:
    axes = len(params) - len(space.shape)
    return tuple(data[axis] if params[axis] == 1 else params[axis] for axis in range(axes))


def with_batch_axes(space: Space, params: Any, data: Any, data_axes: int) -> tuple[Any, Any]:
    """Give each a batch axis if the other has one. `data_axes` counts the data's other axes."""
    surplus = (params.ndim - len(space.shape)) - (data.ndim - data_axes)
    return params[None] if surplus < 0 else params, data[None] if surplus > 0 else data


def check_space(space: Space) -> Space:
    if not isinstance(space, Space):
        raise InputError(f"space is a {type(space).__name__}. Pass a diffeo.CPAB or a diffeo.LDDMM.")
    return space


def check_params(space: Space, params: Sizes) -> int | None:
    """The length of the parameters' batch axis, if they have one."""
    if tuple(params) == check_space(space).shape:
        return None
    if tuple(params[1:]) != space.shape:
        raise InputError(
            f"params has shape {tuple(params)}. This space takes {space.shape}, or a batch of those."
        )
    return params[0]


def check_points(space: Space, params: Sizes, points: Sizes) -> None:
    rows = check_params(space, params)
    if len(points) not in (2, 3) or points[-1] != space.ndim:
        raise InputError(f"points has shape {tuple(points)}. Pass (n, {space.ndim}), or a batch of those.")
    _check_batches(rows, points[0] if len(points) == 3 else None)


def check_images(
    space: Space, params: Sizes, images: Sizes, grid: Grid | None, interpolation: str, outside: Any
) -> None:
    rows = check_params(space, params)
    checks.one_of(interpolation, INTERPOLATIONS, "interpolation")
    if not isinstance(outside, (str, Real)):
        raise InputError(f"outside is a {type(outside).__name__}. Use 'auto', 'edge' or a plain number.")
    if len(images) != space.ndim + 2:
        raise InputError(
            f"images has shape {tuple(images)}. Pass (N, C, *spatial), with {space.ndim} spatial axes."
        )
    if grid is not None and (not isinstance(grid, Grid) or grid.shape != tuple(images[2:])):
        raise InputError(f"grid is {grid!r}. Pass a diffeo.Grid of the images' shape, {tuple(images[2:])}.")
    _check_batches(rows, images[0])


def _check_batches(params: int | None, data: int | None) -> None:
    if params is not None and data is not None and params != data and params != 1 and data != 1:
        common_batch(int(params), int(data))


def _check_finite(params: Array, points: Array = None) -> None:
    if on_gpu(params) and are_finite(params, params if points is None else points):
        return
    checks.finite_array(params, "params")
    if points is not None:
        checks.finite_array(points, "points")


def _rows(array: Array, batch: tuple[int, ...]) -> Array:
    """`array` with one batch axis, of length 1 if the whole batch shares it."""
    xp, own, rest = namespace(array), array.shape[: len(batch)], array.shape[len(batch) :]
    if own != batch and math.prod(own) != 1:
        array = xp.broadcast_to(array, batch + rest)
    return kernel_ready(array, array.dtype, xp).reshape(-1, *rest)


def _gathered(gradient: Array, batch: tuple[int, ...], array: Array) -> Array:
    """The gradient for `array`, from that for its rows."""
    if gradient.size != array.size:
        shared = tuple(axis for axis, size in enumerate(batch) if array.shape[axis] != size)
        gradient = gradient.reshape(*batch, -1).sum(axis=shared)
    return kernel_ready(gradient, array.dtype, namespace(array)).reshape(array.shape)
