"""The part of two posed images that a registration has to look at, and that its space has to cover."""

from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.pyramid import cropped, foreground, index_box
from diffeo.errors import InputError
from diffeo.kernels.devices import namespace, to_host
from diffeo.tasks.matching.coverage import corners, overlap
from diffeo.tasks.matching.pairs import Pair

_LEAST_TO_CROP = 20_000
_SPARSE = 3  # Every so many samples are enough to tell where an object lies.


def trimmed(pair: Pair) -> Pair:
    """Without the wide margins in which both images show background, or which the other image lacks."""
    moving, fixed = pair.moving, pair.fixed
    if not isinstance(fixed, Image):
        return pair
    if not overlap(moving, fixed):
        raise InputError(
            f"The images do not overlap: moving spans {moving.bounds.round(3).tolist()}, and fixed "
            f"{fixed.bounds.round(3).tolist()}. Pass align='rigid' or 'affine' to bring them together."
        )
    if max(moving.grid.size, fixed.grid.size) < _LEAST_TO_CROP:
        return pair
    ink = foreground(moving)
    box = _widened(
        _box_of(fixed.grid.to_index(_positions(moving, ink)), index_box(foreground(fixed)).T), 0.01
    )
    if pair.mask is not None:
        box = _shared(_widened(index_box(pair.mask.channels()[0] > 0), 0.01), box)
    fixed = cropped(fixed, box)
    seen = _widened(_box_of(moving.grid.to_index(corners(fixed.grid))), 0.2)
    moving = cropped(moving, _shared(_widened(index_box(ink), 0.01), seen))
    return Pair(moving, fixed, pair.mask and cropped(pair.mask, box))


def extent(pair: Pair) -> list[Data]:
    """The data for a space to cover. A posed grid's box is much larger than the object in it."""
    fixed = pair.fixed
    if not isinstance(fixed, Image) or fixed.grid.size < _LEAST_TO_CROP or (ink := foreground(fixed)).all():
        return [pair.moving, fixed]
    points, step = _positions(fixed, ink), 2 * fixed.grid.spacing.min()
    if len(points) == 0:
        return [pair.moving, fixed]
    bounds = np.stack([points.min(axis=0) - step, points.max(axis=0) + step], axis=1)
    grid = Grid.spanning(
        bounds, (np.diff(bounds)[:, 0] / step + 1).clip(2, 2 * max(ink.shape)).astype(int).tolist()
    )
    values = resample(fixed.channels()[None], fixed.grid, grid.points(grid.precision, namespace(ink))[None])
    return [pair.moving, fixed.with_channels(values.reshape(-1, *grid.shape), grid)]


def _positions(image: Image, selected: Any) -> np.ndarray:
    """The world positions of some of the selected samples."""
    sparse = to_host(selected[(slice(None, None, _SPARSE),) * image.ndim])
    return image.grid.to_world(_SPARSE * np.argwhere(sparse))


def _box_of(*indices: np.ndarray) -> np.ndarray:
    along = np.vstack(indices).T.copy()
    return np.stack([along.min(axis=1), along.max(axis=1)], axis=1).round().astype(int)


def _widened(box: np.ndarray, share: float) -> np.ndarray:
    return box + (2 + share * np.diff(box)).astype(int) * [-1, 1]


def _shared(box: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The part of `box` within `other`, or all of it if they hardly meet."""
    part = np.stack([np.maximum(box, other)[:, 0], np.minimum(box, other)[:, 1]], axis=1)
    return part if (np.diff(part) > 4).all() else box
