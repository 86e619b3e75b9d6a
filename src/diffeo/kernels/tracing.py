"""Flows that follow each point from cell to cell, and their reverse-mode derivatives.

The work for a point is its number of crossings. The gradient needs no record of them: it traces the reversed
field from the end. Time is cut into `steps[row]` slices, in each of which the field stretches so little that
the way back is well conditioned, and `trail` keeps the positions at their ends.

`kinds` repeats the tessellation's code once for each axis, so its length is the dimension.
"""

from typing import Any

import numpy as np

from diffeo.kernels.affine_segments import Motion, carry_adjoint, motion_in, stride
from diffeo.kernels.columns import LANES, get, get_four, get_vector, new_lanes, padded, put, put_vector
from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.simplex_lanes import (
    FIRST_FREE,
    POSITION,
    SLOPES,
    WEIGHTS,
    gather_lanes,
    get_corners,
    get_matrix,
    locate_lanes,
    put_corners,
    put_matrix,
    rescale,
    scatter,
    scatter_lanes,
    store,
)
from diffeo.kernels.simplices import (
    CLOSED,
    COUNTS,
    MARGIN,
    PER_SIDE,
    REACH,
    SIDES,
    clip,
    gather,
    locate,
    offsets_of,
    times,
    to_cells,
    to_world,
)
from diffeo.kernels.vectors import Vector, like, load, load_point, scale, store_point

_STRIDES = 2  # In a cell, before looking again. The first gets near the face, and the second past it.
_LEFT, _SPAN, _ELAPSED, _SHIFT, _VELOCITY, _ADJOINT, _JACOBIAN, _COLUMNS = (
    FIRST_FREE + column for column in (0, 1, 2, 3, 6, 9, 12, 21)
)
_ITEM = 4


@portable
def _settings(frame: Array, time: Any, slices: int) -> tuple[Vector, Vector, Any, Any, bool]:
    """The cell counts; the pace, which makes a slice last one unit; the reach; the margin; whether closed."""
    pace = scale(time / like(time, slices), load(frame, PER_SIDE, 3))
    reach = frame[min(REACH + slices - 1, len(frame) - 1)]
    return load(frame, COUNTS, 3), pace, reach, frame[MARGIN], frame[CLOSED] > 0


@portable
def _kept(u: Any, shift: Any, count: Any, closed: bool) -> Any:
    return clip(u + shift, min(u, like(u, 0)), max(u, count)) if closed else u + shift


@portable
def _shifted(u: Vector, shift: Vector, counts: Vector, closed: bool) -> Vector:
    x, y = _kept(u[0], shift[0], counts[0], closed), _kept(u[1], shift[1], counts[1], closed)
    return x, y, _kept(u[2], shift[2], counts[2], closed)


@portable
def _segment(u: Vector, left: Any, values: Array, settings: Any, kinds: tuple[int, ...]) -> tuple[Any, ...]:
    """One point's way through its cell: the new position, the time it took, the simplex and the motion."""
    (counts, pace, reach, margin, closed), ndim, zero = settings, len(kinds), like(left, 0)
    numbers, weights, slopes = locate(kinds[0], u, counts, ndim)
    offsets = offsets_of(numbers, ndim)
    motion = motion_in(weights, slopes, gather(values, offsets, ndim), pace, left, reach, ndim)
    progress = (zero, zero, zero), zero
    for _ in range(_STRIDES):
        if progress[1] < motion[2]:
            progress = stride((u, weights, slopes), motion, progress, counts, margin, not closed, ndim)
    return _shifted(u, progress[0], counts, closed), progress[1], offsets, weights, slopes, motion


