"""Flowing a fine grid through a coarser one: a warp has no detail much smaller than its kernel."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.separable import AxisMap
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.space import Flow, Gradients

_NODES = 6  # Interpolation is by the polynomial through this many nodes.
_LEAST_SAVING = 1.6
_SMALLEST_GRID = 4000
_ERROR_PER_DIFFERENCE = 0.03  # Of the sixth: six times the theory's, as sharp features hide between nodes.
_SHARE_OF_TOLERANCE = 0.6


def first_spacing(width: float, tolerance: float, steps: int) -> float:
    """What has sufficed for random geodesics. The more steps a warp needs, the finer its detail."""
    roughness = max(1, steps * min(1, 100 * tolerance) ** 0.25)
    return width * min(0.35, 0.85 * tolerance**0.25) / roughness**0.7


def is_fine(grid: Grid, width: float, tolerance: float) -> bool:
    """Whether a coarser grid would do for a gentle warp."""
    return grid.size >= _SMALLEST_GRID and _coarser(grid, first_spacing(width, tolerance, 1)) is not None


@lru_cache(maxsize=32)
def _coarser(grid: Grid, spacing: float) -> Grid | None:
    """A grid with the same ends and nodes at most `spacing` apart, if that saves enough."""
    wanted = [
        max(_NODES + 1, math.ceil((n - 1) * step / spacing) + 1)
        for n, step in zip(grid.shape, grid.spacing, strict=True)
    ]
    shape = [few if grid.axes is not None else min(few, n) for few, n in zip(wanted, grid.shape, strict=True)]
    return grid.resized(shape) if _LEAST_SAVING * math.prod(shape) <= grid.size else None


def flow_grid(flow: Callable[[Grid], Flow], grid: Grid, spacing: float, allowed: float | None) -> Flow:
    """`flow(grid)`, from nodes `spacing` apart, or closer if the error would pass `allowed`."""
    while (nodes := _coarser(grid, spacing)) is not None:
        sparse = flow(nodes)
        excess = 0.0 if allowed is None else _error(sparse.moved, nodes) / (_SHARE_OF_TOLERANCE * allowed)
        if not excess > 1:
            return _interpolated(sparse, nodes, grid)
        del sparse
        spacing /= 2 ** (math.ceil(math.log2(min(excess, 1e6)) + 1) / 4)
    return flow(grid)


def _error(moved: Array, nodes: Grid) -> float:
    xp, values = namespace(moved), moved.reshape(-1, *nodes.shape, nodes.ndim)
    axes = [axis for axis, length in enumerate(nodes.shape, start=1) if length > _NODES]
    return _ERROR_PER_DIFFERENCE * max(
        (float(abs(xp.diff(values, _NODES, axis)).max()) for axis in axes), default=0
    )


def _interpolated(sparse: Flow, nodes: Grid, grid: Grid) -> Flow:
    maps, rows = _maps(nodes, grid), len(sparse.moved)
    moved = sparse.moved.reshape(rows, *nodes.shape, grid.ndim)
    for axis, enlarge in reversed(maps):  # The last axis is the slowest to work along.
        moved = enlarge(moved, axis + 1)
    node_pullback = sparse.pullback

    def pullback(
        cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
    ) -> Gradients:
        forces = cotangent.reshape(rows, *grid.shape, grid.ndim)
        for axis, enlarge in maps:
            forces = enlarge.transposed(forces, axis + 1)
        return node_pullback(forces.reshape(rows, -1, grid.ndim), params=params, geometry=geometry)

    return Flow(moved.reshape(rows, -1, grid.ndim), pullback)


@lru_cache(maxsize=8)
def _maps(nodes: Grid, grid: Grid) -> list[tuple[int, AxisMap]]:
    axes = [
        axis for axis in range(grid.ndim) if nodes.shape[axis] < grid.shape[axis] or grid.axes is not None
    ]
    return [(axis, _lagrange(nodes.shape[axis], grid.coordinates(axis))) for axis in axes]


def _lagrange(length: int, coordinates: np.ndarray) -> AxisMap:
    """From `length` even nodes that span `coordinates`, to those."""
    positions = (coordinates - coordinates[0]) * (length - 1) / (np.ptp(coordinates) or 1.0)
    first = np.clip(positions.astype(int) - (_NODES // 2 - 1), 0, length - _NODES)
    weights = np.ones((len(positions), _NODES))
    for node in range(_NODES):
        for other in set(range(_NODES)) - {node}:
            weights[:, node] *= (positions - first - other) / (node - other)
    return AxisMap(first[:, None] + np.arange(_NODES), weights, length)
