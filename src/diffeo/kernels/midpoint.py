"""Fixed midpoint steps straight from the vertex velocities, and their exact derivative.

The arguments are those of `tracing`. `trail` keeps where each half step read the field, one axis after another.
"""

from typing import Any

import numpy as np

from diffeo.kernels.columns import LANES, Four, get_four, get_vector, new_lanes, padded, put_vector
from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.simplex_lanes import (
    FIRST_FREE,
    POSITION,
    SLOPES,
    WEIGHTS,
    get_matrix,
    locate_lanes,
    scatter,
    store,
)
from diffeo.kernels.simplices import (
    COUNTS,
    PER_SIDE,
    SIDES,
    blend,
    combine,
    edges_of,
    gather,
    locate,
    multiply,
    offsets_of,
    times,
    to_cells,
    to_world,
)
from diffeo.kernels.vectors import Vector, add, like, load, load_point, scale, store_point

_BASE, _FOUND, _FORCE, _COLUMNS = (FIRST_FREE + column for column in (0, 3, 6, 9))


@portable
def _pace(frame: Array, time: Any, steps: int, stage: int) -> Vector:
    """What turns a velocity into a shift in cells: even stages go half a step, and odd ones a whole one."""
    return scale(time * like(time, 1 + stage % 2) / like(time, 2 * steps), load(frame, PER_SIDE, 3))


@portable
def _keep(trail: Array, item: int, u: Vector, ndim: int) -> None:
    trail[0, item], trail[1, item] = u[0], u[1]
    if ndim > 2:
        trail[2, item] = u[2]


@portable
def _recall(trail: Array, item: int, ndim: int) -> Vector:
    return trail[0, item], trail[1, item], trail[ndim - 1, item]


@portable
def _push(sums: Array, values: Array, offsets: Four, weights: Four, force: Vector, ndim: int) -> Vector:
    """Add `force` to the vertices, and return the derivative for each weight but the first."""
    rises = multiply(edges_of(gather(values, offsets, ndim)), force, ndim)
    if len(sums) > 0:
        shares = (
            scale(weights[0], force),
            scale(weights[1], force),
            scale(weights[2], force),
            scale(weights[3], force),
        )
        scatter(sums, offsets, shares, ndim)
    return rises


@portable
def _undo_stage(base: Vector, own: Vector, stage: int) -> tuple[Vector, Vector]:
    """The adjoint of the step's start so far, and that of the result of the stage before."""
    base = add(base, own)
    return base, own if stage % 2 else base


