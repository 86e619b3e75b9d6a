"""Keeping a warp free of folds on the images' grids too.

A flow never folds, but a field that shears sharply within a sample can seem to once it is exported. Such
spots are rare, so they are found by looking, and the velocity is smoothed there alone.
"""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TypeAlias

import numpy as np

from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.kernels.losses.strain import least_volumes
from diffeo.spaces.space import Flow, Space

# Shares of a sample's volume. A spot with less than the first is smoothed, which leaves room for the error of
# the quick flows that find it. One with less than the second is watched meanwhile.
_CRUSHED, _WATCHED = 0.08, 0.25
_SAMPLES_A_DETAIL = 6.0  # Finer samples show no more.
_SLIGHT = 0.25  # Of the scale: a change of velocity too small to fold what is not watched.
_ROUNDS = 8
_WEAKENING = 0.9

# `Space.flow` with its steps chosen: from parameters, points and `inverse=`.
_Flows: TypeAlias = Callable[..., Flow]


def unfolded(space: Space, params: Array, moving: Grid, fixed: Grid) -> Array:
    """One row of `params`, changed until no finite differences on either posed grid show a fold."""
    if space.ndim == 1 or min(*moving.shape, *fixed.shape) < 2:
        return params
    draft = space.draft()
    quick = partial(draft.flow, steps=draft.steps(params) + 1)
    grids = _sampled(moving, space.scale), _sampled(fixed, space.scale)

    def scanned(params: Array) -> list["_View"]:
        return [
            _View(quick, params, grid, inverse) for grid, inverse in zip(grids, (False, True), strict=True)
        ]

    views, seen, touched = scanned(params), params, np.zeros((0, space.ndim))
    for done in range(_ROUNDS):
        if len(spots := _spots(views, _CRUSHED)) == 0:
            break
        touched = np.concatenate([touched, spots])
        for _ in range(1 + done):  # A look costs more than smoothing, so stubborn spots get ever more.
            params = _smoothed(draft, params, spots)
        for view in views:
            view.look_again(quick, params)
    for done in count():
        # Much smoothing may have moved the trouble to samples that nobody watches.
        if len(touched) and _top_speed(space, params - seen, touched) > _SLIGHT * space.scale:
            views, seen = scanned(params), params
        for view in views:
            view.look_again(space.flow, params)  # The exact flow has the last word.
        if len(spots := _spots(views, 0.0)) == 0:
            break
        # Where smoothing is not enough, a weaker warp must be in the end.
        params = _smoothed(draft, params, spots) * (1 if done < _ROUNDS else _WEAKENING)
        touched = np.concatenate([touched, spots])
    return params


def _top_speed(space: Space, params: Array, points: np.ndarray) -> float:
    return float(abs(space.field(params, kernel_ready(points[None], params.dtype, namespace(params)))).max())


def _spots(views: list["_View"], least: float) -> np.ndarray:
    return np.concatenate([view.paths_under(least) for view in views])


def _sampled(grid: Grid, scale: float) -> Grid:
    coarsening = np.maximum(scale / _SAMPLES_A_DETAIL / grid.spacing, 1)
    return grid.resized((np.ceil(np.subtract(grid.shape, 1) / coarsening).astype(int) + 1).tolist())


class _View:
    """The flow of one grid, and the samples at which it comes near to folding."""

    def __init__(self, flow: _Flows, params: Array, grid: Grid, inverse: bool) -> None:
        self._grid, self._inverse, self._xp = grid, inverse, namespace(params)
        self._moved = flow(params, grid, inverse=inverse).moved
        volumes = self._measured(self._xp.arange(grid.size))
        self._watched = np.flatnonzero(volumes < _WATCHED)
        self._volumes = volumes[self._watched]
        strides = np.cumprod([1, *grid.shape[:0:-1]])
        needed = np.zeros(grid.size, bool)
        needed[(self._watched[:, None] + [0, *strides, *-strides]).clip(0, grid.size - 1)] = True
        self._needed = self._xp.asarray(np.flatnonzero(needed))
        self._starts = kernel_ready(self._positions(np.flatnonzero(needed))[None], params.dtype, self._xp)

    def paths_under(self, least: float) -> np.ndarray:
        """The start, middle and end of the way of each sample that keeps less than `least` of its volume."""
        crushed = self._watched[self._volumes <= least]
        starts, ends = self._positions(crushed), to_host(self._moved[0, self._xp.asarray(crushed)])
        return np.concatenate([starts, (starts + ends) / 2, ends])

    def look_again(self, flow: _Flows, params: Array) -> None:
        if len(self._watched):
            self._moved[:, self._needed] = flow(params, self._starts, inverse=self._inverse).moved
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
    # Dividing by the weights on both sides keeps overlapping spots and kernels from overshooting.
    reach = xp.maximum(space.field(xp.ones_like(params), points), 1)
    crowding = xp.maximum(space.field_adjoint(xp.ones_like(points), points), 1)
    return params - space.field_adjoint((velocities[0] - velocities.mean(axis=0)) / reach, points) / crowding
