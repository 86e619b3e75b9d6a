"""Reading images at any world position."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

import math
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.surroundings import background_samples
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace
from diffeo.kernels.launch import Kernel
from diffeo.kernels.sampling import interpolation as kernels
from diffeo.kernels.sampling.picking import pick_majority, pick_nearest
from diffeo.kernels.sampling.splines import solve_lines

PICKING = ("nearest", "labels")
INTERPOLATIONS = ("linear", "cubic", *PICKING)
Reader: TypeAlias = Callable[[Array], Array]  # From points to `(batch, channels, n)` values.

_MOST_COLOURS = 4
_SETTLED = 20  # After this many rows, the pivots of a spline's equations no longer change.


class Sampler:
    """Linear or cubic B-spline interpolation on one grid, with its adjoints.

    Coefficients are `(batch or 1, channels, ...)` and points `(batch or 1, n, ndim)`, contiguous and of one
    float type. Linear coefficients are the values. Beyond its border an image repeats its edge.
    """

    def __init__(self, grid: Grid, interpolation: str = "linear") -> None:
        self.grid, self.cubic = grid, interpolation == "cubic"
        self._taps = (0,) * (4 if self.cubic else 2)
        self._cost = 3.0 + len(self._taps) ** grid.ndim
        self._shape = tuple([max(length, 2) for length in grid.shape])

    def coefficients(self, values: Array) -> Array:
        """What `sample` must read in order to pass through `values`."""
        return self._spline(values) if self.cubic else values

    def coefficients_adjoint(self, cotangent: Array) -> Array:
        """The transpose of `coefficients`, which is symmetric once the border's samples count for half."""
        if not self.cubic:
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
        """`sample`, and the map from a cotangent to the `(batch, n, ndim)` gradient for the points."""
        values, slopes = self._read(coefficients, points, with_slopes=True)

        def to_forces(cotangent: Array) -> Array:
            forces = namespace(points).empty((len(cotangent), *points.shape[1:]), points.dtype)
            kernels.chain_slopes(*forces.shape[:2], forces, slopes, _flat(cotangent), self._shape, cost=0.5)
            return forces

        return values, to_forces

    def sample_interleaved(self, values: Array, points: Array) -> Array:
        """Linear `sample` for `(batch or 1, size, channels)` values or bytes. It keeps their layout."""
        rows, items, channels = max(len(values), len(points)), points.shape[1], values.shape[2]
        out = namespace(points).empty((rows, items, channels), points.dtype)
        images, colours = (
            values.reshape(len(values), -1),
            (0,) * channels if channels <= _MOST_COLOURS else (),
        )
        arguments = out, images, colours, points, *self.placement(points)
        kernels.sample_interleaved(rows, items, *arguments, cost=5 + channels)
        return out.transpose(0, 2, 1)

    def splat(self, points: Array, cotangent: Array) -> Array:
        """The transpose of `sample`: the gradient for the coefficients."""
        cotangent, shape = _flat(cotangent), [length + 2 * self.cubic for length in self._shape]
        rows, channels, items = cotangent.shape
        arguments = cotangent, self._taps, points, *self.placement(points)
        size, cost = channels * math.prod(shape), channels * self._cost
        sums = kernels.splat.sum(rows, items, size, points.dtype, *arguments, cost=cost)
        sums = sums.reshape(rows, channels, *shape)
        return sums if self.cubic else self._narrowed(sums)

    def placement(self, points: Array) -> tuple[Any, ...]:
        """The frame, shape and knots that kernels take with `points`."""
        frame, knots = _frame_and_knots(self.grid, points.dtype)
        return frame, self._shape, knots and (namespace(points).asarray(knots[0]),)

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
        xp, images = namespace(points), _flat(coefficients if self.cubic else self.widened(coefficients))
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
    axes = [axis if len(axis) > 1 else np.append(axis, axis + 1) for axis in grid.axes]
    return tuple(frame.flat), (np.concatenate(axes).astype(dtype),)


def resample(
    values: Array, grid: Grid, points: Array, interpolation: str = "linear", outside: str | float = "edge"
) -> Array:
    """Read `(batch or 1, channels, *grid.shape)` values of any type at points: `(batch, channels, n)`.

    "nearest" and "labels" keep the type. The others give float32, or float64 for float64 values, and give
    NaN where missing values have most of the weight. `outside` is as for `Warp.apply`.
    """
    return resampler(namespace(points).asarray(values), grid, points.dtype, interpolation, outside)(points)


