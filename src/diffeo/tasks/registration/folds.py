"""Keeping a warp free of folds on the images' grids too.

A flow never folds, but a field that shears sharply within a sample can seem to once it is exported. Such
spots are rare, so they are found by looking, and the velocity is smoothed there alone.
"""

from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.kernels.strain import least_volumes
from diffeo.spaces.space import Space

# Shares of a sample's volume: a spot with less is smoothed, and one with less is watched meanwhile.
_CRUSHED, _WATCHED = 0.03, 0.25
_SAMPLES_A_DETAIL = 6.0  # Finer samples show no more.
_LOCAL_ROUNDS = 12  # After so many, the whole warp is weakened as well, which must end the folds.
_WEAKENING = 0.9


def unfolded(space: Space, params: Array, moving: Grid, fixed: Grid) -> Array:
    """One row of `params`, changed until all finite differences on both posed grids keep their orientation."""
    views: list[_View] = []
    if space.ndim == 1 or min(*moving.shape, *fixed.shape) < 2:
        return params
    for grid, inverse in ((moving, False), (fixed, True)):
        views.append(_View(space, params, grid, inverse))
        rounds = 0
        while len(paths := np.concatenate([view.crushed_paths() for view in views])):
            params = _smoothed(space, params, paths) * (_WEAKENING if rounds > _LOCAL_ROUNDS else 1)
            rounds += 1
            for view in views:
                view.look_again(params)
    return params


class _View:
    """The flow of one grid, and the samples at which it comes near to folding."""

    def __init__(self, space: Space, params: Array, grid: Grid, inverse: bool) -> None:
        coarsening = np.maximum(space.scale / _SAMPLES_A_DETAIL / grid.spacing, 1)
        self._grid = grid = grid.resized(
            np.ceil((np.array(grid.shape) - 1) / coarsening + 1).astype(int).tolist()
        )
        self._space, self._inverse, self._xp = space, inverse, namespace(params)
        self._moved = space.flow(params, grid, inverse=inverse).moved
        volumes = self._measured(self._xp.arange(grid.size))
        self._watched = np.flatnonzero(volumes < _WATCHED)
        self._volumes = volumes[self._watched]
        steps = np.cumprod([1, *grid.shape[:0:-1]])
        self._needed = np.unique((self._watched[:, None] + [0, *steps, *-steps]).clip(0, grid.size - 1))

    def crushed_paths(self) -> np.ndarray:
        """The start, middle and end of each crushed sample's way."""
        crushed = self._watched[self._volumes < _CRUSHED]
        starts, ends = self._positions(crushed), to_host(self._moved[0, self._xp.asarray(crushed)])
        return np.concatenate([starts, (starts + ends) / 2, ends])

    def look_again(self, params: Array) -> None:
        if len(self._watched):
            points = kernel_ready(self._positions(self._needed)[None], params.dtype, self._xp)
            self._moved[:, self._xp.asarray(self._needed)] = self._space.flow(
                params, points, inverse=self._inverse
            ).moved
            self._volumes = self._measured(self._xp.asarray(self._watched))

    def _positions(self, samples: np.ndarray) -> np.ndarray:
        return self._grid.to_world(np.column_stack(np.unravel_index(samples, self._grid.shape)))

    def _measured(self, samples: Array) -> np.ndarray:
        dtype, grid = self._moved.dtype, self._grid
        volumes, gain = self._xp.empty(len(samples), dtype), dtype.type(1 / np.linalg.det(grid.affine))
        least_volumes(1, len(samples), volumes, self._moved, samples, grid.shape, gain)
        return to_host(volumes)


def _smoothed(space: Space, params: Array, spots: np.ndarray) -> Array:
    """With the velocity around `spots` drawn toward the mean of its surroundings."""
    xp, ndim = namespace(params), space.ndim
    cross = space.scale * np.vstack([np.zeros(ndim), np.eye(ndim), -np.eye(ndim)])
    near = (spots + 0.5 * cross[:, None]).reshape(-1, ndim)
    around = kernel_ready((near + cross[:, None]).reshape(1, -1, ndim), params.dtype, xp)
    velocities = space.field(params, around).reshape(len(cross), -1, ndim)
    points = around[:, : len(near)]
    ones: Any = xp.ones_like(points)
    excess = (velocities[0] - velocities.mean(axis=0)) / xp.maximum(
        space.field(xp.ones_like(params), points), 1
    )
    return params - space.field_adjoint(excess, points) / xp.maximum(space.field_adjoint(ones, points), 1)
