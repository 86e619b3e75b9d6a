"""The shifts at which two images that overlap in part share the most edges."""

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import is_outside, resample
from diffeo.data.pyramid import filled
from diffeo.kernels.devices import to_host

_LEAST_OVERLAP = 0.2  # Of the smaller image.
_APART = 3  # Samples between two answers.


def best_shifts(moving: Image, fixed: Image, count: int) -> list[np.ndarray]:
    """Up to `count` shifts from moving to fixed, best first. All whole shifts are tried at once, by FFT.

    Edge strengths are compared, which different modalities share. A shift's score is their correlation over
    the overlap, times the root of its size, so that a small overlap must agree the better.
    """
    spacing = max(moving.grid.spacing.max(), fixed.grid.spacing.max())
    (source, a, in_a), (target, b, in_b) = _edges(moving, spacing), _edges(fixed, spacing)
    shape, axes = np.add(source.shape, target.shape).tolist(), range(1, moving.ndim + 1)
    first = np.fft.rfftn([in_a, a, a * a], shape, axes).conj()
    second = np.fft.rfftn([in_b, b, b * b], shape, axes)
    products = first[[0, 1, 0, 2, 0, 1]] * second[[0, 0, 1, 0, 2, 1]]
    size, sum_a, sum_b, sum_aa, sum_bb, sum_ab = np.fft.irfftn(products, shape, axes)
    enough = size > max(_LEAST_OVERLAP * min(in_a.sum(), in_b.sum()), 0.5)
    size = np.maximum(size, 1)
    spreads = (sum_aa - sum_a**2 / size) * (sum_bb - sum_b**2 / size)
    scores = enough * (sum_ab - sum_a * sum_b / size) * np.sqrt(size / np.maximum(spreads, 1e-6))
    shifts: list[np.ndarray] = []
    while len(shifts) < count and scores.max() > 0:
        peak = np.array(np.unravel_index(scores.argmax(), shape))
        scores[np.ix_(*(peak[:, None] + np.arange(-_APART, _APART + 1)) % np.c_[shape])] = 0
        steps = np.where(peak < target.shape, peak, peak - shape)
        shifts.append(target.bounds[:, 0] - source.bounds[:, 0] + spacing * steps)
    return shifts


def _edges(image: Image, spacing: float) -> tuple[Grid, np.ndarray, np.ndarray]:
    """An upright grid around the image, its edge strength there, at most 1, and where it has samples."""
    counts = (np.ptp(image.bounds, axis=1) / spacing).astype(int) + 1
    grid = Grid(np.maximum(counts, 2).tolist(), spacing=spacing, origin=image.bounds[:, 0])
    points = grid.points()[None]
    values = resample(to_host(filled(image).channels())[None], image.grid, points).reshape(-1, *grid.shape)
    squares = sum(np.gradient(values.astype(float), axis=axis) ** 2 for axis in range(1, values.ndim))
    inside = ~is_outside(image.grid, points).reshape(grid.shape)
    strength = inside * np.sum(squares, axis=0) ** 0.25  # The root keeps one strong edge from deciding.
    return grid, strength / (strength.max() or 1), inside
