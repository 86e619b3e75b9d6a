"""Classifying signals and images by the nearest of one atlas for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.pyramid import filled
from diffeo.kernels.threads import serial_blas
from diffeo.solvers.discriminant import Discriminant, fit_discriminant
from diffeo.tasks.atlas import Atlas, build_atlas

_SHORTEST = 6  # An axis with fewer samples has nothing to warp.
_DETAILS = (16, 5, 4)  # Across the data, in 1, 2 and 3 dimensions.
_SAMPLES_PER_DETAIL = 3
_STIFFNESSES = (0.4, 0.04)  # Noise variances, as shares of the data's sum of squares for each parameter.
_ITERATIONS = 40
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class AtlasClassifier:
    """An image is near a class if its warp, and what the warp leaves unexplained, are usual for that class.

    `atlases` holds None for data too short to warp, whose values are then compared as they are.
    """

    atlases: tuple[Atlas | None, ...]
    discriminant: Discriminant

    @serial_blas()
    def distances(self, images: Sequence[Image]) -> np.ndarray:
        """`(n, classes)`: negative log-probabilities, but for a constant in each row."""
        size = max(1, _VALUES_AT_ONCE // images[0].array.size)
        blocks = [
            [
                self.discriminant.distances(_features(atlas, images[k : k + size]), label)
                for label, atlas in enumerate(self.atlases)
            ]
            for k in range(0, len(images), size)
        ]
        return np.concatenate(blocks, axis=1).T


@serial_blas()
def fit_classifier(
    images: Sequence[Image], labels: np.ndarray, space: Any, scale: float | None, noise_variance: float | None
) -> AtlasClassifier:
    """`images` share a grid, and `labels` number the classes from 0. Open settings are cross-validated."""
    classes = [
        [images[k] for k in np.flatnonzero(labels == label).tolist()] for label in range(labels.max() + 1)
    ]
    grid = images[0].grid
    variance = float(
        np.nanvar([image.channels() for image in images], axis=(0, *range(2, grid.ndim + 2))).mean()
    )
    if min(grid.shape) < _SHORTEST or variance == 0:
        return _classifier((None,) * len(classes), images, labels)

    extent = float(np.diff(grid.bounds).max())
    details = min(_DETAILS[grid.ndim - 1], max(grid.shape) // _SAMPLES_PER_DETAIL)
    if scale is None and isinstance(space, str):
        scale = extent / details
    per_parameter = variance * images[0].array.size / (grid.ndim * details**grid.ndim)
    variances = (
        [share * per_parameter for share in _STIFFNESSES] if noise_variance is None else [noise_variance]
    )

    def atlas(members: list[Image], noise: float) -> Atlas:
        # A single example is its own template.
        subjects = members * 2 if len(members) == 1 else members
        options: dict[str, Any] = {
            "sparsity": 0,
            "align": "none",
            "move_points": False,
            "iterations": _ITERATIONS,
        }
        return build_atlas(subjects, space, scale=scale, noise_variance=noise, **options)

    candidates = (
        _classifier(tuple(atlas(members, noise) for members in classes), images, labels)
        for noise in variances
    )
    return min(candidates, key=lambda candidate: candidate.discriminant.log_loss)


def _classifier(
    atlases: tuple[Atlas | None, ...], images: Sequence[Image], labels: np.ndarray
) -> AtlasClassifier:
    parts = [np.array(part) for part in zip(*(_features(atlas, images) for atlas in atlases), strict=True)]
    return AtlasClassifier(atlases, fit_discriminant(parts, labels))


def _features(atlas: Atlas | None, images: Sequence[Image]) -> list[np.ndarray]:
    """Each image carried back to the template's frame, and the parameters that carry it, as rows."""
    values = np.array([filled(image).channels() for image in images])
    if atlas is None:
        return [values.reshape(len(images), -1)]
    params, grid = atlas.encode(images), images[0].grid
    aligned = resample(values, grid, atlas.space.exp(params).carry(grid, grid.precision, np).moved)
    return [part.reshape(len(images), -1) for part in (aligned, params)]
