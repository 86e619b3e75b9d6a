"""Flows that follow each point from cell to cell, and their reverse-mode derivatives.

The work for a point is its number of crossings. The gradient needs no record of them: it traces the reversed
field from the end. Time is cut into `steps[row]` slices, in each of which the field stretches so little that
the way back is well conditioned. `trail` is `(rows, slices, n, ndim)` and keeps the positions at their ends,
unless it has no slices. `dilations` is `(rows, n)`, or empty, and gets the integral of the divergence along
each path, which is the logarithm of the Jacobian's determinant.

Points need different numbers of segments. So the CPU keeps a block of them in a table, and after each round
packs those still on their way into full lanes. Row 0 of the table stands still, for the lanes that are spare.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.cpab.affine_segments import carry_adjoint, divergence, motion_in, stride
from diffeo.kernels.cpab.simplices import (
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
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point, write_point
from diffeo.kernels.lanes.choices import anywhere, clip, where
from diffeo.kernels.lanes.tables import FOUR, TWO, add_to_row, read_row, write_row
from diffeo.kernels.lanes.values import LANES, read, span, write
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.vectors import Vector, like, scale, subtract

_STRIDES = 2  # In a cell, before looking again. The first gets near the face, and the second past it.
_BLOCK = 1024
_SHORTEST = 1e-5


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
    # Frozen step counts skip the limit on steps, so a wild trial field gives up here rather than run on.
    elapsed = where(min(motion[2] - like(left, _SHORTEST) * left, elapsed) > zero, elapsed, left)
    x, y = _shifted(u[0], shift[0], counts[0], closed), _shifted(u[1], shift[1], counts[1], closed)
    return (x, y, _shifted(u[2], shift[2], counts[2], closed)), elapsed, simplex, motion


@portable
def _segment_back(
    u: Vector,
    left: Any,
    adjoint: Vector,
    sums: Array,
    values: Array,
    pace: Vector,
    slices: int,
    frame: Array,
    kinds: tuple[int, ...],
) -> tuple[Vector, Any, Vector]:
    u, elapsed, (numbers, weights, slopes), motion = _segment(u, left, values, pace, slices, frame, kinds)
    adjoint, forces = carry_adjoint(
        weights, slopes, motion, adjoint, pace, elapsed, len(sums) > 0, len(kinds)
    )
    if len(sums) > 0:
        scatter(sums, numbers, forces, kinds)
    return u, left - elapsed, adjoint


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
    dilations: Array,
) -> None:
    x = read_point(points, min(row, len(points) - 1), item, kinds)
    start = u = to_cells(x, frame)
    pace, dilation = _pace(u[0], frame, time, steps[row]), like(u[0], 0)
    for part in range(steps[row]):
        left = like(u[0], 1)
        while left > 0:
            u, elapsed, _, motion = _segment(u, left, values[row], pace, steps[row], frame, kinds)
            left, dilation = left - elapsed, dilation + elapsed * divergence(motion, len(kinds))
        if trail.shape[1] > 0:
            write_point(trail[row], part, item, kinds, u)
    write_point(moved, row, item, kinds, to_world(subtract(u, start), x, frame))
    if len(dilations) > 0:
        dilations[row, item] = dilation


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
        while left > 0:
            u, left, adjoint = _segment_back(
                u, left, adjoint, sums, values[row], pace, steps[row], frame, kinds
            )
    write_point(d_points, row, item, kinds, times(adjoint, setting(seed[0], frame, PER_SIDE)))


@cpu_helper
def _workspace(example: Array, items: int) -> tuple[Array, Array, Array, Array]:
    """Tables of positions with the time left, and of what paths carry; the rows that wait; all rows."""
    size = min(items, _BLOCK)
    tables, rows = np.zeros((2, 4 * size + 4), example.dtype), np.empty((2, size), example.dtype)
    for k in range(size):
        rows[1, k] = k + 1
    return tables[0], tables[1], rows[0], rows[1]


@portable
def _put(table: Array, rows: Any, value: Vector, left: Any) -> None:
    write_row(table, rows, FOUR, (value[0], value[1], value[2], left))


@portable
def _get(table: Array, rows: Any) -> tuple[Vector, Any]:
    x, y, z, left = read_row(table, rows, FOUR)
    return (x, y, z), left


@portable
def _admit(states: Array, waiting: Array, numbers: Array, item: Any, u: Vector) -> None:
    rows = read(numbers, (item,))
    write(waiting, (item,), rows)
    _put(states, rows, u, min(rows, like(rows, 1)))


@portable
def _still_waiting(states: Array, waiting: Array, count: int) -> int:
    kept = 0
    for k in range(count):
        waiting[np.uint32(kept)] = row = waiting[k]
        kept += states[np.uint32(4 * np.int32(row) + 3)] > 0
    return kept


@trace.cpu_loop
def _trace_in_rounds(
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
    dilations: Array,
) -> None:
    states, totals, waiting, numbers = _workspace(values, stop - start)
    source, slices = min(row, len(points) - 1), steps[row]
    for first in range(start, stop, _BLOCK):
        size = min(_BLOCK, stop - first)
        for part in range(slices + 1):
            for k in range(0, size, LANES):
                own, item = span(k, size - k), span(first + k, size - k)
                x = read_point(points, source, item, kinds)
                origin = to_cells(x, frame)
                u = _get(states, read(numbers, (own,)))[0] if part > 0 else origin
                if part > 0 and trail.shape[1] > 0:
                    write_point(trail[row], part - 1, item, kinds, u)
                if part < slices:
                    _admit(states, waiting, numbers, own, u)
                else:
                    write_point(moved, row, item, kinds, to_world(subtract(u, origin), x, frame))
            count = size if part < slices else 0
            while count > 0:
                for k in range(0, count, LANES):
                    rows = read(waiting, (span(k, count - k),))
                    u, left = _get(states, rows)
                    u, elapsed, _, motion = _segment(
                        u, left, values[row], _pace(left, frame, time, slices), slices, frame, kinds
                    )
                    _put(states, rows, u, left - elapsed)
                    if len(dilations) > 0:
                        add_to_row(totals, rows, TWO, (elapsed * divergence(motion, len(kinds)), elapsed))
                count = _still_waiting(states, waiting, count)
        for k in range(size if len(dilations) > 0 else 0):
            dilations[row, first + k], totals[2 * k + 2] = totals[2 * k + 2], 0


@trace_back.cpu_loop
def _trace_back_in_rounds(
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
    states, adjoints, waiting, numbers = _workspace(values, stop - start)
    slices = steps[row]
    for first in range(start, stop, _BLOCK):
        size = min(_BLOCK, stop - first)
        for k in range(0, size, LANES):
            rows, seed = (
                read(numbers, (span(k, size - k),)),
                read_point(cotangent, row, span(first + k, size - k), kinds),
            )
            _put(adjoints, rows, times(seed, setting(rows, frame, SIDES)), rows)
        for part in range(slices - 1, -1, -1):
            for k in range(0, size, LANES):
                u = read_point(trail[row], part, span(first + k, size - k), kinds)
                _admit(states, waiting, numbers, span(k, size - k), u)
            count = size
            while count > 0:
                for k in range(0, count, LANES):
                    rows = read(waiting, (span(k, count - k),))
                    (u, left), pace = _get(states, rows), _pace(rows, frame, -time, slices)
                    u, left, adjoint = _segment_back(
                        u, left, _get(adjoints, rows)[0], sums, values[row], pace, slices, frame, kinds
                    )
                    _put(states, rows, u, left)
                    _put(adjoints, rows, adjoint, left)
                count = _still_waiting(states, waiting, count)
        for k in range(0, size, LANES):
            adjoint, other = _get(adjoints, read(numbers, (span(k, size - k),)))
            write_point(
                d_points,
                row,
                span(first + k, size - k),
                kinds,
                times(adjoint, setting(other, frame, PER_SIDE)),
            )
