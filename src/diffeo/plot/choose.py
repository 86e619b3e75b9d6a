"""The view that suits some data, or an empty box."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.kernels.devices import to_host
from diffeo.plot.graph import Graph
from diffeo.plot.scene import box_around, spread
from diffeo.plot.sections import Sections
from diffeo.plot.solid import Solid
from diffeo.plot.view import View
from diffeo.spaces.affine import Pose
from diffeo.spaces.warp import Composition, Exponential, Warp

_LEAST_RESOLUTION = 64


def view_of(things: Sequence[Data], resolution: int) -> View:
    """A view of the first image among `things`, or else of all the shapes."""
    if len({thing.ndim for thing in things}) != 1:
        raise InputError(f"One figure cannot show data in {sorted({t.ndim for t in things})} dimensions.")
    if things[0].ndim == 1:
        return Graph(box_around(np.concatenate([t.bounds.T for t in things])), resolution, things)
    for thing in things:
        if isinstance(thing, Image):
            return view_of_grid(thing.grid, resolution, _centre(thing) if thing.ndim == 3 else None)
    points = np.concatenate([np.asarray(thing) for thing in things])
    bounds = np.array([np.nanmin(points, axis=0), np.nanmax(points, axis=0)], float).T
    bounds += (0.1 * np.ptp(bounds, axis=1).max() or 0.5) * np.array([-1, 1])
    if len(bounds) == 3:
        return Solid(bounds, resolution, points[spread(len(points), 50_000)])
    upright = all(isinstance(thing, Shape) and thing.frame == "plain" for thing in things)
    return Sections(bounds, resolution, "chart" if upright else "picture")


def view_of_grid(grid: Grid, resolution: int, centre: np.ndarray | None = None) -> View:
    if grid.ndim == 1:
        return Graph(box_around(grid.bounds.T), resolution)
    bounds = box_around(grid.to_world(list(product(*[(-0.5, n - 0.5) for n in grid.shape]))))
    samples = round(np.ptp(bounds, axis=1).max() / grid.spacing.min())
    samples *= -(-_LEAST_RESOLUTION // samples)
    return Sections(
        bounds, min(samples, resolution if grid.ndim == 2 else resolution // 2), grid.frame, centre
    )


def view_of_warp(warp: Warp, resolution: int) -> View:
    """A view of where a warp starts."""
    if warp.source is not None:
        return view_of_grid(warp.source, resolution)
    for part in reversed(warp.parts) if isinstance(warp, Composition) else [warp]:
        if isinstance(part, Exponential):
            return view_of_box(part.space.bounds, resolution)
    raise InputError("This warp has no region of its own. Pass the data to show it on as over=.")


def without_pose(warp: Any) -> Any:
    """A found warp is `pose @ exponential`, or the exponential alone. Only that part has a time."""
    parts = warp.parts if isinstance(warp, Composition) else ()
    return parts[1] if len(parts) == 2 and isinstance(parts[0], Pose) else warp


def view_of_box(bounds: np.ndarray, resolution: int) -> View:
    if not 1 <= len(bounds) <= 3:
        raise InputError(f"Figures have 1, 2 or 3 dimensions, but this has {len(bounds)}.")
    bounds = box_around(bounds.T)
    if len(bounds) == 2:
        return Sections(bounds, resolution, "chart")
    return Graph(bounds, resolution) if len(bounds) == 1 else Solid(bounds, resolution)


def _centre(volume: Image) -> np.ndarray:
    """The voxel at the centre of brightness, so that slices pass through the subject."""
    indices = [spread(n, 32) for n in volume.grid.shape]
    weights = np.nan_to_num(
        to_host(volume.channels_first[0][np.ix_(*indices)]).astype(float), posinf=0, neginf=0
    )
    weights = weights - weights.min() + 1e-300
    profiles = weights.sum(axis=(1, 2)), weights.sum(axis=(0, 2)), weights.sum(axis=(0, 1))
    return volume.grid.to_world(
        [round(np.average(i, weights=w)) for i, w in zip(indices, profiles, strict=True)]
    )
