"""Tracing through boxes in any dimension, where the field is a sum of functions of one coordinate each.

The method is that of `affine_segments`, on vectors that live in a scratch array, because their length is not
known when the kernel is compiled. All is in cell units, and the flow lasts one unit of time.
"""

import math
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.cpab.affine_segments import TERMS, gauss_node, urgency
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.choices import clip
from diffeo.kernels.launch import SumKernel, accumulate
from diffeo.kernels.vectors import like

# The rows of the scratch array: derivatives of the path and of the adjoint, then the cell along each axis.
_PATH, _CHANGE = 0, TERMS
_LOW, _HIGH, _SHARE, _FORCE, SCRATCH_ROWS = range(2 * TERMS, 2 * TERMS + 5)


@portable
def _slope(values: Array, work: Array, component: int, axis: int) -> Any:
    return values[int(work[_HIGH, axis]), component] - values[int(work[_LOW, axis]), component]


@portable
def _enter(u: Array, values: Array, starts: Array, work: Array) -> Any:
    """Find the nodes around `u` and the velocity there. Returns the norm of the Jacobian."""
    zero, one = like(u[0], 0), like(u[0], 1)
    for axis in range(len(u)):
        count = like(zero, starts[axis + 1] - starts[axis] - 1)
        clamped, inside = clip(u[axis], zero, count), zero <= u[axis] <= count
        cell = like(zero, int(min(clamped, count - one) if inside else clamped))
        work[_LOW, axis] = starts[axis] + cell
        work[_HIGH, axis] = work[_LOW, axis] + (one if inside else zero)
        work[_SHARE, axis] = u[axis] - cell
    squares = zero
    for component in range(len(u)):
        work[_PATH, component] = zero
        for axis in range(len(u)):
            slope = _slope(values, work, component, axis)
            work[_PATH, component] += values[int(work[_LOW, axis]), component] + work[_SHARE, axis] * slope
            squares += slope * slope
    return math.sqrt(squares)


@portable
def _differentiate(values: Array, work: Array, source: int, target: int) -> None:
    """Multiply by the Jacobian, or for the adjoint by minus its transpose."""
    for i in range(work.shape[1]):
        total = like(work[0, 0], 0)
        for j in range(work.shape[1]):
            slope = _slope(values, work, i, j) if target < _CHANGE else -_slope(values, work, j, i)
            total += slope * work[source, j]
        work[target, i] = total


@portable
def _travelled(work: Array, series: int, axis: int, t: Any) -> Any:
    total = like(t, 0)
    for term in range(TERMS, 0, -1):
        total = (total + work[series + term - 1, axis]) * t / like(t, term)
    return total


@portable
def _time_in_cell(work: Array, horizon: Any, margin: Any) -> Any:
    most = like(margin, 0)
    for axis in range(work.shape[1]):
        share, inside = work[_SHARE, axis], work[_HIGH, axis] > work[_LOW, axis]
        a, b, c, d = work[0, axis], work[1, axis], work[2, axis], work[3, axis]
        if inside or share > 0:
            most = max(most, urgency(share, (a, b, c, d), horizon, margin))
        if inside or share < 0:
            most = max(
                most, urgency(like(share, 1 if inside else 0) - share, (-a, -b, -c, -d), horizon, margin)
            )
    return like(most, 1) / most if most * horizon > 1 else horizon


@portable
def _carry_adjoint(adjoint: Array, sums: Array, values: Array, work: Array, t: Any) -> None:
    ndim = len(adjoint)
    for i in range(ndim):
        work[_FORCE, i] = adjoint[i]
    for term in range(TERMS):
        _differentiate(values, work, _CHANGE + term - 1 if term else _FORCE, _CHANGE + term)
    for node in range(3 if len(sums) > 0 else 0):
        s, weight = gauss_node(node, t)
        for i in range(ndim):
            work[_FORCE, i] = weight * (adjoint[i] + _travelled(work, _CHANGE, i, s))
        for axis in range(ndim):
            low, high = int(work[_LOW, axis]), int(work[_HIGH, axis])
            share = work[_SHARE, axis] + _travelled(work, _PATH, axis, s) if high > low else like(t, 0)
            for i in range(ndim):
                accumulate(sums, low * ndim + i, (like(t, 1) - share) * work[_FORCE, i])
                accumulate(sums, high * ndim + i, share * work[_FORCE, i])
    for i in range(ndim):
        adjoint[i] += _travelled(work, _CHANGE, i, t)


@portable
def _trace(
    u: Array, adjoint: Array, sums: Array, values: Array, starts: Array, work: Array, accuracy: Array
) -> None:
    margin, reach, left = accuracy[0], accuracy[1], like(u[0], 1)
    while left > 0:
        norm = _enter(u, values, starts, work)
        for term in range(1, TERMS):
            _differentiate(values, work, _PATH + term - 1, _PATH + term)
        t = _time_in_cell(work, reach / norm if norm * left > reach else left, margin)
        if len(adjoint) > 0:
            _carry_adjoint(adjoint, sums, values, work, t)
        for axis in range(len(u)):
            u[axis] += _travelled(work, _PATH, axis, t)
        left -= t


@SumKernel
def trace_boxes(
    row: int,
    item: int,
    sums: Array,
    values: Array,
    points: Array,
    adjoints: Array,
    starts: Array,
    work: Array,
    accuracy: Array,
) -> None:
    """Move `points` in place. On the way back, also carry `adjoints` and sum the gradient."""
    _trace(points[row, item], adjoints[row, item], sums, values[row], starts, work[row, item], accuracy)


@trace_boxes.cpu_loop
def _trace_in_turn(
    row: int,
    start: int,
    stop: int,
    sums: Array,
    values: Array,
    points: Array,
    adjoints: Array,
    starts: Array,
    work: Array,
    accuracy: Array,
) -> None:
    """One point's scratch serves all, so the rest of `work` is never touched."""
    for item in range(start, stop):
        _trace(points[row, item], adjoints[row, item], sums, values[row], starts, work[row, start], accuracy)
