"""Losses that no gain or offset of intensity changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels import correlation as kernels
from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.windows import window_sums
from diffeo.losses.images import ImageLoss, mean_and_deviation, standard_targets
from diffeo.losses.loss import Comparison

VARIANCE_FLOOR = 2e-2  # As a share of the whole image's variance.
_LARGEST_RADIUS = 16
_TINY = 1e-6


@dataclass(frozen=True)
class Correlation(ImageLoss, kind="correlation"):
    """2n·(1 - ρ), for the correlation ρ of n samples: SSD, once both images have mean 0 and variance 1.

    Args:
        signed: If false, a negative matches as well as the image itself, and the loss is n·(1 - ρ²).
    """

    signed: bool = True

    def bind(
        self, moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        targets, weights = standard_targets(moving, fixed, weights, dtype, xp)
        counts = weights.sum(axis=2, keepdims=True, dtype=np.float64)
        shares = (weights / xp.maximum(counts, _TINY)).astype(dtype)
        targets = targets - _total(shares * targets)
        targets /= xp.sqrt(_total(shares * targets * targets) + _TINY)
        floors = xp.asarray(_TINY * mean_and_deviation(moving)[:, 1:] ** 2, dtype)
        weighted_targets = shares * targets

        def compare(predicted: Array) -> tuple[Array, Array]:
            values = predicted.reshape(len(predicted), *targets.shape[1:])
            centred = values - _total(shares * values)
            weighted = shares * centred
            deviation = xp.sqrt(_total(weighted * centred) + floors)
            rho = _total(weighted_targets * centred) / deviation
            loss, slope = (2 - 2 * rho, -2) if self.signed else (1 - rho * rho, -2 * rho)
            gradient = (weighted_targets - rho / deviation * weighted) * (counts * slope / deviation).astype(
                dtype
            )
            return (counts * loss).sum(axis=(1, 2)), gradient.reshape(predicted.shape)

        return compare

    def noise_variance(self, data: Sequence[Image]) -> float:
        return 0.05


def _total(values: Array) -> Array:
    return values.sum(axis=2, keepdims=True)


@dataclass(frozen=True)
class LocalCorrelation(ImageLoss, kind="local_correlation"):
    """Σ (1 - ρ²), for the correlation ρ in a window around each sample. Uneven lighting does not matter.

    A small variance is added to both images and to their covariance, so flat regions match each other,
    and an image matches itself exactly.

    Args:
        radius: The window reaches this many samples to each side.
    """

    radius: int = 2

    def __post_init__(self) -> None:
        if checks.count(self.radius, "radius") > _LARGEST_RADIUS:
            raise InputError(
                f"radius is {self.radius}. Use at most {_LARGEST_RADIUS}, or loss='correlation'."
            )

    def bind(
        self, moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        shape, size = fixed[0].grid.shape, fixed[0].grid.size
        known = self._fixed_windows(*standard_targets(moving, fixed, weights, dtype, xp), shape)
        standard = xp.asarray(mean_and_deviation(moving) ** [1, -1], dtype)
        floor = known.dtype.type(VARIANCE_FLOOR)

        def compare(predicted: Array) -> tuple[Array, Array]:
            values = predicted.reshape(-1, size)
            rows = len(values)
            scratch, sums = xp.empty((rows, 3, size), dtype), xp.empty((rows, 3, size), dtype)
            kernels.products(rows, size, scratch, values, known, standard, cost=0.5)
            self._sum_windows(sums, scratch, shape)
            totals = kernels.compare_windows.sum(rows, size, 1, np.float64, sums, known, floor, cost=1.0)
            self._sum_windows(scratch, sums, shape)
            gradient = xp.empty_like(values)
            kernels.slopes(rows, size, gradient, scratch, values, known, standard, cost=0.5)
            return totals.reshape(len(predicted), -1).sum(axis=1), gradient.reshape(predicted.shape)

        return compare

    def noise_variance(self, data: Sequence[Image]) -> float:
        return 0.15

    def _fixed_windows(self, targets: Array, weights: Array, shape: tuple[int, ...]) -> Array:
        """`(rows, 5, n)`: all that the kernels need to know of the fixed images."""
        xp = namespace(targets)
        targets, weights = (array.reshape(-1, array.shape[2]) for array in (targets, weights))
        moments = xp.stack([weights, weights * targets, weights * targets * targets], axis=1)
        sums = xp.empty_like(moments)
        self._sum_windows(sums, moments, shape)
        inverse_count = 1 / xp.maximum(sums[:, 0], _TINY)
        mean = sums[:, 1] * inverse_count
        variance = xp.maximum(sums[:, 2] * inverse_count - mean * mean, 0)
        return xp.stack([weights, targets, inverse_count, mean, 1 / (variance + VARIANCE_FLOOR)], axis=1)

    def _sum_windows(self, out: Array, values: Array, shape: tuple[int, ...]) -> None:
        rows = values.reshape(-1, values.shape[-1])
        three_axes, window = (1, 1, *shape)[-3:], (0,) * (2 * self.radius + 1)
        window_sums(*rows.shape, out.reshape(rows.shape), rows, three_axes, window, cost=0.4)
