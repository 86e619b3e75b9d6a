"""Where to put control points."""

from collections.abc import Sequence

import numpy as np

from diffeo import limits
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.kernels.devices import to_host
from diffeo.spaces.covering import boxes_of, union

_FEWEST_TO_PRUNE = 400
_FEW_LANDMARKS = 200
_FOREGROUND_SHARE = 0.05


def lattice(bounds: np.ndarray, spacing: float) -> Grid:
    """The largest centred lattice inside `bounds`."""
    extents = bounds[:, 1] - bounds[:, 0]
    counts = np.floor(extents / spacing + 1e-6) + 1
    limits.CONTROL_POINTS.check(counts.prod(), f"A kernel width of {spacing:g}", "Use a wider kernel.")
    return Grid(
        counts.astype(int).tolist(), spacing=spacing, origin=bounds.mean(axis=1) - (counts - 1) * spacing / 2
    )


def points_for(data: Sequence[Data], width: float) -> np.ndarray:
    """Control points for warping `data`, of which the first is what moves."""
    bounds = union(boxes_of(data))
    if all(isinstance(thing, Shape) for thing in data):
        return _points_for_shapes(data, bounds + np.array([-0.5, 0.5]) * width, width)
    nodes = lattice(bounds, width)
    if nodes.size < _FEWEST_TO_PRUNE:
        return nodes.points()
    near = _near(nodes, [_occupied(thing, width) for thing in data])
    return nodes.points()[near] if 0 < near.mean() < 0.8 else nodes.points()


def _points_for_shapes(shapes: Sequence[Data], bounds: np.ndarray, width: float) -> np.ndarray:
    """A shape's own points give the exact optimum, and are used unless a lattice near them is smaller."""
    points = _occupied(shapes[0])
    own = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    if len(own) <= _FEW_LANDMARKS or np.prod(np.diff(bounds) / width + 1) > limits.CONTROL_POINTS.most:
        return own
    nodes = lattice(bounds, width)
    near = _near(nodes, [_occupied(shape) for shape in shapes])
    return own if len(own) <= near.sum() else nodes.points()[near]


def _occupied(thing: Data, width: float = 0.0) -> np.ndarray:
    """A shape's points, or samples half a width apart where an image differs from its border."""
    if not isinstance(thing, Image):
        return thing.points[thing.present].astype(float)
    strides = np.maximum(1, width / 2 // thing.grid.spacing).astype(int)
    values = to_host(thing.channels()[(slice(None), *(slice(None, None, k) for k in strides))]).astype(
        np.float32
    )
    faces = [values.take([0, -1], axis).reshape(len(values), -1) for axis in range(1, values.ndim)]
    border = np.median(np.nan_to_num(np.concatenate(faces, axis=1)), axis=1)
    contrast = np.nan_to_num(abs(values - border.reshape(-1, *[1] * thing.ndim))).max(axis=0)
    # A few bright outliers must not raise the threshold, so it follows the mean of what stands out.
    typical = contrast[contrast >= min(contrast.mean(), contrast.max())].mean()
    return thing.grid.to_world(np.argwhere(contrast > _FOREGROUND_SHARE * typical) * strides)


def _near(nodes: Grid, point_sets: Sequence[np.ndarray]) -> np.ndarray:
    """`(nodes.size,)`: true for the corners of each cell that holds a point."""
    near = np.zeros(nodes.shape, bool)
    for points in point_sets:
        near[
            tuple(np.clip(np.floor(nodes.to_index(points)), 0, np.subtract(nodes.shape, 1)).astype(int).T)
        ] = True
    for axis in range(nodes.ndim):
        along = np.moveaxis(near, axis, 0)
        along[1:] |= along[:-1].copy()
    return near.ravel()


def refined(points: np.ndarray, width: float) -> np.ndarray:
    """The nodes of a lattice at half of `width` that lie within about half a width of `points`."""
    half = width / 2
    corner = points.min(axis=0)
    cells = np.unique(np.round((points - corner) / half), axis=0)
    around = Grid((3,) * points.shape[1], origin=-1.0).points()
    limits.CONTROL_POINTS.check(len(cells) * 2 ** points.shape[1], "The finer space")
    return corner + half * np.unique((cells[:, None] + around).reshape(-1, points.shape[1]), axis=0)
