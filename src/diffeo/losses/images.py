"""What the losses of images share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, to_host
from diffeo.losses.loss import Loss

_MOST_SAMPLES = 10_000
_TAIL = 0.002  # The share of values at either end that may be outliers.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class ImageLoss(Loss):
    """A mismatch of values on a grid."""

    compares: ClassVar[type] = Image


def stacked_targets(
    moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
) -> tuple[Array, Array]:
    """`(batch, channels, n)` values of `fixed`, NaN where missing, and `(batch or 1, n)` weights."""
    for image in fixed:
        if image.n_channels != moving.n_channels:
            raise InputError(
                f"{image.name or 'The fixed image'} has {image.n_channels} channels and "
                f"{moving.name or 'the moving image'} has {moving.n_channels}. Give both the same channels."
            )
    targets = xp.stack([xp.asarray(image.channels(dtype)).reshape(image.n_channels, -1) for image in fixed])
    xp.copyto(targets, np.nan, where=xp.isinf(targets))
    if weights is None:
        return targets, xp.ones((1, targets.shape[2]), dtype)
    return targets, kernel_ready(weights, dtype, xp).reshape(len(weights), -1)


def standard_targets(
    moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
) -> tuple[Array, Array]:
    """`fixed` at about mean 0 and variance 1, and weights, 0 where missing: both `(batch, channels, n)`."""
    targets, weights = stacked_targets(moving, fixed, weights, dtype, xp)
    standard = xp.asarray(np.stack([mean_and_deviation(image) for image in fixed]), dtype)
    missing = xp.isnan(targets)
    values = xp.where(missing, 0, (targets - standard[..., :1]) / standard[..., 1:])
    weights = xp.where(missing, 0, weights[:, None])
    return xp.broadcast_to(values, weights.shape), weights


def over_channels(losses: Array, predicted: Array) -> Array:
    """`(batch,)` sums of a loss for each channel of each prediction."""
    return losses.ravel() if losses.size == len(predicted) else losses.reshape(len(predicted), -1).sum(axis=1)


def typical_values(image: Image) -> list[np.ndarray]:
    """For each channel, a scattered sample of its values, with outliers clipped."""
    channels = image.channels().reshape(image.n_channels, -1)
    size = channels.shape[1]
    if size <= _MOST_SAMPLES:
        return [_clipped(channel) for channel in to_host(channels)]
    scattered = (np.arange(_MOST_SAMPLES) * _GOLDEN_RATIO % 1 * size).astype(int)
    samples = [_clipped(channel) for channel in to_host(channels[:, scattered])]
    # A few specks on a blank image can slip through the sample.
    return [s if np.ptp(s) else _clipped(to_host(c)) for s, c in zip(samples, channels, strict=True)]


def _clipped(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if len(ordered) == 0:
        return np.zeros(1)
    tail = int(_TAIL * len(ordered))
    low, high = ordered[tail], ordered[-1 - tail]
    return ordered.clip(low, high) if low < high else ordered


def mean_and_deviation(image: Image) -> np.ndarray:
    """`(channels, 2)`, without outliers. A constant channel's deviation is given as 1."""
    return np.array([(v.mean(), v.std() if v[0] < v[-1] else 1.0) for v in typical_values(image)])


def contrast(images: Sequence[Image]) -> float:
    """The typical standard deviation of an image's values, or 1 if all are constant."""
    variances = [values.var() for image in images for values in typical_values(image)]
    return float(np.sqrt(np.mean(variances))) if any(variances) else 1.0
