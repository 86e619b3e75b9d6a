"""Reading images at any world position."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.kernels import interpolation as kernels
from diffeo.kernels.devices import Array, kernel_ready, namespace, on_gpu
from diffeo.kernels.linear import chain_slopes, sample_linear
from diffeo.kernels.uneven import uneven_indices

INTERPOLATIONS = ("linear", "cubic", "nearest", "labels")


class Sampler:
    """Linear or cubic B-spline interpolation on one grid, with its adjoints.

    Coefficients are `(batch or 1, channels, *grid.shape)` and points `(batch or 1, n, ndim)`, contiguous and
    of one float type. Beyond its border an image repeats its edge.
    """

    def __init__(self, grid: Grid, interpolation: str = "linear") -> None:
        self.grid = grid
        self._taps = (0,) * (4 if interpolation == "cubic" else 2)
        self._cost = 3.0 + len(self._taps) ** grid.ndim
        self._in_lanes = len(self._taps) == 2 and grid.shape[-1] > 1

    def coefficients(self, values: Array) -> Array:
        """What `sample` must read in order to pass through `values`."""
        if len(self._taps) == 2:
            return values
        ndimage = import_module("cupyx.scipy.ndimage" if on_gpu(values) else "scipy.ndimage")
        for axis in range(values.ndim - self.grid.ndim, values.ndim):
            values = ndimage.spline_filter1d(values, 3, axis, output=values.dtype, mode="mirror")
        return kernel_ready(values, values.dtype, namespace(values))

    def coefficients_adjoint(self, cotangent: Array) -> Array:
        """The transpose of `coefficients`, which is symmetric once the border's samples count for half."""
        if len(self._taps) == 2:
            return cotangent
        shares = namespace(cotangent).ones(self.grid.shape, cotangent.dtype)
        for axis in range(self.grid.ndim):
            shares.swapaxes(0, axis)[:: max(1, self.grid.shape[axis] - 1)] *= 0.5
        return self.coefficients(cotangent / shares) * shares

    def sample(self, coefficients: Array, points: Array) -> Array:
        """`(batch, channels, n)` values."""
        return self._read(_flat(coefficients), points, with_slopes=False)[0]

    def linearize(self, coefficients: Array, points: Array) -> tuple[Array, Callable[[Array], Array]]:
        """`sample`, and `points_gradient` as a function of the cotangent, for less than the cost of both."""
        images = _flat(coefficients)
        values, slopes = self._read(images, points, with_slopes=True)
        return values, lambda cotangent: self._pull_back(images, slopes, points, _flat(cotangent))

    def points_gradient(self, coefficients: Array, points: Array, cotangent: Array) -> Array:
        """`(batch, n, ndim)`: the derivative of `sum(cotangent * sample(...))` by the points."""
        images = _flat(coefficients)
        slopes = self._read(images, points, with_slopes=True)[1] if self._in_lanes else None
        return self._pull_back(images, slopes, points, _flat(cotangent))

    def _read(self, images: Array, points: Array, with_slopes: bool) -> tuple[Array, Array | None]:
        xp, rows, channels, items = (
            namespace(points),
            max(len(images), len(points)),
            images.shape[1],
            points.shape[1],
        )
        out = xp.empty((rows, channels, items), points.dtype)
        if not self._in_lanes:
            kernels.sample(rows, items, out, images, *self.locate(points), self._taps, cost=self._cost)
            return out, None
        slopes = xp.empty((rows * with_slopes, channels * self.grid.ndim, items), points.dtype)
        sample_linear(rows, items, out, slopes, images, *self.locate(points), cost=self._cost / 5)
        return out, slopes

    def _pull_back(self, images: Array, slopes: Array | None, points: Array, cotangent: Array) -> Array:
        rows, items = len(cotangent), points.shape[1]
        out = namespace(points).empty((rows, items, self.grid.ndim), points.dtype)
        if slopes is None:
            arguments = out, images, cotangent, *self.locate(points), self._taps
            kernels.points_gradient(rows, items, *arguments, cost=2 * self._cost)
        else:
            chain_slopes(rows, items, out, slopes, cotangent, self.grid.shape, cost=0.5)
        if self.grid.axes is None:
            return out
        along_axes = out * self._uneven_indices(points)[1]
        return _times_matrix(along_axes, self.grid.inverse_affine[:-1, :-1].T)

    def splat(self, points: Array, cotangent: Array) -> Array:
        """`(batch, channels, *grid.shape)`: the derivative of the same by the coefficients."""
        rows, channels, items = _flat(cotangent).shape
        arguments = _flat(cotangent), *self.locate(points), self._taps
        sums = kernels.splat.sum(
            rows, items, channels * self.grid.size, points.dtype, *arguments, cost=self._cost
        )
        return sums.reshape(rows, channels, *self.grid.shape)

    def locate(self, points: Array) -> tuple[Array, tuple[Any, ...], tuple[int, ...]]:
        """The points, frame and shape, as the kernels take them."""
        if self.grid.axes is not None:
            points = self._uneven_indices(points)[0]
        return points, _frame(self.grid if self.grid.axes is None else None, points.dtype), self.grid.shape

    def _uneven_indices(self, points: Array) -> tuple[Array, Array]:
        """Fractional indices, and their slopes along each axis."""
        xp = namespace(points)
        indices, slopes = xp.empty_like(points), xp.empty_like(points)
        frame = _frame(self.grid, points.dtype)
        uneven_indices(
            *points.shape[:2], indices, slopes, points, xp.asarray(self._knots), frame, self.grid.shape
        )
        return indices, slopes

    @cached_property
    def _knots(self) -> np.ndarray:
        return np.concatenate([self.grid.coordinates(axis) for axis in range(self.grid.ndim)])


