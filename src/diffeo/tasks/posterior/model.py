"""The density for a registered pair, with its noise as given or as the residuals call for."""

import math
from typing import NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.data.pyramid import filled
from diffeo.losses import SSD, Landmarks, Loss
from diffeo.losses.landmarks import shared_landmarks
from diffeo.tasks.choices import sample_spacing
from diffeo.tasks.matching import matching
from diffeo.tasks.matching.coverage import sample_weights
from diffeo.tasks.matching.pairs import Pair
from diffeo.tasks.posterior.density import Density
from diffeo.tasks.registration.register import Registration

_NOISE_ROUNDS = 12
_SETTLED = 0.02  # The change of the variance's logarithm.
_FEWEST_SAMPLES, _SAMPLES_A_PARAMETER = 1500, 12  # What is kept of large images.
_BLUR = 0.8  # In samples.
_LEAST_NOISE = 1 / 25  # As a share of the loss's default, for images that match exactly.


class Model(NamedTuple):
    """`start` is near the mode. `noise_variance` is that of the data as the user gave them."""

    density: Density
    start: np.ndarray
    noise_variance: float


def model_of(pair: Pair, loss: Loss, found: Registration, noise_variance: float | None) -> Model:
    """For a pair in the moving frame."""
    if noise_variance is None and isinstance(loss, SSD):
        return _with_image_noise(pair, found)
    # Landmarks are compared in the moving frame, but their noise is stated in the fixed one.
    zoom = np.linalg.det(found.pose.matrix) ** (2 / found.space.ndim) if isinstance(loss, Landmarks) else 1.0
    density = _density(pair, loss, found, noise_variance and noise_variance / zoom)
    start = density.coordinates(found.params)[0]
    if noise_variance is None and loss == Landmarks():
        observations = shared_landmarks(pair.moving, pair.fixed).sum() * found.space.ndim
        start = _fit_landmark_noise(density, start, observations)
    return Model(density, start, float(noise_variance or zoom * density.noise_variance))


def _density(pair: Pair, loss: Loss, found: Registration, noise_variance: float | None) -> Density:
    variance = float(noise_variance or loss.noise_variance([pair.moving, pair.fixed]))
    dtype, weights = found.params.dtype, None
    if isinstance(pair.moving, Image):
        weights = sample_weights(pair, found.space.exp(found.params), dtype)
    elif math.sqrt(variance) < 1e-4 * np.abs(pair.moving.bounds).max():
        dtype = np.dtype(np.float64)  # Rounding would be a noticeable part of the noise.
    return Density(found.space, matching(pair.moving, [pair.fixed], loss, weights, dtype), variance, dtype)


def _fit_landmark_noise(density: Density, mode: np.ndarray, observations: int) -> np.ndarray:
    """Set the noise variance from the residuals and the freedom left in them. Returns the new mode."""
    default = density.noise_variance
    for _ in range(_NOISE_ROUNDS):
        mode, factor = density.laplace(mode)
        previous, left = density.noise_variance, max(observations - _freedom(factor), 0.0)
        squares = 2 * previous * float(density.misfit(mode[None])[0])
        # The default counts as one more residual, for when the warp can pass through every landmark.
        density.noise_variance = (squares + default) / (left + 1)
        if abs(math.log(density.noise_variance / previous)) < _SETTLED:
            break
    return mode


def _with_image_noise(pair: Pair, found: Registration) -> Model:
    """Compares blurred images, since a sharp edge gives a new mode for each sample that it passes."""
    space, size = found.space, pair.fixed.grid.size
    surplus = max(1, size / max(_FEWEST_SAMPLES, _SAMPLES_A_PARAMETER * space.dim))
    spacing = sample_spacing(pair.fixed) * surplus ** (1 / space.ndim)
    sharp = pair.shrunk(spacing, spacing)
    soft = Pair(_blurred(sharp.moving, _BLUR * spacing), _blurred(sharp.fixed, _BLUR * spacing), sharp.mask)
    density = _density(soft, SSD(), found, None)
    mode, factor = density.laplace(density.coordinates(found.params)[0])
    warp = space.exp(density.params(mode))
    warped = warp.apply(filled(sharp.moving), sharp.fixed.grid, "linear", "edge")
    weights, widest = sample_weights(sharp, warp, float), space.scale / spacing / 2
    variance = _equivalent_noise(warped, sharp.fixed, weights, widest, _freedom(factor))
    density.noise_variance = max(variance, _LEAST_NOISE * density.noise_variance)
    return Model(density, mode, density.noise_variance * size / sharp.fixed.grid.size)


def _blurred(image: Image, width: float) -> Image:
    from scipy.ndimage import gaussian_filter

    if image.grid.axes is not None:  # Blurring by index would shift the features of uneven samples.
        return image
    values = filled(image).channels(np.result_type(image.array.dtype, np.float32))
    blurred = gaussian_filter(values, (0, *(width / image.grid.spacing)), mode="nearest")
    return image.with_channels(np.where(np.isfinite(image.channels()), blurred, np.nan))


def _equivalent_noise(
    warped: Image, fixed: Image, weights: np.ndarray | None, widest: float, freedom: float
) -> float:
    """The variance of the white noise that would pull on the warp as hard as the residuals do.

    A sample pulls with its residual times the image's slope. Neighbours that err alike pull together, so
    pulls are summed over windows of up to `widest` samples: a Newey-West estimate. The fit has already
    cancelled as many of those sums as it has `freedom`.
    """
    from scipy.ndimage import uniform_filter

    values = warped.channels(np.float64)
    residuals = values - fixed.channels()
    trust = np.isfinite(residuals) * (1.0 if weights is None else weights)
    axes = [axis for axis, length in enumerate(fixed.grid.shape, start=1) if length > 1]
    slopes = np.array([np.gradient(values, axis=axis) for axis in axes])
    pulls = (trust * np.nan_to_num(residuals) * slopes).sum(axis=1)
    stiffnesses = (trust * slopes**2).sum(axis=1)
    if not stiffnesses.any():
        return 0.0
    pulling = stiffnesses.sum() ** 2 / (stiffnesses**2).sum()  # How many samples do the pulling.

    def over_windows(width: int) -> float:
        size = width ** len(axes)
        squares = size * (uniform_filter(pulls, width, mode="constant", axes=axes) ** 2).sum()
        return float(squares / stiffnesses.sum() * (1 + freedom * size / pulling))

    return max(over_windows(2**k) for k in range(int(math.log2(max(widest, 1))) + 1))


def _freedom(factor: np.ndarray) -> float:
    """How many parameters the data decide: the prior's total variance less the posterior's."""
    return len(factor) - float((factor**2).sum())