def resampler(
    values: Array, grid: Grid, precision: np.dtype, interpolation: str, outside: str | float
) -> Reader:
    """`resample` as a function of points of that `precision`, with the work on the values done once."""
    outside, sampler = checked_outside(grid.ndim, outside), Sampler(grid, interpolation)
    if interpolation in PICKING:
        read = _picker(values, sampler, pick_majority if interpolation == "labels" else pick_nearest)
    else:
        kept = np.float64 if values.dtype.kind == "f" and values.dtype.itemsize > 4 else np.float32
        dtype = np.promote_types(kept, precision)
        blend = _blender(values, sampler, dtype)

        def read(points: Array) -> Array:
            return blend(points.astype(dtype, copy=False)).astype(kept, copy=False)

    surroundings = Surroundings(values, grid, outside, exact=interpolation in PICKING)

    def read_and_fill(points: Array) -> Array:
        found = read(points)
        surroundings.fill(found, points)
        return found

    return read_and_fill


class Surroundings:
    """What lies beyond `(batch or 1, channels, *grid.shape)` values, for a checked `outside`."""

    def __init__(self, values: Array, grid: Grid, outside: str | float, exact: bool = False) -> None:
        self._values, self._grid, self._outside, self._exact = values, grid, outside, exact

    def fill(self, found: Array, points: Array) -> Array | None:
        """Overwrite the `(batch, channels, n)` values that lie beyond. Returns where, unless nowhere."""
        if self._outside == "edge":
            return None
        xp, beyond = namespace(points), is_outside(self._grid, points)[:, None]
        if self._outside != "auto":
            xp.copyto(found, xp.asarray(_held(self._outside, found.dtype)), where=beyond)
            return beyond
        if not beyond.any() or self._background is None:
            return None
        has_one, samples = self._background
        beyond = beyond & has_one[:, None, None]
        xp.copyto(found, self._values[samples].astype(found.dtype)[..., None], where=beyond)
        return beyond

    def add_gradient(self, gradient: Array, cotangent: Array, beyond: Array) -> None:
        """A background is one of the image's samples, which so bears on all that `fill` overwrote."""
        if self._outside == "auto" and self._background is not None:
            xp, (_, (_, *places)) = namespace(gradient), self._background
            gradient[(xp.arange(len(gradient))[:, None], *places)] += (cotangent * beyond).sum(axis=2)

    @cached_property
    def _background(self) -> tuple[Array, tuple[Array, ...]] | None:
        """Which images have one, and the index of its samples in the values."""
        xp = namespace(self._values)
        has_one, places = background_samples(self._values, self._exact)
        index = (*np.indices(places.shape[1:], sparse=True), *places)
        return (xp.asarray(has_one), tuple(map(xp.asarray, index))) if has_one.any() else None


def checked_outside(ndim: int, outside: str | float) -> str | float:
    """The two ends of a signal show no background, so it repeats them."""
    if isinstance(outside, str):
        checks.one_of(outside, ("auto", "edge"), "outside")
        return outside if ndim > 1 else "edge"
    if checks.numeric_array(outside, "outside").ndim:
        raise InputError(f"outside is {outside!r}. Use 'auto', 'edge' or one number.")
    return outside


@np.errstate(invalid="ignore")
def _held(fill: Any, dtype: np.dtype) -> np.ndarray:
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


def _blender(values: Array, sampler: Sampler, dtype: np.dtype) -> Reader:
    xp = namespace(values)
    if values.dtype.kind == "f" and not xp.isfinite(values).all():
        present = xp.isfinite(values)
        sums, shares = (_blender(part, sampler, dtype) for part in (xp.where(present, values, 0), present))

        def read(points: Array) -> Array:
            weights = shares(points)
            return xp.where(weights > 0.5, sums(points) / xp.maximum(weights, 0.5), np.nan)

        return read
    if not sampler.cubic and values.shape[1] > 1 and values.strides[1] == values.dtype.itemsize:
        samples = xp.moveaxis(sampler.widened(values), 1, -1)
        samples = kernel_ready(samples, np.uint8 if values.dtype == np.uint8 else dtype, xp)
        return partial(sampler.sample_interleaved, samples.reshape(len(values), -1, values.shape[1]))
    return partial(sampler.sample, sampler.coefficients(kernel_ready(values, dtype, xp)))


def _picker(values: Array, sampler: Sampler, pick: Kernel) -> Reader:
    xp, dtype = namespace(values), values.dtype if values.dtype.itemsize <= 8 else np.dtype(np.float64)
    images = _flat(sampler.widened(kernel_ready(values, dtype, xp))).view(f"u{dtype.itemsize}")

    def read(points: Array) -> Array:
        rows, items = max(len(images), len(points)), points.shape[1]
        found = xp.empty((rows, images.shape[1], items), images.dtype)
        pick(rows, items, found, images, points, *sampler.placement(points), cost=5)
        return found.view(dtype)

    return read


def _flat(images: Array) -> Array:
    return images if images.ndim == 3 else images.reshape(*images.shape[:2], -1)
