"""Reading images at any world position."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.kernels import interpolation as kernels
from diffeo.kernels.devices import Array, kernel_ready, namespace
from diffeo.kernels.picking import pick
from diffeo.kernels.splines import solve_lines

INTERPOLATIONS = ("linear", "cubic", "nearest", "labels")

_SETTLED = 20  # After this many rows, the pivots of a spline's equations no longer change.


class Sampler:
    """Linear or cubic B-spline interpolation on one grid, with its adjoints.

    Coefficients are `(batch or 1, channels, ...)` and points `(batch or 1, n, ndim)`, contiguous and of one
    float type. Linear coefficients are the values. Beyond its border an image repeats its edge.
    """

    def __init__(self, grid: Grid, interpolation: str = "linear") -> None:
        self.grid, self._cubic = grid, interpolation == "cubic"
        self._taps = (0,) * (4 if self._cubic else 2)
        self._cost = 3.0 + len(self._taps) ** grid.ndim
        self._shape = tuple([max(length, 2) for length in grid.shape])
        self._placements: dict[Any, tuple[Any, ...]] = {}

    def coefficients(self, values: Array) -> Array:
        """What `sample` must read in order to pass through `values`."""
        return self._spline(values) if self._cubic else values

    def coefficients_adjoint(self, cotangent: Array) -> Array:
        """The transpose of `coefficients`, which is symmetric once the border's samples count for half."""
        if not self._cubic:
            return cotangent
        folded, shares = cotangent.copy(), namespace(cotangent).ones(self._shape, cotangent.dtype)
        for axis in range(-self.grid.ndim, 0):
            lines = folded.swapaxes(0, axis)
            lines[2] += lines[0]
            lines[-3] += lines[-1]
            shares.swapaxes(0, axis)[:: self._shape[axis] - 1] *= 0.5
        inner = (..., *[slice(1, -1)] * self.grid.ndim)
        return self._narrowed(self._spline(folded[inner] / shares)[inner] * shares)

    def sample(self, coefficients: Array, points: Array) -> Array:
        """`(batch, channels, n)` values."""
        return self._read(coefficients, points, with_slopes=False)[0]

    def linearize(self, coefficients: Array, points: Array) -> tuple[Array, Callable[[Array], Array]]:
        """`sample`, and `points_gradient` as a function of the cotangent, for less than the cost of both."""
        values, slopes = self._read(coefficients, points, with_slopes=True)

        def to_forces(cotangent: Array) -> Array:
            forces = namespace(points).empty((len(cotangent), *points.shape[1:]), points.dtype)
            kernels.chain_slopes(*forces.shape[:2], forces, slopes, _flat(cotangent), self._shape, cost=0.5)
            return forces

        return values, to_forces

    def points_gradient(self, coefficients: Array, points: Array, cotangent: Array) -> Array:
        """`(batch, n, ndim)`: the derivative of `sum(cotangent * sample(...))` by the points."""
        return self.linearize(coefficients, points)[1](cotangent)

    def splat(self, points: Array, cotangent: Array) -> Array:
        """The derivative of the same by the coefficients."""
        cotangent, shape = _flat(cotangent), [length + 2 * self._cubic for length in self._shape]
        rows, channels, items = cotangent.shape
        arguments = cotangent, self._taps, points, *self.placement(points)
        size, cost = channels * math.prod(shape), channels * self._cost
        sums = kernels.splat.sum(rows, items, size, points.dtype, *arguments, cost=cost)
        sums = sums.reshape(rows, channels, *shape)
        return sums if self._cubic else self._narrowed(sums)

    def placement(self, points: Array) -> tuple[Any, ...]:
        """The frame, shape and knots that kernels take with `points`."""
        key = points.dtype, type(points)
        if (found := self._placements.get(key)) is None:
            frame, knots = _frame_and_knots(self.grid, points.dtype)
            found = self._placements[key] = frame, self._shape, tuple(map(namespace(points).asarray, knots))
        return found

    def widened(self, values: Array) -> Array:
        """Kernels read pairs of samples, so an axis that has only one gets it twice."""
        if self._shape == self.grid.shape:
            return values
        return namespace(values).broadcast_to(values, (*values.shape[: -self.grid.ndim], *self._shape)).copy()

    def _narrowed(self, sums: Array) -> Array:
        """The transpose of `widened`."""
        if self._shape == self.grid.shape:
            return sums
        doubled = [axis for axis in range(-self.grid.ndim, 0) if self.grid.shape[axis] == 1]
        return sums.sum(axis=tuple(doubled), keepdims=True)

    def _read(self, coefficients: Array, points: Array, with_slopes: bool) -> tuple[Array, Array]:
        xp, images = namespace(points), _flat(coefficients if self._cubic else self.widened(coefficients))
        rows, channels, items = max(len(images), len(points)), images.shape[1], points.shape[1]
        out = xp.empty((rows, channels, items), points.dtype)
        slopes = xp.empty((rows * with_slopes, channels * self.grid.ndim, items), points.dtype)
        arguments = out, slopes, images, self._taps, points, *self.placement(points)
        kernels.sample(rows, items, *arguments, cost=channels * self._cost / 4)
        return out, slopes

    def _spline(self, values: Array) -> Array:
        xp, ndim = namespace(values), self.grid.ndim
        padded = xp.zeros((*values.shape[:-ndim], *[length + 2 for length in self._shape]), values.dtype)
        padded[(..., *[slice(1, -1)] * ndim)] = values
        for axis, length in enumerate(self._shape, start=padded.ndim - ndim):
            lines = padded.reshape(math.prod(padded.shape[:axis]), length + 2, -1)
            solve_lines(
                len(lines), lines.shape[2], lines, xp.asarray(_pivots(length), values.dtype), cost=length
            )
        return padded


