"""An atlas's default scale, loss and noise variance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.pyramid import border_values, filled
from diffeo.losses import Loss
from diffeo.losses.images import typical_values
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.intensity import is_scan
from diffeo.tasks.choices import SMALL_SIDE, choose_scale, sample_spacing
from diffeo.tasks.matching.stiffness import stiffness

_DETAILS_A_ROOT_SAMPLE, _MOST_DETAILS = 1.3, 24
# As shares of the contrast: how far a plain ground may stray from its level, and one figure from the next.
_GROUND_SPREAD, _FIGURE_SPREAD = 0.15, 0.3
_MOST_LABELS = 8  # A scan with no more distinct values is a mask.
_ARCH_SAMPLES_A_PARAMETER = 4
_GROUND_SHARE = 0.9  # Of the border.
_ROUGHNESS = 0.35  # The least weight of ∫|∇v|², beside the integral of the loss over twice its own variance.


def default_scale(family: type[Space], template: Data) -> float:
    """Coarser than for a pair, so that descriptors stay short: about 1.3·√n details across n samples."""
    finest = choose_scale(None, family, [template])
    if not isinstance(template, Image) or template.ndim == 1:
        return finest
    side = template.grid.size ** (1 / template.ndim)
    details = min(_DETAILS_A_ROOT_SAMPLE * np.sqrt(side), _MOST_DETAILS)
    return max(finest, float(sample_spacing(template) * side / details))


def default_loss(examples: Sequence[Any], noise_variance: float | None) -> str:
    """For images, SSD where their values can be compared as they are, and else local correlation.

    A noise variance is in squared values, so whoever gives one means SSD.
    """
    if not isinstance(examples[0], Image):
        return "auto"
    are_simple = examples[0].ndim == 1 or all(max(image.grid.shape) <= SMALL_SIDE for image in examples)
    if noise_variance or are_simple:
        return "ssd"
    is_anatomy = is_scan(examples[0].grid) and len(np.unique(typical_values(examples[0])[0])) > _MOST_LABELS
    return "ssd" if not is_anatomy and _are_figures_on_one_ground(examples) else "lncc"


def default_noise_variance(loss: Loss, examples: Sequence[Data], template: Data, space: Space) -> float:
    """The loss's own, but more where a detail of the space spans many samples.

    What a warp leaves unexplained is alike in neighbouring samples and channels, so more of them are no more
    evidence. Counting them all would let a large image overrule the prior.
    """
    own = loss.noise_variance(examples)
    if not isinstance(template, Image) or template.ndim == 1:
        return own
    values_a_volume = template.n_channels / template.grid.spacing.prod()
    return own * max(1.0, float(_ROUGHNESS * values_a_volume / stiffness(space, template.grid.precision)))


def _are_figures_on_one_ground(images: Sequence[Image]) -> bool:
    """Whether all have the same plain border and figures as bright, unlike photographs and most scans."""
    borders = [border_values(filled(image)).astype(float) for image in images]
    ground = np.median(np.concatenate(borders, axis=1), axis=1, keepdims=True)
    figures = [_contrast_with(ground, image) for image in images]
    contrast = np.median(figures)
    strays = [(np.abs(border - ground) > _GROUND_SPREAD * contrast).any(axis=0).mean() for border in borders]
    return bool(np.median(strays) <= 1 - _GROUND_SHARE and np.ptp(figures) <= _FIGURE_SPREAD * contrast)


def _contrast_with(ground: np.ndarray, image: Image) -> float:
    """The mean distance from the ground's level of the values that stand out, in the strongest channel."""
    distances = (np.abs(values - level) for values, level in zip(typical_values(image), ground, strict=True))
    return max(float(each[each >= each.mean()].mean()) for each in distances)


def broad_energy(space: Space, dtype: np.dtype) -> float:
    """The prior's energy for one arch across a line, that shifts its middle by a tenth of its length."""
    shares = np.linspace(0, 1, _ARCH_SAMPLES_A_PARAMETER * (space.dim + 2))[None, :, None]
    low, high = space.bounds[0]
    points = (low + (high - low) * shares).astype(dtype)
    arch = space.field_adjoint(np.sin(np.pi * shares).astype(dtype), points)
    return float(space.energy(arch[0]) * (0.1 * (high - low) / space.field(arch, points).max()) ** 2)