@Kernel
def step(
    row: int,
    item: int,
    values: Array,
    points: Array,
    moved: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    ndim, x = len(kinds), load_point(points, row, item, len(kinds))
    base = u = to_cells(x, frame)
    for stage in range(2 * steps[row]):
        if trail.shape[1] > 0:
            _keep(trail[row, stage], item, u, ndim)
        numbers, weights, _ = locate(kinds[0], u, load(frame, COUNTS, 3), ndim)
        velocity = blend(weights, gather(values[row], offsets_of(numbers, ndim), ndim), ndim)
        u = add(base, times(_pace(frame, time, steps[row], stage), velocity))
        base = u if stage % 2 else base
    store_point(moved, row, item, to_world(u, x, frame), ndim)


@SumKernel
def step_back(
    row: int,
    item: int,
    sums: Array,
    values: Array,
    cotangent: Array,
    d_points: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    ndim = len(kinds)
    base = adjoint = times(load_point(cotangent, row, item, ndim), load(frame, SIDES, 3))
    for stage in range(2 * steps[row] - 1, -1, -1):
        u = _recall(trail[row, stage], item, ndim)
        numbers, weights, slopes = locate(kinds[0], u, load(frame, COUNTS, 3), ndim)
        force = times(_pace(frame, time, steps[row], stage), adjoint)
        rises = _push(sums, values[row], offsets_of(numbers, ndim), weights, force, ndim)
        base, adjoint = _undo_stage(base, combine(rises, slopes, ndim), stage)
    store_point(d_points, row, item, times(base, load(frame, PER_SIDE, 3)), ndim)


@step.cpu_loop
def _step_lanes(
    row: int,
    start: int,
    stop: int,
    values: Array,
    points: Array,
    moved: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    ndim, field, counts = len(kinds), values[row], load(frame, COUNTS, 3)
    lanes, offsets = new_lanes(values, _COLUMNS)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        given, found = points[min(row, len(points) - 1), first:].reshape(-1), moved[row, first:].reshape(-1)
        for k in range(count):
            u = to_cells(load(given, k * ndim, ndim), frame)
            put_vector(lanes, POSITION, k, u, ndim)
            put_vector(lanes, _BASE, k, u, ndim)
        for stage in range(2 * steps[row]):
            if trail.shape[1] > 0:
                kept = trail[row, stage]
                for k in range(count):
                    _keep(kept, np.uint32(first) + k, get_vector(lanes, POSITION, k), ndim)
            locate_lanes(lanes, offsets, count, counts, kinds)
            for k in range(count):
                velocity = blend(
                    get_four(lanes, WEIGHTS, k), gather(field, get_four(offsets, 0, k), ndim), ndim
                )
                put_vector(lanes, _FOUND, k, velocity, ndim)
            pace = _pace(frame, time, steps[row], stage)
            for k in range(padded(count)):
                base = get_vector(lanes, _BASE, k)
                u = add(base, times(pace, get_vector(lanes, _FOUND, k)))
                put_vector(lanes, POSITION, k, u, ndim)
                put_vector(lanes, _BASE, k, u if stage % 2 else base, ndim)
        for k in range(count):
            x = to_world(get_vector(lanes, POSITION, k), load(given, k * ndim, ndim), frame)
            store(found, k * ndim, x, ndim)


@step_back.cpu_loop
def _step_lanes_back(
    row: int,
    start: int,
    stop: int,
    sums: Array,
    values: Array,
    cotangent: Array,
    d_points: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    ndim, field, counts = len(kinds), values[row], load(frame, COUNTS, 3)
    sides, per_side = load(frame, SIDES, 3), load(frame, PER_SIDE, 3)
    lanes, offsets = new_lanes(values, _COLUMNS)
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        given, found = cotangent[row, first:].reshape(-1), d_points[row, first:].reshape(-1)
        for k in range(count):
            adjoint = times(load(given, k * ndim, ndim), sides)
            put_vector(lanes, _BASE, k, adjoint, ndim)
            put_vector(lanes, _FORCE, k, adjoint, ndim)
        for stage in range(2 * steps[row] - 1, -1, -1):
            kept, pace = trail[row, stage], _pace(frame, time, steps[row], stage)
            for k in range(count):
                put_vector(lanes, POSITION, k, _recall(kept, np.uint32(first) + k, ndim), ndim)
                put_vector(lanes, _FORCE, k, times(pace, get_vector(lanes, _FORCE, k)), ndim)
            locate_lanes(lanes, offsets, count, counts, kinds)
            for k in range(count):
                weights, force = get_four(lanes, WEIGHTS, k), get_vector(lanes, _FORCE, k)
                put_vector(
                    lanes, _FOUND, k, _push(sums, field, get_four(offsets, 0, k), weights, force, ndim), ndim
                )
            for k in range(padded(count)):
                own = combine(get_vector(lanes, _FOUND, k), get_matrix(lanes, SLOPES, k), ndim)
                base, adjoint = _undo_stage(get_vector(lanes, _BASE, k), own, stage)
                put_vector(lanes, _BASE, k, base, ndim)
                put_vector(lanes, _FORCE, k, adjoint, ndim)
        for k in range(count):
            store(found, k * ndim, times(get_vector(lanes, _BASE, k), per_side), ndim)
