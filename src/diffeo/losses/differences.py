"""Losses that compare images value by value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.kernels.devices import Array
from diffeo.kernels.losses.differences import differences
from diffeo.losses.images import ImageLoss, contrast, stacked_targets
from diffeo.losses.loss import Comparison

_NOISE_SHARE = 0.2  # The default noise, as a share of the images' standard deviation.


@dataclass(frozen=True)
class SSD(ImageLoss, kind="ssd"):
    """The sum of squared differences, for images in the same units."""

    def bind(
        self, moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        return _comparison(*stacked_targets(moving, fixed, weights, dtype, xp), 0.0, xp)

    def noise_variance(self, data: Sequence[Image]) -> float:
        return (_NOISE_SHARE * contrast(data)) ** 2


@dataclass(frozen=True)
class Robust(ImageLoss, kind="robust"):
    """Geman-McClure's r² / (1 + r²/width²): like SSD for small differences, and flat for outliers.

    Args:
        width: The difference at which a value counts half. Default: the images' standard deviation.
    """

    width: float | None = None

    def __post_init__(self) -> None:
        if self.width is not None:
            checks.positive(self.width, "width")

    def bind(
        self, moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        width = self.width or contrast([moving])
        return _comparison(*stacked_targets(moving, fixed, weights, dtype, xp), width**-2, xp)

    def noise_variance(self, data: Sequence[Image]) -> float:
        return SSD().noise_variance(data)

    def scaled_to(self, data: Sequence[Any]) -> "Robust":
        return Robust(self.width or contrast(data))


def _comparison(targets: Array, weights: Array, saturation: float, xp: Any) -> Comparison:
    _, channels, size = targets.shape
    constants = targets, weights, targets.dtype.type(saturation)

    def compare(predicted: Array) -> tuple[Array, Array]:
        rows = predicted.reshape(-1, channels, size)
        gradient = xp.empty_like(rows)
        sums = differences.sum(
            len(rows), size, 1, np.float64, rows, *constants, gradient, cost=0.5 * channels
        )
        return sums[:, 0], gradient.reshape(predicted.shape)

    return compare
