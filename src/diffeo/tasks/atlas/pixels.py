"""Pictures and bare arrays, whose grids count samples and say nothing about where they lie."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo.data.grid import Grid


def counts_samples(grid: Grid | None) -> bool:
    return grid is not None and (_is_bare(grid) or (grid.ndim == 2 and grid == Grid.picture(grid.shape)))


def has_colours(grid: Grid | None, channels: int) -> bool:
    """Whether the channels are a picture's grey, RGB or RGBA, which can be turned into each other."""
    return grid is not None and grid.frame == "picture" and channels <= 4


def in_world_of(grid: Grid, other: Grid | None) -> Grid:
    """Where samples that lie on `grid` go when they are used with those on `other`.

    A picture's world is (column, row) and a bare array's is (row, column), so one would be the other's
    mirror image. Beside a medical file of its shape, a bare array takes that file's grid.
    """
    grid = grid.seen_from(other)
    if other is None or other.ndim != grid.ndim or grid.frame == other.frame or not counts_samples(grid):
        return grid
    if other.frame == "picture":
        return Grid.picture(grid.shape)
    if other.frame == "lps":
        return other if other.shape == grid.shape and _is_bare(grid) else grid
    return Grid(grid.shape) if (np.diag(other.affine) > 0).all() else grid


def median_grid(grids: Sequence[Grid]) -> Grid:
    """A grid like these, of their median size."""
    return grids[0].replace(shape=np.median([grid.shape for grid in grids], axis=0).astype(int).tolist())


def distinct_grids(grids: Sequence[Grid | None]) -> tuple[tuple[Grid | None, ...], np.ndarray]:
    """Each grid once, and each one's number. Equal grids may differ in a slice's height or a dpi."""
    found: dict[Any, tuple[int, Grid | None]] = {}
    numbers = []
    for grid in grids:
        facts = [(key, np.asarray(fact).tobytes()) for key, fact in (grid.header if grid else {}).items()]
        numbers.append(found.setdefault((grid, *facts), (len(found), grid))[0])
    return tuple(grid for _, grid in found.values()), np.array(numbers)


def _is_bare(grid: Grid) -> bool:
    return grid.frame == "plain" and grid == Grid(grid.shape)
