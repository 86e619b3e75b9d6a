"""Losses that no gain or offset of intensity changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.losses import correlation as kernels
from diffeo.kernels.losses.windows import window_sums
from diffeo.losses.images import ImageLoss, mean_and_deviation, over_channels, standard_targets
from diffeo.losses.loss import Comparison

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
        size = targets.shape[2]
        targets, weights = targets.reshape(-1, size), weights.reshape(-1, size)
        counts = xp.maximum(weights.sum(axis=1, dtype=np.float64), _TINY)
        shares = weights / counts[:, None].astype(dtype)
        targets = targets - (shares * targets).sum(axis=1, keepdims=True)
        targets /= xp.sqrt((shares * targets * targets).sum(axis=1, keepdims=True) + _TINY)
        known = xp.stack([weights, targets], axis=1), _standard(moving, dtype, xp)

        def compare(predicted: Array) -> tuple[Array, Array]:
            values = predicted.reshape(-1, size)
            sums = kernels.moments.sum(len(values), size, 3, np.float64, values, *known, cost=0.5)
            gradient, losses = xp.empty_like(values), xp.empty(len(values))
            arguments = gradient, losses, sums, values, *known, counts, bool(self.signed)
            kernels.whole_slopes(len(values), size, *arguments, cost=0.5)
            return over_channels(losses, predicted), gradient.reshape(predicted.shape)

        return compare

    def noise_variance(self, data: Sequence[Image]) -> float:
        return 0.05


def _standard(image: Image, dtype: Any, xp: Any) -> Array:
    """`(channels, 2)`: the offset and gain that bring the values to mean 0 and variance 1."""
    return xp.asarray(mean_and_deviation(image) ** [1, -1], dtype)


@dataclass(frozen=True)
class LocalCorrelation(ImageLoss, kind="local_correlation"):
    """Σ (1 - ρ²), for the correlation ρ in a window around each sample. Uneven lighting does not matter.

    A small variance is added to both images and to the size of their covariance, so flat regions match each
    other, and an image matches itself and its negative exactly.

    Args:
        radius: The window reaches this many samples to each side.
        floor: That small variance, as a share of the whole image's. Fainter texture counts as noise.
    """

    radius: int = 2
    floor: float = 5e-3

    def __post_init__(self) -> None:
        checks.positive(self.floor, "floor")
        if checks.count(self.radius, "radius") > _LARGEST_RADIUS:
            raise InputError(
                f"radius is {self.radius}. Use at most {_LARGEST_RADIUS}, or loss='correlation'."
            )

    def bind(
        self, moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        shape, size = fixed[0].grid.shape, fixed[0].grid.size
        known = self._fixed_windows(*standard_targets(moving, fixed, weights, dtype, xp), shape)
        standard = _standard(moving, dtype, xp)
        floor = known.dtype.type(self.floor)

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
            return over_channels(totals, predicted), gradient.reshape(predicted.shape)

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
        return xp.stack([weights, targets, inverse_count, mean, 1 / (variance + self.floor)], axis=1)

    def _sum_windows(self, out: Array, values: Array, shape: tuple[int, ...]) -> None:
        rows = values.reshape(-1, values.shape[-1])
        three_axes, window = (1, 1, *shape)[-3:], (0,) * (2 * self.radius + 1)
        window_sums(*rows.shape, out.reshape(rows.shape), rows, three_axes, window, cost=0.4)
