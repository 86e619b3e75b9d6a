"""The mismatch of warped data with its targets, as a function of a space's parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.interpolation import Sampler
from diffeo.data.pyramid import filled
from diffeo.data.shape import Shape
from diffeo.kernels.devices import Array, kernel_ready
from diffeo.losses.loss import Loss
from diffeo.spaces.space import Space
from diffeo.tasks.matching.lattice import Lattice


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
        Values may also be a batch, with one image for each row.
        """


def matching(
    moving: Data,
    fixed: Sequence[Data],
    loss: Loss,
    weights: Array | None = None,
    dtype: Any = np.float32,
    xp: Any = np,
    stride: float = 1,
    rigidity: float = 0.0,
) -> Matching:
    """Prepare to compare warped copies of `moving` with `fixed`: one item, images of one shape, or shapes.

    `weights` is `(batch or 1, *grid.shape)`. For a pose, pass `fixed` moved by its inverse.
    A `stride` above 1 flows only a lattice that many samples apart, and interpolates linearly in between.
    `rigidity` weighs a penalty on that lattice's cells where they are crushed or drawn out.
    """
    if isinstance(moving, Shape):
        return _ShapeMatching(moving, fixed, loss, dtype, xp)
    return _ImageMatching(moving, fixed, loss, weights, dtype, xp, stride, rigidity)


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
        rigidity: float,
    ) -> None:
        self._lattice = Lattice(fixed[0].grid, stride, dtype, xp)
        self._nodes: Any = self._lattice.grid
        if any(image.grid != fixed[0].grid for image in fixed[1:]):
            grids = (image.grid.resized(self._nodes.shape) for image in fixed)
            self._nodes = xp.stack([grid.points(dtype, xp) for grid in grids])
        self._rigidity = rigidity if fixed[0].grid.axes is None else 0.0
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
        values = (self._values if template is None else template).reshape(-1, *self._values.shape)
        nodes, pullback = space.flow(
            params, self._nodes, inverse=True, steps=steps, record=gradient or geometry
        )
        origins = self._lattice.spread(nodes)
        if gradient or geometry:
            predicted, to_forces = self._sampler.linearize(values, origins)
        else:
            predicted = self._sampler.sample(values, origins)
        mismatches, cotangent = self._compare(predicted.reshape(self._shape))
        cotangent = cotangent.reshape(predicted.shape)
        d_template = self._sampler.splat(origins, cotangent) if template_gradient else None
        if self._rigidity:
            penalties, pushes = self._lattice.strain(nodes)
            mismatches = mismatches + self._rigidity * penalties
        if not (gradient or geometry):
            return Mismatch(mismatches, None, None, d_template)
        forces = self._lattice.gather(to_forces(cotangent))
        if self._rigidity:
            forces += self._rigidity * pushes
        found = pullback(forces, params=gradient, geometry=geometry)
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
