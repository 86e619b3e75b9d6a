"""What the losses of images share."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, to_host
from diffeo.losses.loss import Loss

_MOST_SAMPLES = 50_000


class ImageLoss(Loss):
    """A mismatch of values on a grid."""

    compares: ClassVar[type] = Image

    # Whether the two images must measure intensity in the same units.
    needs_equal_units: ClassVar[bool] = False


def stacked_targets(
    moving: Image, fixed: Sequence[Image], weights: Array | None, dtype: Any, xp: Any
) -> tuple[Array, Array]:
    """`(batch, channels, *shape)` values of `fixed`, and `(batch or 1, *shape)` weights, ready for kernels."""
    for image in fixed:
        if image.n_channels != moving.n_channels:
            raise InputError(
                f"{image.name or 'The fixed image'} has {image.n_channels} channels and "
                f"{moving.name or 'the moving image'} has {moving.n_channels}. Give both the same channels."
            )
    targets = xp.stack([xp.asarray(image.channels(dtype)) for image in fixed])
    if weights is None:
        return targets, xp.ones((1, *targets.shape[2:]), dtype)
    return targets, kernel_ready(weights, dtype, xp)


def sampled_values(image: Image) -> np.ndarray:
    """`(channels, n)` float64 values: all of a small image, or a scattered part of a large one."""
    values = image.channels().reshape(image.n_channels, -1)
    return to_host(values).astype(np.float64)


def contrast(images: Sequence[Image]) -> float:
    """The typical standard deviation of an image's values, or 1 if all are constant."""
    variances = [
        np.var(channel[np.isfinite(channel)])
        for image in images
        for channel in sampled_values(image)
        if np.isfinite(channel).any()
    ]
    return float(np.sqrt(np.mean(variances))) if any(variances) else 1.0
