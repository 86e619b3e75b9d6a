"""Telling a label map, whose values must not be blended, from a scan or a photograph."""

import math
from functools import lru_cache

import numpy as np

from diffeo.data.image import Image
from diffeo.data.probes import probes, scattered, values_at
from diffeo.kernels.devices import Array, namespace, to_host

_FEW_VALUES = 16  # No scan or photograph has so few.
_SHARP_SHARE = 0.12  # Of all change. Scans and photographs stay well below it, and label maps well above.
_FLAT_SHARE = 0.25  # Of the values.
_SHADED_SHARE = 0.25  # Of each value's samples. Label maps stay near 0, and smoothed strokes near a half.
_EDGES = 128  # So many are enough to judge by.


def interpolation_for(image: Image) -> str:
    """How to read `image` when nobody says."""
    return label_interpolation(image.n_channels) if is_label_map(image) else "linear"


def label_interpolation(n_channels: int) -> str:
    """A vote in each of several channels could put together a colour that no label has."""
    return "labels" if n_channels == 1 else "nearest"


def is_label_map(image: Image) -> bool:
    """Whether the values are whole numbers that name regions.

    A file's header decides, where it says. Else the values must be few and no shades of grey, or change in
    sharp steps between flat regions: an edge that a camera or a scanner saw is blurred or noisy.
    """
    declared, channels, shape = image.header.get("labels"), image.channels_first, image.grid.shape
    rounding = image.header.get("rounding", 0.0)
    if declared is False or not are_whole(values_at(channels, probes(shape, 64)), rounding):
        return False
    runs = values_at(channels, _scattered_runs(shape))
    if np.count_nonzero(_differ(runs[:, 1], runs[:, 2])) < _EDGES:
        runs = np.concatenate([runs, values_at(channels, _runs(_edges(channels), shape))], axis=2)
    return are_whole(runs, rounding) and bool(declared or _name_regions(runs))


@np.errstate(invalid="ignore")
def are_whole(values: np.ndarray, rounding: float = 0.0) -> bool:
    """Whether no value has more of a fraction than a file's `rounding` explains. Missing ones have none."""
    return values.dtype.kind != "f" or not (np.abs(values - np.rint(values)) > rounding).any()


def _name_regions(runs: np.ndarray) -> bool:
    levels, ranks = np.unique(runs, return_inverse=True)
    ranks = ranks.reshape(runs.shape)
    if len(levels) <= min(_FEW_VALUES, math.isqrt(runs.shape[2])):
        return float(levels[-1]) - float(levels[0]) <= _FEW_VALUES or not _are_shades(ranks)
    # Steps are in ranks, since a label's size means nothing. Rounding alone makes half a step.
    steps = np.abs(ranks[:, 1:] - ranks[:, :-1]).max(axis=0)
    sharp = steps[1, (steps[0] + steps[2] == 0) & (steps[1] > 0)] - 0.5
    if sharp.sum() <= _SHARP_SHARE * steps[1].sum():
        return False
    # Strokes on a flat ground have sharp edges too, but their other values fill no region.
    return len(np.unique(ranks[:, 1:][:, steps == 0])) > _FLAT_SHARE * len(levels)


def _are_shades(ranks: np.ndarray) -> bool:
    """Whether the values serve to lead from darker to lighter ones. A thin region is as often a peak."""
    before, here, after = (ranks[:, k].ravel() for k in range(3))
    passed = np.bincount(here, np.sign((here - before) * (after - here)))
    counts = np.bincount(here) + 2  # A sample or two prove nothing.
    return bool((passed / counts).mean() > _SHADED_SHARE)


@lru_cache(64)
def _scattered_runs(shape: tuple[int, ...]) -> np.ndarray:
    return _runs(probes(shape, min(max(math.prod(shape) // 1024, _EDGES), 2048)), shape)


def _runs(places: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`(ndim, 4, n)`: the indices of four samples in a row, around each place and along each axis."""
    ndim = len(shape)
    offsets = np.eye(ndim, dtype=int)[:, None, :, None] * np.arange(-1, 3)[:, None, None]
    indices = (places[:, None, None] + offsets).reshape(ndim, 4, -1)
    return indices[:, :, (indices[:, 0] >= 0).all(axis=0) & (shape > indices[:, 3].T).all(axis=1)]


def _edges(channels: Array) -> np.ndarray:
    """`(ndim, n)`: some of the places where the values change, for images that are flat nearly everywhere."""
    order = np.argsort(channels.strides[1:])[::-1].tolist()  # One pass through memory.
    lines = channels.transpose(0, *(axis + 1 for axis in order))
    changes = _differ(lines[..., :-1], lines[..., 1:])
    found = namespace(changes).flatnonzero(changes)
    chosen = to_host(found[scattered(len(found), _EDGES)])
    return np.array(np.unravel_index(chosen, changes.shape))[np.argsort(order)]


def _differ(first: Array, second: Array) -> Array:
    """In any channel. A missing value differs from nothing."""
    unequal = (first < second) | (first > second) if first.dtype.kind == "f" else first != second
    return unequal[0] if len(unequal) == 1 else unequal.any(axis=0)
