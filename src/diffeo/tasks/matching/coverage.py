"""Which samples of a pair can be compared, and whether a space reaches them."""

from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import is_outside, resample
from diffeo.data.pyramid import background
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp
from diffeo.tasks.matching.pairs import Pair


def overlap(first: Any, second: Any) -> bool:
    """Whether the boxes of two things meet."""
    lows, highs = np.stack([first.bounds, second.bounds], axis=2).transpose(1, 0, 2)
    return bool((lows.max(axis=1) <= highs.min(axis=1)).all())


def corners(grid: Grid) -> np.ndarray:
    return grid.resized((2,) * grid.ndim).points()


def check_reach(space: Space, moving: Data, fixed: Data, name: str) -> None:
    """Refuse a space that would move nothing of `moving`, such as CPAB's unit box over an array."""
    spacing = fixed.grid.spacing.min() if isinstance(fixed, Image) else 0
    too_small = np.diff(space.bounds).max() <= min(spacing, np.diff(moving.bounds).max() / 2)
    if too_small or not overlap(space, moving):
        raise InputError(
            f"space works within {space.bounds.round(3).tolist()}, but {name} spans "
            f"{moving.bounds.round(3).tolist()}. Build it with .covering({name}, ...)."
        )


def sample_weights(pair: Pair, warp: Warp | None, dtype: Any) -> Array | None:
    """`known_samples`, of which there must be some."""
    weights = known_samples(pair, warp, dtype)
    if weights is not None and not weights.any():
        raise InputError("The images have no known samples in common. Check their masks, NaNs and origins.")
    return weights


def known_samples(pair: Pair, warp: Warp | None, dtype: Any) -> Array | None:
    """`(1, *shape)`: the mask, less the fixed samples that the moving image says nothing about.

    Those lie beyond its border, unless that shows background, or come from its missing values under `warp`.
    Weights stay as they are during a level, or the warp would gain by hiding samples.
    """
    moving, grid = pair.moving, pair.fixed.grid
    channels = moving.channels()
    xp, weights = namespace(channels), None if pair.mask is None else pair.mask.channels(dtype)
    known = []
    reach = moving.grid.to_index(corners(grid))
    around = background(moving)
    if (reach < -0.5).any() or (reach > np.subtract(moving.grid.shape, 0.5)).any():
        points = grid.points(dtype, xp)[None]
        beyond = is_outside(moving.grid, points)
        if around is not None and beyond.any():
            edge = resample(channels[None], moving.grid, points[beyond][None], "nearest")[0]
            beyond[beyond.copy()] = (edge != xp.asarray(around)[:, None]).any(axis=0)
        known.append(~beyond)
    if channels.dtype.kind == "f" and not (present := xp.isfinite(channels).all(axis=0)).all():
        origins = warp.inverse.carry(grid, dtype, xp).moved if warp else grid.points(dtype, xp)[None]
        known.append(resample(present[None, None], moving.grid, origins)[0] > 0.9)
    for part in known:
        weights = part.reshape(1, *grid.shape).astype(dtype) * (1 if weights is None else weights)
    return weights
