"""Whether groups of an atlas's subjects differ in shape, and where."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.threads import serial_blas
from diffeo.tasks.atlas import Atlas

_MOST_MAP_POINTS = 4096
_CHUNK_VALUES = 2**21
_TIE = 1 - 1e-9  # Rounding must not make a relabelling of the same split look weaker.


@dataclass(frozen=True, eq=False)
class GroupComparison(Storable, kind="group-comparison"):
    """The outcome of a permutation test.

    Attributes:
        statistic: The variance between groups over that within, in the space's metric (Goodall's F).
        groups: The labels, as text, in the order of `means`.
        means: `(groups, *space.shape)`: each group's mean parameters, for `atlas.decode`.
        points: `(m, ndim)`: where the map is, in the template's frame. A shape's own points.
        grid: For images, the grid of those points.
        local_statistic: `(m,)`: the same ratio for the velocity at each point.
        local_p_values: `(m,)`, corrected for looking at every point.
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

    They are in the order of `atlas.names`, or a dictionary by those names.
    Poses take no part, so an atlas aligned by similarity compares shapes with size removed.
    """
    if not isinstance(atlas, Atlas):
        raise InputError(f"atlas is a {type(atlas).__name__}. Pass what diffeo.build_atlas returns.")
    checks.count(permutations, "permutations")
    if isinstance(labels, Mapping):
        labels = [labels.get(name) for name in atlas.names]
    groups, membership = _membership(labels, len(atlas.params))
    modes = atlas.modes
    if len(modes.variances) == 0:
        raise InputError("All the atlas's subjects have the same warp, so there is nothing to compare.")
    grid = _map_grid(atlas.template.grid) if isinstance(atlas.template, Image) else None
    points = np.asarray(atlas.template, float) if grid is None else grid.points()
    fields = atlas.space.velocity(modes.directions, points).swapaxes(1, 2).reshape(len(modes.variances), -1)

    def at_points(scores: np.ndarray) -> np.ndarray:
        """From `(terms, rows, modes)` to `(rows, points)`: the squared speed, summed over the terms."""
        velocities = (scores @ fields).reshape(*scores.shape[:2], *points.shape[::-1])
        return np.einsum("trdp,trdp->rp", velocities, velocities)

    total, local_total = (modes.scores**2).sum(), at_points(modes.scores[None]).sum(axis=0)
    # Far from every control point the velocities are rounding noise.
    local_total += 1e-6 * local_total.max()
    # Orthonormal differences between the groups. The scores are centred, so the overall mean is left out.
    contrasts = np.linalg.qr(np.vstack([np.ones(len(atlas.params)), membership[1:]]).T)[0].T[1:]

    def explained(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shares of variance between groups, overall and at each point, for each order of the labels."""
        between = contrasts[:, orders] @ modes.scores
        return (between**2).sum(axis=(0, 2)) / total, at_points(between) / local_total

    (observed,), (local,) = explained(np.arange(len(atlas.params))[None])
    as_large, local_as_large = 1, np.ones(len(points))
    chunk = max(1, _CHUNK_VALUES // (len(groups) * max(points.size, len(atlas.params))))
    for orders in _shuffles(len(atlas.params), permutations, chunk, checks.generator(rng)):
        shuffled, local_shuffled = explained(orders)
        as_large += (shuffled >= _TIE * observed).sum()
        local_as_large += len(orders) - np.sort(local_shuffled.max(axis=1)).searchsorted(_TIE * local)

    freedom = (len(atlas.params) - len(groups)) / (len(groups) - 1)
    return GroupComparison(
        statistic=float(freedom * observed / max(1 - observed, 1e-15)),
        p_value=float(as_large / (permutations + 1)),
        permutations=permutations,
        groups=groups,
        means=np.stack([atlas.params[members].mean(axis=0) for members in membership]),
        points=points,
        grid=grid,
        local_statistic=freedom * local / (1 - local),
        local_p_values=local_as_large / (permutations + 1),
    )


def _membership(labels: Sequence[Any], n: int) -> tuple[tuple[str, ...], np.ndarray]:
    given = np.asarray(labels, dtype=object)
    if given.shape != (n,):
        raise InputError(f"labels has shape {given.shape}. Give one label for each of the {n} subjects.")
    if unknown := [k for k, label in enumerate(given) if label is None or label != label or label == ""]:
        raise InputError(f"labels is missing for subjects {unknown}. Give each a group.")
    groups, numbers = np.unique(given.astype(str), return_inverse=True)
    if not 2 <= len(groups) < n:
        raise InputError(f"labels has {len(groups)} distinct values. There must be 2 to {n - 1} groups.")
    return tuple(groups.tolist()), numbers == np.arange(len(groups))[:, None]


def _map_grid(grid: Grid) -> Grid:
    factor = (grid.size / _MOST_MAP_POINTS) ** (1 / grid.ndim)
    return grid if factor <= 1 else grid.resized([min(n, max(2, int(n / factor))) for n in grid.shape])


def _shuffles(n: int, count: int, chunk: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    for done in range(0, count, chunk):
        yield rng.permuted(np.tile(np.arange(n), (min(chunk, count - done), 1)), axis=1)