@Kernel
def trace(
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
    """`trail` is `(rows, slices, n, ndim)`, or has no slices if nothing is to be kept."""
    ndim, settings = len(kinds), _settings(frame, time, steps[row])
    x = load_point(points, row, item, ndim)
    u = to_cells(x, frame)
    for part in range(steps[row]):
        left = like(time, 1)
        while left > 0:
            segment = _segment(u, left, values[row], settings, kinds)
            u, left = segment[0], left - segment[1]
        if trail.shape[1] > 0:
            store_point(trail[row], part, item, u, ndim)
    store_point(moved, row, item, to_world(u, x, frame), ndim)


@SumKernel
def trace_back(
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
    """Sums the gradient for `values`, unless `sums` is empty."""
    ndim, settings = len(kinds), _settings(frame, -time, steps[row])
    adjoint = times(load_point(cotangent, row, item, ndim), load(frame, SIDES, 3))
    for part in range(steps[row] - 1, -1, -1):
        u, left = load_point(trail[row], part, item, ndim), like(time, 1)
        while left > 0:
            u, elapsed, offsets, weights, slopes, motion = _segment(u, left, values[row], settings, kinds)
            adjoint, forces = carry_adjoint(weights, slopes, motion, adjoint, settings[1], elapsed, ndim)
            left -= elapsed
            if len(sums) > 0:
                scatter(sums, offsets, forces, ndim)
    store_point(d_points, row, item, times(adjoint, load(frame, PER_SIDE, 3)), ndim)


@portable
def _get_motion(lanes: Array, k: int) -> Motion:
    return get_vector(lanes, _VELOCITY, k), get_matrix(lanes, _JACOBIAN, k), get(lanes, _SPAN, k)


@portable
def _stride_lanes(lanes: Array, count: int, counts: Vector, margin: Any, outside: bool, ndim: int) -> None:
    for k in range(padded(count)):
        cell = get_vector(lanes, POSITION, k), get_four(lanes, WEIGHTS, k), get_matrix(lanes, SLOPES, k)
        progress = get_vector(lanes, _SHIFT, k), get(lanes, _ELAPSED, k)
        shift, elapsed = stride(cell, _get_motion(lanes, k), progress, counts, margin, outside, ndim)
        put_vector(lanes, _SHIFT, k, shift, ndim)
        put(lanes, _ELAPSED, k, elapsed)


@cpu_helper
def _segment_lanes(
    lanes: Array, offsets: Array, count: int, values: Array, settings: Any, kinds: tuple[int, ...]
) -> None:
    """`_segment` for all lanes."""
    (counts, pace, reach, margin, closed), ndim = settings, len(kinds)
    zero = like(reach, 0)
    locate_lanes(lanes, offsets, count, counts, kinds)
    gather_lanes(lanes, offsets, count, values, ndim)
    for k in range(padded(count)):
        weights, slopes, left = (
            get_four(lanes, WEIGHTS, k),
            get_matrix(lanes, SLOPES, k),
            get(lanes, _LEFT, k),
        )
        velocity, jacobian, span = motion_in(weights, slopes, get_corners(lanes, k), pace, left, reach, ndim)
        put_vector(lanes, _VELOCITY, k, velocity, ndim)
        put_matrix(lanes, _JACOBIAN, k, jacobian, ndim)
        put_vector(lanes, _SHIFT, k, (zero, zero, zero), ndim)
        put_vector(lanes, _SPAN, k, (span, zero, zero), 2)
    for _ in range(_STRIDES):
        if closed:
            _stride_lanes(lanes, count, counts, margin, False, ndim)
        else:
            _stride_lanes(lanes, count, counts, margin, True, ndim)
    for k in range(padded(count)):
        u = _shifted(get_vector(lanes, POSITION, k), get_vector(lanes, _SHIFT, k), counts, closed)
        put_vector(lanes, POSITION, k, u, ndim)
        put(lanes, _LEFT, k, get(lanes, _LEFT, k) - get(lanes, _ELAPSED, k))


@portable
def _admit(lanes: Array, offsets: Array, k: int, item: int, u: Vector, left: Any, ndim: int) -> None:
    put_vector(lanes, POSITION, k, u, ndim)
    put(lanes, _LEFT, k, left)
    put(offsets, _ITEM, k, item)


@trace.cpu_loop
def _trace_lanes(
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
    """Points that arrive give up their lanes to those that wait. Meanwhile `moved` is in cell units."""
    ndim, settings = len(kinds), _settings(frame, time, steps[row])
    lanes, offsets = new_lanes(values, _COLUMNS)
    given = points[min(row, len(points) - 1), start:stop].reshape(-1)
    found = moved[row, start:stop].reshape(-1)
    for item in range(stop - start):
        store(found, item * ndim, to_cells(load(given, item * ndim, ndim), frame), ndim)
    for part in range(steps[row]):
        count, waiting = 0, 0
        while count > 0 or waiting < stop - start:
            fresh = min(LANES - count, stop - start - waiting)
            for k in range(fresh):
                first = np.uint32((waiting + k) * ndim)
                _admit(
                    lanes, offsets, np.uint32(count + k), first, load(found, first, ndim), like(time, 1), ndim
                )
            busy, count, waiting = count + fresh, 0, waiting + fresh
            _segment_lanes(lanes, offsets, busy, values[row], settings, kinds)
            for k in range(busy):
                first, u, left = get(offsets, _ITEM, k), get_vector(lanes, POSITION, k), get(lanes, _LEFT, k)
                store(found, first, u, ndim)
                _admit(lanes, offsets, np.uint32(count), first, u, left, ndim)
                count += left > 0
        if trail.shape[1] > 0:
            kept = trail[row, part, start:stop].reshape(-1)
            for k in range(len(found)):
                kept[k] = found[k]
    for item in range(stop - start):
        x = to_world(load(found, item * ndim, ndim), load(given, item * ndim, ndim), frame)
        store(found, item * ndim, x, ndim)


@portable
def _adjoint_lanes(lanes: Array, count: int, pace: Vector, ndim: int) -> None:
    for k in range(padded(count)):
        weights, slopes = get_four(lanes, WEIGHTS, k), get_matrix(lanes, SLOPES, k)
        adjoint, elapsed = get_vector(lanes, _ADJOINT, k), get(lanes, _ELAPSED, k)
        adjoint, forces = carry_adjoint(weights, slopes, _get_motion(lanes, k), adjoint, pace, elapsed, ndim)
        put_vector(lanes, _ADJOINT, k, adjoint, ndim)
        put_corners(lanes, k, forces, ndim)


@trace_back.cpu_loop
def _trace_lanes_back(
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
    ndim, settings = len(kinds), _settings(frame, -time, steps[row])
    lanes, offsets = new_lanes(values, _COLUMNS)
    given, found = cotangent[row, start:stop].reshape(-1), d_points[row, start:stop].reshape(-1)
    rescale(given, found, load(frame, SIDES, 3), ndim)
    for part in range(steps[row] - 1, -1, -1):
        count, waiting, ends = 0, 0, trail[row, part, start:stop].reshape(-1)
        while count > 0 or waiting < stop - start:
            fresh = min(LANES - count, stop - start - waiting)
            for k in range(fresh):
                lane, first = np.uint32(count + k), np.uint32((waiting + k) * ndim)
                _admit(lanes, offsets, lane, first, load(ends, first, ndim), like(time, 1), ndim)
                put_vector(lanes, _ADJOINT, lane, load(found, first, ndim), ndim)
            busy, count, waiting = count + fresh, 0, waiting + fresh
            _segment_lanes(lanes, offsets, busy, values[row], settings, kinds)
            _adjoint_lanes(lanes, busy, settings[1], ndim)
            if len(sums) > 0:
                scatter_lanes(lanes, offsets, busy, sums, ndim)
            for k in range(busy):
                first, adjoint, left = (
                    get(offsets, _ITEM, k),
                    get_vector(lanes, _ADJOINT, k),
                    get(lanes, _LEFT, k),
                )
                store(found, first, adjoint, ndim)
                _admit(lanes, offsets, np.uint32(count), first, get_vector(lanes, POSITION, k), left, ndim)
                put_vector(lanes, _ADJOINT, np.uint32(count), adjoint, ndim)
                count += left > 0
    rescale(found, found, load(frame, PER_SIDE, 3), ndim)
