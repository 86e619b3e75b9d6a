"""Mutual information, for images of different modalities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import Array
from diffeo.kernels.losses.histograms import histogram_slopes, joint_histogram
from diffeo.losses.images import ImageLoss, stacked_targets, typical_values
from diffeo.losses.loss import Comparison

_MOST_BINS = 256
_TINY = 1e-12


@dataclass(frozen=True)
class MutualInformation(ImageLoss, kind="mutual_information"):
    """n·H(fixed | moving): the entropy of the fixed values, less their mutual information with the moving.

    Args:
        bins: For each image's values. Default: the cube root of the number of samples, from 8 to 48.
    """

    bins: int | None = None

    def __post_init__(self) -> None:
        if self.bins is not None and checks.count(self.bins, "bins", 2) > _MOST_BINS:
            raise InputError(f"bins is {self.bins}. Use at most {_MOST_BINS}.")

    def bind(
        self, moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        targets, weights = stacked_targets(moving, fixed, weights, dtype, xp)
        size = targets.shape[2]
        bins = self.bins or int(np.clip(size ** (1 / 3), 8, 48))
        columns = bins + 3
        ranges = xp.asarray(np.stack([_scaling(image, bins) for image in fixed]), dtype)
        lines = xp.nan_to_num((targets - ranges[..., :1]) * ranges[..., 1:]).clip(0, bins - 1)
        weights = xp.where(xp.isnan(targets), 0, weights[:, None])
        cells = xp.ascontiguousarray(xp.broadcast_to(lines, weights.shape), np.int32) * columns
        scaling = xp.asarray(_scaling(moving, bins), dtype)
        known = cells.reshape(-1, size), weights.reshape(-1, size), scaling, columns

        def compare(predicted: Array) -> tuple[Array, Array]:
            values = predicted.reshape(-1, size)
            counts = joint_histogram.sum(*values.shape, bins * columns, np.float64, values, *known, cost=4.0)
            counts = counts.reshape(-1, bins, columns) + _TINY
            surprise = xp.log(counts.sum(axis=1, keepdims=True) / counts)
            gradient, by_count = xp.empty_like(values), surprise.reshape(len(values), -1).astype(dtype)
            histogram_slopes(*values.shape, gradient, by_count, values, *known, cost=3.0)
            return (counts * surprise).reshape(len(predicted), -1).sum(axis=1), gradient.reshape(
                predicted.shape
            )

        return compare

    def noise_variance(self, data: Sequence[Image]) -> float:
        return 1.0


def _scaling(image: Image, bins: int) -> np.ndarray:
    """`(channels, 2)`: the offset and gain that spread the values from 0 to `bins`."""
    return np.array([(values.min(), bins / (np.ptp(values) or 1.0)) for values in typical_values(image)])
