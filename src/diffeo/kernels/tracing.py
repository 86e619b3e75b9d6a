"""Flows that follow each point from cell to cell, and their reverse-mode derivatives.

The work for a point is its number of crossings. The gradient needs no record of them: it traces the reversed
field from the end. Time is cut into `steps[row]` slices, in each of which the field stretches so little that
the way back is well conditioned. `trail` is `(rows, slices, n, ndim)` and keeps the positions at their ends,
unless it has no slices.
"""

from typing import Any

from diffeo.kernels.affine_segments import carry_adjoint, motion_in, stride
from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lane_access import read_point, write_point
from diffeo.kernels.lane_choices import anywhere, clip, where
from diffeo.kernels.lanes import in_lanes
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.simplices import (
    CLOSED,
    COUNTS,
    MARGIN,
    PER_SIDE,
    REACH,
    SIDES,
    gather,
    locate,
    scatter,
    setting,
    times,
    to_cells,
    to_world,
)
from diffeo.kernels.vectors import Vector, like, scale, subtract

_STRIDES = 2  # In a cell, before looking again. The first gets near the face, and the second past it.


@portable
def _pace(example: Any, frame: Array, time: Any, slices: int) -> Vector:
    """What turns a velocity into cell units, and makes a slice last one unit of time."""
    return scale(like(example, time / like(time, slices)), setting(example, frame, PER_SIDE))


@portable
def _shifted(u: Any, shift: Any, count: Any, closed: bool) -> Any:
    return where(closed, clip(u + shift, min(u, like(u, 0)), max(u, count)), u + shift)


@portable
def _segment(
    u: Vector, left: Any, values: Array, pace: Vector, slices: int, frame: Array, kinds: tuple[int, ...]
) -> tuple[Any, ...]:
    """The way through one cell: the new position, the time it took, the simplex and the motion."""
    ndim, zero, counts, closed = len(kinds), like(left, 0), setting(left, frame, COUNTS), frame[CLOSED] > 0
    margin, reach = like(left, frame[MARGIN]), like(left, frame[min(REACH + slices - 1, len(frame) - 1)])
    numbers, weights, slopes = simplex = locate(u, counts, kinds)
    motion = motion_in(weights, slopes, gather(values, numbers, kinds), pace, left, reach, ndim)
    beyond = max(max(-u[0], u[0] - counts[0]), max(-u[1], u[1] - counts[1]))
    outside = not closed and anywhere(max(beyond, max(-u[2], u[2] - counts[2]) if ndim > 2 else zero) > zero)
    shift, elapsed, strides = (zero, zero, zero), zero, 0
    while strides < _STRIDES and anywhere(elapsed < motion[2]):
        shift, elapsed = stride((u, weights, slopes), motion, (shift, elapsed), counts, margin, outside, ndim)
        strides += 1
    x, y = _shifted(u[0], shift[0], counts[0], closed), _shifted(u[1], shift[1], counts[1], closed)
    return (x, y, _shifted(u[2], shift[2], counts[2], closed)), elapsed, simplex, motion


@in_lanes
@Kernel
def trace(
    row: int,
    item: Any,
    values: Array,
    points: Array,
    moved: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    x = read_point(points, min(row, len(points) - 1), item, kinds)
    start = u = to_cells(x, frame)
    pace = _pace(u[0], frame, time, steps[row])
    for part in range(steps[row]):
        left = like(u[0], 1)
        while anywhere(left > like(left, 0)):
            u, elapsed, _, _ = _segment(u, left, values[row], pace, steps[row], frame, kinds)
            left = left - elapsed
        if trail.shape[1] > 0:
            write_point(trail[row], part, item, kinds, u)
    write_point(moved, row, item, kinds, to_world(subtract(u, start), x, frame))


@in_lanes
@SumKernel
def trace_back(
    row: int,
    item: Any,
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
    """Sums the gradient for `values`, unless `sums` is empty."""
    seed = read_point(cotangent, row, item, kinds)
    adjoint, pace = times(seed, setting(seed[0], frame, SIDES)), _pace(seed[0], frame, -time, steps[row])
    for part in range(steps[row] - 1, -1, -1):
        u, left = read_point(trail[row], part, item, kinds), like(seed[0], 1)
        while anywhere(left > like(left, 0)):
            u, elapsed, (numbers, weights, slopes), motion = _segment(
                u, left, values[row], pace, steps[row], frame, kinds
            )
            adjoint, forces = carry_adjoint(weights, slopes, motion, adjoint, pace, elapsed, len(kinds))
            left = left - elapsed
            if len(sums) > 0:
                scatter(sums, numbers, forces, kinds)
    write_point(d_points, row, item, kinds, times(adjoint, setting(seed[0], frame, PER_SIDE)))