def _pivots(length: int) -> np.ndarray:
    found = np.full(length, 0.5)
    for row in range(1, min(length, _SETTLED)):
        found[row] = 1 / (4 - found[row - 1])
    found[_SETTLED:] = found[:_SETTLED][-1]
    found[-1] = 1 / (2 - found[-2])
    return found


@lru_cache(64)
def _frame_and_knots(grid: Grid, dtype: np.dtype) -> tuple[tuple[Any, ...], tuple[np.ndarray, ...]]:
    frame, origin = np.zeros((4, 3), dtype), grid.affine[:-1, -1]
    frame[1 : grid.ndim + 1, : grid.ndim] = grid.inverse_affine[:-1, :-1]
    frame[0, : grid.ndim] = origin
    if grid.axes is None:
        return tuple(frame.flat), ()
    axes = [axis if len(axis) > 1 else axis + [0, 1] for axis in grid.axes]
    return tuple(frame.flat), (np.concatenate(axes).astype(dtype),)


def resample(
    values: Array, grid: Grid, points: Array, interpolation: str = "linear", outside: str | float = "edge"
) -> Array:
    """Read `(batch or 1, channels, *grid.shape)` values of any type at points: `(batch, channels, n)`.

    "nearest" and "labels" keep the type. The others give float32, or float64 for float64 values, and give
    NaN where missing values have most of the weight. `outside` is as for `Warp.apply`.
    """
    fill = fill_value(grid, outside)
    if interpolation in ("nearest", "labels"):
        found = _pick(values, Sampler(grid), points, interpolation == "labels")
    else:
        found = _blend(values, Sampler(grid, interpolation), points)
    if fill is not None:
        filler = namespace(found).asarray(_held(fill, found.dtype))
        namespace(found).copyto(found, filler, where=is_outside(grid, points)[:, None])
    return found


def fill_value(grid: Grid, outside: str | float) -> float | None:
    """The value beyond the grid, or None where the edge is repeated."""
    if isinstance(outside, str):
        checks.one_of(outside, ("auto", "edge"), "outside")
        return 0.0 if outside == "auto" and grid.frame == "lps" else None
    if checks.numeric_array(outside, "outside").ndim:
        raise InputError(f"outside is {outside!r}. Use 'auto', 'edge' or one number.")
    return outside


@np.errstate(invalid="ignore")
def _held(fill: float, dtype: np.dtype) -> np.ndarray:
    held = np.asarray(fill).astype(dtype)
    if dtype.kind != "f" and held != fill:
        raise InputError(
            f"outside is {fill}, which an image of {dtype} cannot hold. Use a value of that type."
        )
    return held


def is_outside(grid: Grid, points: Array) -> Array:
    """`(batch, n)`: true where a point is more than half a sample beyond the grid."""
    out = namespace(points).empty(points.shape[:2], bool)
    kernels.flag_outside(*out.shape, out, grid.shape, points, *Sampler(grid).placement(points), cost=2.0)
    return out


def _blend(values: Array, sampler: Sampler, points: Array) -> Array:
    xp = namespace(points)
    kept = np.float64 if values.dtype.kind == "f" and values.dtype.itemsize > 4 else np.float32
    points = points.astype(np.result_type(kept, points.dtype), copy=False)
    images = kernel_ready(values, points.dtype, xp)
    if values.dtype.kind != "f" or xp.isfinite(images).all():
        return sampler.sample(sampler.coefficients(images), points).astype(kept, copy=False)
    present = xp.isfinite(images)
    sums, weights = (
        sampler.sample(sampler.coefficients(part), points)
        for part in (xp.where(present, images, 0), present.astype(images.dtype))
    )
    return xp.where(weights > 0.5, sums / xp.maximum(weights, 0.5), np.nan).astype(kept, copy=False)


def _pick(values: Array, sampler: Sampler, points: Array, by_majority: bool) -> Array:
    xp, dtype = namespace(points), values.dtype if values.dtype.itemsize <= 8 else np.dtype(np.float64)
    images = _flat(sampler.widened(kernel_ready(values, dtype, xp))).view(f"u{dtype.itemsize}")
    rows, channels, items = max(len(images), len(points)), images.shape[1], points.shape[1]
    found = xp.empty((rows, channels, items), images.dtype)
    pick(rows, items, found, images, by_majority, points, *sampler.placement(points))
    return found.view(dtype)


def _flat(images: Array) -> Array:
    return images if images.ndim == 3 else images.reshape(*images.shape[:2], -1)
