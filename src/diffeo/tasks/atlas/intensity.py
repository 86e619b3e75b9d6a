"""Bringing the values of many images to one scale and one set of channels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import to_host
from diffeo.losses.images import typical_values

# How far contrasts may differ before they count as different units. Scanners have no fixed unit.
_RATIO_FOR_SCANS = 1.25
_RATIO_FOR_PICTURES = 4.0


class Values(NamedTuple):
    """`intensities` are the level of an image's darkest values and that of its bright ones."""

    intensities: tuple[float, float]
    extremes: tuple[float, float]
    missing: int


def inspect_values(image: Image, label: str) -> Values:
    """Refuses an image with nothing to align."""
    values = to_host(image.array)
    extremes = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
    if math.isnan(extremes[0]):
        raise InputError(f"{label} holds only NaN, or its mask covers none of it.")
    if math.isinf(extremes[0]) or math.isinf(extremes[1]):
        raise InputError(f"{label} holds infinite values. Mark missing values with NaN.")
    typical = typical_values(image)
    if image.ndim > 1 and not any(np.ptp(channel) for channel in typical):
        raise InputError(f"{label} is constant, so it has nothing to align. Leave it out.")
    pooled = np.concatenate(typical[:3] if image.grid.frame == "picture" else typical)
    low, bright = float(pooled.min()), pooled[pooled * len(pooled) > pooled.sum()]
    high = float(bright.sum()) / len(bright) if len(bright) else low
    return Values((low, high if high > low else low + 1), extremes, int(np.isnan(values).sum()))


def is_scan(grid: Grid) -> bool:
    return grid.ndim == 3 or grid.frame == "lps"


def common_range(ranges: Sequence[tuple[float, float]], grid: Grid) -> tuple[float, float] | None:
    """The range to bring all subjects to, or None if they are in the same units already."""
    contrasts = np.ptp(ranges, axis=1)
    allowed = _RATIO_FOR_SCANS if is_scan(grid) else _RATIO_FOR_PICTURES
    if grid.ndim == 1 or contrasts.max() <= allowed * contrasts.min():
        return None
    return median_range(ranges)


def median_range(ranges: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return ranges[np.argsort(np.ptp(ranges, axis=1), kind="stable")[(len(ranges) - 1) // 2]]


def rescaled(values: Any, own: tuple[float, float], common: tuple[float, float]) -> Any:
    return (values - own[0]) * ((common[1] - common[0]) / (own[1] - own[0])) + common[0]
