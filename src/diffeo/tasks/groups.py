"""Whether groups of an atlas's subjects differ in shape, and where."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.io.reading import listed
from diffeo.kernels.threads import serial_blas
from diffeo.tasks.atlas import Atlas
from diffeo.tasks.group_labels import grouped
from diffeo.tasks.group_statistics import (
    LARGEST_RATIO,
    local_ratios,
    moments,
    overall_excesses,
    overall_ratio,
)

_MOST_MAP_POINTS = 4096
# Rounding must not make a relabelling of the same split look weaker.
_TIE, _LOCAL_TIE = 1e-7, 1 - 1e-3
_NO_SPREAD = 1e-10  # As a share of the variance of all subjects.


@dataclass(frozen=True, eq=False)
class GroupComparison(Storable, kind="group-comparison"):
    """The outcome of a permutation test.

    Attributes:
        statistic: The variance between groups, over what their own variances explain, in the space's metric.
            For groups of one size it is Goodall's F.
        groups: The labels, as text, in the order of `means`.
        means: `(groups, *space.shape)`: each group's mean parameters, for `atlas.decode`.
        points: `(m, ndim)`: where the map is, in the template's frame. A shape's own points.
        grid: For images, the grid of those points.
        local_statistic: `(m,)`: the same ratio for the velocity at each point.
        local_p_values: `(m,)`, corrected for looking at every point.
        ignored: How many subjects were left out, because their labels are missing.
    """

    statistic: float
    p_value: float
    permutations: int
    groups: tuple[str, ...]
    means: np.ndarray
    points: np.ndarray
    grid: Grid | None
    local_statistic: np.ndarray
    local_p_values: np.ndarray
    ignored: int = 0

    @property
    def map(self) -> Image | np.ndarray:
        """`local_statistic` as an image, or for a shape as a value for each point."""
        return (
            self.local_statistic
            if self.grid is None
            else Image(self.local_statistic.reshape(self.grid.shape), self.grid)
        )


@serial_blas()
def compare_groups(
    atlas: Atlas,
    labels: Sequence[Any] | Mapping[str, Any],
    permutations: int = 4999,
    rng: int | np.random.Generator = 0,
) -> GroupComparison:
    """Test whether groups differ in their warps, by shuffling `labels`, of which each subject has one.

    They are in the order of `atlas.names`, or a dictionary by those names. Sizes and spreads may differ.
    Poses take no part, so an atlas aligned by similarity compares shapes with size removed.
    """
    if not isinstance(atlas, Atlas):
        raise InputError(f"atlas is a {type(atlas).__name__}. Pass what diffeo.build_atlas returns.")
    checks.count(permutations, "permutations")
    if isinstance(labels, Mapping):
        if absent := [name for name in atlas.names if name not in labels]:
            raise InputError(f"labels is missing {listed(absent)}. Give None to leave a subject out.")
        labels = [labels[name] for name in atlas.names]
    names, is_labelled, numbers = grouped(labels, len(atlas.params))
    scores, params = atlas.modes.scores[is_labelled], atlas.params[is_labelled]
    scores = scores - scores.mean(axis=0)
    _check_spreads(scores, names, numbers)
    grid = _map_grid(atlas.template.grid) if isinstance(atlas.template, Image) else None
    points = np.asarray(atlas.template, float) if grid is None else grid.points()
    fields = atlas.space.velocity(atlas.modes.directions, points).swapaxes(1, 2)

    shuffles = np.tile(numbers, (permutations + 1, 1))
    checks.generator(rng).permuted(shuffles[1:], axis=1, out=shuffles[1:])
    excesses = overall_excesses(scores, shuffles)
    local, largest = local_ratios(scores, fields, numbers, shuffles[1:])
    weaker = np.sort(largest).searchsorted(_LOCAL_TIE * local.clip(max=LARGEST_RATIO))
    order = np.argsort(names)
    return GroupComparison(
        statistic=overall_ratio(scores, numbers),
        p_value=float((excesses >= excesses[0] - _TIE).mean()),
        permutations=permutations,
        groups=tuple(sorted(names)),
        means=np.stack([params[numbers == number].mean(axis=0) for number in order]),
        points=points,
        grid=grid,
        local_statistic=local,
        local_p_values=(permutations + 1 - weaker) / (permutations + 1),
        ignored=int((~is_labelled).sum()),
    )


def _check_spreads(scores: np.ndarray, names: list[str], numbers: np.ndarray) -> None:
    if scores.shape[1] == 0:
        raise InputError("All the atlas's subjects have the same warp, so there is nothing to compare.")
    variances = moments(scores, numbers)[1].sum(axis=1)
    if variances.min() <= _NO_SPREAD * scores.var(axis=0).sum():
        raise InputError(
            f"All subjects in the group {names[variances.argmin()]!r} have the same warp, so its spread is "
            "unknown. Check that they are not copies of one subject."
        )


def _map_grid(grid: Grid) -> Grid:
    factor = (grid.size / _MOST_MAP_POINTS) ** (1 / grid.ndim)
    return grid if factor <= 1 else grid.resized([min(n, max(2, int(n / factor))) for n in grid.shape])