@lru_cache(64)
def _frame(grid: Grid | None, dtype: np.dtype) -> tuple[Any, ...]:
    """The map from the world to a grid's axes, as the kernels take it. Without a grid, the identity."""
    frame = np.eye(4, 3, -1, dtype)
    if grid is not None:
        frame[0, : grid.ndim] = grid.affine[:-1, -1]
        frame[1 : grid.ndim + 1, : grid.ndim] = grid.inverse_affine[:-1, :-1]
    return tuple(frame.flat)


def resample(
    values: Array, grid: Grid, points: Array, interpolation: str = "linear", outside: str | float = "edge"
) -> Array:
    """Read `(batch or 1, channels, *grid.shape)` values of any type at points: `(batch, channels, n)`.

    "nearest" and "labels" keep the type. The others give float32, or float64 for float64 values, and give
    NaN where missing values have most of the weight. `outside` is as for `Warp.apply`.
    """
    fill = fill_value(grid, outside)
    if interpolation in ("nearest", "labels"):
        found = _pick(_flat(values), Sampler(grid), points, interpolation == "labels")
    else:
        found = _blend(values, Sampler(grid, interpolation), points)
    if fill is not None:
        xp = namespace(found)
        xp.copyto(found, xp.asarray(fill).astype(found.dtype), where=is_outside(grid, points)[:, None])
    return found


def fill_value(grid: Grid, outside: str | float) -> float | None:
    """The value beyond the grid, or None where the edge is repeated."""
    if not isinstance(outside, str):
        return outside
    checks.one_of(outside, ("auto", "edge"), "outside")
    return 0.0 if outside == "auto" and grid.frame == "lps" else None


def is_outside(grid: Grid, points: Array) -> Array:
    """`(batch, n)`: true where a point is more than half a sample beyond the grid."""
    out = namespace(points).empty(points.shape[:2], bool)
    kernels.is_outside(*out.shape, out, *Sampler(grid).locate(points), cost=2.0)
    return out


def _blend(values: Array, sampler: Sampler, points: Array) -> Array:
    xp = namespace(points)
    kept = np.float64 if values.dtype.kind == "f" and values.dtype.itemsize > 4 else np.float32
    points = points.astype(np.result_type(kept, points.dtype), copy=False)
    images = kernel_ready(values, points.dtype, xp)
    present = xp.isfinite(images) if values.dtype.kind == "f" else None
    if present is None or present.all():
        return sampler.sample(sampler.coefficients(images), points).astype(kept, copy=False)
    sums, weights = (
        sampler.sample(sampler.coefficients(part), points)
        for part in (xp.where(present, images, 0), present.astype(images.dtype))
    )
    return xp.where(weights > 0.5, sums / xp.maximum(weights, 0.5), np.nan).astype(kept, copy=False)


def _pick(images: Array, sampler: Sampler, points: Array, by_majority: bool) -> Array:
    xp = namespace(points)
    rows, items = max(len(images), len(points)), points.shape[1]
    offsets = xp.empty((rows, items), np.int64)
    found = xp.empty((rows, images.shape[1], items), images.dtype)
    if not by_majority:
        kernels.nearest_offset(rows, items, offsets, *sampler.locate(points))
    for channel in range(images.shape[1]):
        if by_majority:
            labels = kernel_ready(images[:, channel], np.float64, xp)
            kernels.majority_offset(rows, items, offsets, labels, *sampler.locate(points), cost=20.0)
        for row in range(rows):
            found[row, channel] = images[min(row, len(images) - 1), channel][offsets[row]]
    return found


def _flat(images: Array) -> Array:
    return images.reshape(*images.shape[:2], -1)


def _times_matrix(vectors: Array, matrix: np.ndarray) -> Array:
    """`matrix @ vector` for each vector, without BLAS, whose rounding would depend on the batch."""
    return (vectors[..., None, :] * namespace(vectors).asarray(matrix, vectors.dtype)).sum(axis=-1)
