"""The mismatch of warped data with its targets, as a function of a space's parameters."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import Sampler
from diffeo.data.pyramid import filled
from diffeo.data.separable import AxisMap
from diffeo.data.shape import Shape
from diffeo.kernels.devices import Array, kernel_ready
from diffeo.losses.loss import Loss
from diffeo.spaces.space import Space


class Mismatch(NamedTuple):
    """`(batch,)` float64 values of the loss, and a row of each gradient that was asked for."""

    values: Array
    d_params: Array = None
    d_geometry: Array = None
    d_template: Array = None


class Matching(Protocol):
    def __call__(
        self,
        space: Space,
        params: Array,
        *,
        template: Array | None = None,
        steps: np.ndarray | None = None,
        gradient: bool = True,
        geometry: bool = False,
        template_gradient: bool = False,
    ) -> Mismatch:
        """Warp the moving data by each row of `params`, and compare it with that row's target.

        `template` stands in for the moving data: `(channels, *shape)` values, or `(n, ndim)` points.
        """


def matching(
    moving: Data,
    fixed: Sequence[Data],
    loss: Loss,
    weights: Array | None = None,
    dtype: Any = np.float32,
    xp: Any = np,
    stride: float = 1,
) -> Matching:
    """Prepare to compare warped copies of `moving` with `fixed`: one item, images on one grid, or shapes.

    `weights` is `(batch or 1, *grid.shape)`. For a pose, pass `fixed` moved by its inverse.
    A `stride` above 1 flows only a lattice that many samples apart, and interpolates linearly in between.
    """
    if isinstance(moving, Shape):
        return _ShapeMatching(moving, fixed, loss, dtype, xp)
    return _ImageMatching(moving, fixed, loss, weights, dtype, xp, stride)


class _Lattice:
    """Fewer points than a grid has, from which to interpolate a smooth map of it."""

    def __init__(self, grid: Grid, stride: float) -> None:
        shape = grid.shape
        if grid.axes is None and stride > 1:
            shape = tuple(min(n, max(2, math.ceil((n - 1) / stride) + 1)) for n in shape)
        self.grid = grid if shape == grid.shape else grid.resized(shape)
        self._full_shape = grid.shape
        sizes = enumerate(zip(shape, grid.shape, strict=True), start=1)
        self._maps = [(axis, AxisMap.linear(few, all_)) for axis, (few, all_) in sizes if few < all_]
        self._transposes = [(axis, enlarge.transposed()) for axis, enlarge in self._maps]

    def spread(self, nodes: Array) -> Array:
        # The last axis is the slowest to work along, so it goes while the array is smallest.
        return _along_axes(nodes, self.grid.shape, self._maps[::-1])

    def gather(self, forces: Array) -> Array:
        """The transpose of `spread`."""
        return _along_axes(forces, self._full_shape, self._transposes)


def _along_axes(vectors: Array, shape: tuple[int, ...], maps: Sequence[tuple[int, AxisMap]]) -> Array:
    if not maps:
        return vectors
    vectors = vectors.reshape(-1, *shape, len(shape))
    for axis, axis_map in maps:
        vectors = axis_map(vectors, axis)
    return vectors.reshape(len(vectors), -1, len(shape))


class _ImageMatching:
    """Flows the fixed grid backwards, and reads the moving image there."""

    def __init__(
        self,
        moving: Image,
        fixed: Sequence[Any],
        loss: Loss,
        weights: Array | None,
        dtype: Any,
        xp: Any,
        stride: float,
    ) -> None:
        self._lattice = _Lattice(fixed[0].grid, stride)
        self._shape = (-1, moving.n_channels, *fixed[0].grid.shape)
        self._values = kernel_ready(filled(moving).channels(), dtype, xp)
        self._sampler = Sampler(moving.grid, "linear")
        self._compare = loss.bind(moving, fixed, weights, dtype, xp)

    def __call__(
        self,
        space: Space,
        params: Array,
        *,
        template: Array | None = None,
        steps: np.ndarray | None = None,
        gradient: bool = True,
        geometry: bool = False,
        template_gradient: bool = False,
    ) -> Mismatch:
        values = (self._values if template is None else template)[None]
        nodes, pullback = space.flow(
            params, self._lattice.grid, inverse=True, steps=steps, record=gradient or geometry
        )
        origins = self._lattice.spread(nodes)
        if gradient or geometry:
            predicted, to_forces = self._sampler.linearize(values, origins)
        else:
            predicted = self._sampler.sample(values, origins)
        mismatches, cotangent = self._compare(predicted.reshape(self._shape))
        cotangent = cotangent.reshape(predicted.shape)
        d_template = self._sampler.splat(origins, cotangent) if template_gradient else None
        if not (gradient or geometry):
            return Mismatch(mismatches, None, None, d_template)
        found = pullback(self._lattice.gather(to_forces(cotangent)), params=gradient, geometry=geometry)
        return Mismatch(mismatches, found.params, found.geometry, d_template)


class _ShapeMatching:
    """Flows the moving points forwards. Missing ones flow from the centre, and the loss leaves them out."""

    def __init__(self, moving: Shape, fixed: Sequence[Any], loss: Loss, dtype: Any, xp: Any) -> None:
        points = np.where(moving.present[:, None], moving.points, moving.bounds.mean(axis=1))
        self._points = kernel_ready(points, dtype, xp)
        self._compare = loss.bind(moving, fixed, None, dtype, xp)

    def __call__(
        self,
        space: Space,
        params: Array,
        *,
        template: Array | None = None,
        steps: np.ndarray | None = None,
        gradient: bool = True,
        geometry: bool = False,
        template_gradient: bool = False,
    ) -> Mismatch:
        points = (self._points if template is None else template)[None]
        differentiate = gradient or geometry or template_gradient
        moved, pullback = space.flow(params, points, steps=steps, record=differentiate)
        mismatches, cotangent = self._compare(moved)
        if not differentiate:
            return Mismatch(mismatches)
        found = pullback(cotangent, params=gradient, points=template_gradient, geometry=geometry)
        return Mismatch(mismatches, found.params, found.geometry, found.points)
