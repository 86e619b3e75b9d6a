"""Classifying signals and images by the nearest of one atlas for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.kernels.threads import parallel_map, serial_blas
from diffeo.solvers.discriminant import Discriminant, fit_discriminant
from diffeo.tasks.atlas import Atlas, build_atlas
from diffeo.tasks.choices import choose_precision
from diffeo.tasks.sketches import Sketches, stacked

_SHORTEST = 6  # An axis with fewer samples has nothing to warp.
_DETAILS = (16, 5, 4)  # Across the data, in 1, 2 and 3 dimensions.
_SAMPLES_PER_DETAIL = 3
_STIFFNESSES = (0.4, 0.04)  # Noise variances, as shares of the data's sum of squares for each parameter.
_CLEAR_GAIN = 1.0  # In held-out log-likelihood. Looser warps must earn this much.
_ITERATIONS = 40
_MOST_IN_ATLAS = 60
_HOPELESS = 8.0  # A class that is this far behind in log-probability without warps is not registered.
_UNWARPED_SHARE = 1 / 3  # Of the final distance.
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class AtlasClassifier:
    """An image is near a class if its warp, and what the warp leaves unexplained, are usual for that class.

    `unwarped` compares the values as they are. It rules classes out, and has a say among the others. It
    decides alone, with no `atlases`, if the data are too short to warp, or a class is wholly blank.
    """

    unwarped: Discriminant
    atlases: tuple[Atlas, ...] = ()
    warped: Discriminant | None = None

    @serial_blas()
    def distances(self, images: Sequence[Image]) -> np.ndarray:
        """`(n, classes)`: negative log-probabilities, but for a constant in each row."""
        size = 1 + _VALUES_AT_ONCE // images[0].array.size
        return np.concatenate([self._distances(images[k : k + size]).T for k in range(0, len(images), size)])

    def _distances(self, images: Sequence[Image]) -> np.ndarray:
        values, warped = stacked(images, np.dtype(float)).reshape(len(images), -1), self.warped
        behind = np.array(
            [self.unwarped.distances([values], label) for label in range(self.unwarped.classes)]
        )
        behind -= behind.min(axis=0)
        if warped is None:
            return behind
        hopeful = behind < _HOPELESS
        rivals = hopeful & (hopeful.sum(axis=0) > 1)
        found = np.where(hopeful, _UNWARPED_SHARE * behind, np.inf)
        for label, parts in enumerate(_features(self.atlases, images, rivals)):
            if rivals[label].any():
                found[label, rivals[label]] += (1 - _UNWARPED_SHARE) * warped.distances(parts, label)
        return np.where(hopeful, found - found.min(axis=0), behind)


@serial_blas()
def fit_classifier(
    images: Sequence[Image], labels: np.ndarray, space: Any, scale: float | None, noise_variance: float | None
) -> AtlasClassifier:
    """`images` share a grid, and `labels` number the classes from 0. Open settings are cross-validated."""
    values, grid = stacked(images, np.dtype(float)), images[0].grid
    own = labels == np.arange(labels.max() + 1)[:, None]
    unwarped, held_out = fit_discriminant([[values.reshape(len(values), -1)]] * len(own), labels)
    # A blank example has nothing to align, so it takes no part in its class's atlas.
    varied = np.ptp(values.reshape(*values.shape[:2], -1), axis=2).any(axis=1)
    classes = [[images[k] for k in np.flatnonzero(mine & varied).tolist()] for mine in own]
    if min(grid.shape) < _SHORTEST or not all(classes):
        return AtlasClassifier(unwarped)
    variance = float(values.var(axis=(0, *range(2, values.ndim))).mean())

    details = min(_DETAILS[grid.ndim - 1], max(grid.shape) // _SAMPLES_PER_DETAIL)
    if scale is None and isinstance(space, str):
        scale = float(np.diff(grid.bounds).max()) / details
    per_parameter = variance * values[0].size / (grid.ndim * details**grid.ndim)
    # The runner-up always competes, so that every example has a say in the settings.
    runner_up = np.sort(held_out, axis=0)[:2].max(axis=0)
    rivals = own | (held_out <= np.maximum(held_out.min(axis=0) + _HOPELESS, runner_up))
    noises = [share * per_parameter for share in _STIFFNESSES] if noise_variance is None else [noise_variance]
    best, least_loss = AtlasClassifier(unwarped), np.inf
    for noise in noises:
        atlases = tuple(_atlas(members, space, scale, noise) for members in classes)
        warped = fit_discriminant(_features(atlases, images, rivals), labels, rivals)[0]
        if (loss := len(labels) * warped.log_loss) < least_loss - _CLEAR_GAIN:
            best, least_loss = AtlasClassifier(unwarped, atlases, warped), loss
    return best


def _atlas(members: list[Image], space: Any, scale: float | None, noise_variance: float) -> Atlas:
    """A single example is its own template."""
    return build_atlas(
        members * 2 if len(members) == 1 else members[:: -(-len(members) // _MOST_IN_ATLAS)],
        space,
        sparsity=0,
        align="none",
        scale=scale,
        noise_variance=noise_variance,
        move_points=False,
        iterations=_ITERATIONS,
    )


def _features(
    atlases: Sequence[Atlas], images: Sequence[Image], rivals: np.ndarray
) -> list[list[np.ndarray]]:
    """For each class, its `rivals` carried back to the template's frame, and the parameters that do it."""
    given, scale = [atlas.template for atlas in atlases], atlases[0].space.scale
    dtype = choose_precision(given)
    templates, sketches = Sketches(given, scale, dtype), Sketches(images, scale, dtype)

    def of_class(label: int) -> list[np.ndarray]:
        atlas, rows = atlases[label], np.flatnonzero(rivals[label])
        if len(rows) == 0:
            return []
        params = templates.register(
            np.full(len(rows), label), sketches, rows, atlas.space, atlas.noise_variance
        )
        origins = atlas.space.draft().flow(params, sketches.grid).moved
        aligned = resample(sketches.values[rows], sketches.grid, origins)
        return [aligned.reshape(len(rows), -1), params.reshape(len(rows), -1)]

    return parallel_map(of_class, range(len(atlases)))
