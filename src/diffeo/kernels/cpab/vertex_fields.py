"""Fields given at the vertices of simplices: their values between, and how fast they change."""

import numpy as np

from diffeo.kernels.cpab.simplices import COUNTS, PER_SIDE, locate, setting, times, to_cells
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point
from diffeo.kernels.lanes.choices import clip
from diffeo.kernels.lanes.values import in_lanes, write
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import dot, like, load, subtract


@in_lanes
@Kernel
def find_simplices(
    row: int, item: int, points: Array, found: Array, frame: Array, kinds: tuple[int, ...]
) -> None:
    """`found` is `(2, rows, ndim + 1, n)`: the vertices around each point, and their weights."""
    u = to_cells(read_point(points, row, item, kinds), frame)
    numbers, weights, _ = locate(u, setting(u[0], frame, COUNTS), kinds)
    for corner in range(len(kinds) + 1):
        write(found, (0, row, corner, item), numbers[corner])
        write(found, (1, row, corner, item), weights[corner])


@Kernel
def find_intervals(row: int, item: int, points: Array, numbers: Array, weights: Array, knots: Array) -> None:
    """`(rows, 2, n)` each: the knots on either side of each point on a line, and their weights."""
    x, before, size = points[row, item, 0], 0, len(knots) - 1
    while size > 1:
        half = size >> 1
        before += half * (knots[np.uintp(before + half)] <= x)
        size -= half
    low, high = knots[np.uintp(before)], knots[np.uintp(before + 1)]
    share = clip((x - low) / (high - low), like(x, 0), like(x, 1)) if x < high else like(x, 1)
    numbers[row, 0, item], numbers[row, 1, item] = before, before + 1
    weights[row, 0, item], weights[row, 1, item] = like(x, 1) - share, share


@Kernel
def blend_vertices(row: int, item: int, values: Array, numbers: Array, weights: Array, found: Array) -> None:
    """From `(rows, vertices, ndim)` values. One row of `numbers` and `weights` may serve all."""
    own = min(row, numbers.shape[0] - 1)
    for axis in range(values.shape[2]):
        total = like(values[0, 0, 0], 0)
        for corner in range(numbers.shape[1]):
            total += weights[own, corner, item] * values[row, numbers[own, corner, item], axis]
        found[row, item, axis] = total


@SumKernel
def spread_to_vertices(
    row: int, item: int, sums: Array, forces: Array, numbers: Array, weights: Array
) -> None:
    """The transpose of `blend_vertices`."""
    own, ndim = min(row, numbers.shape[0] - 1), forces.shape[2]
    for corner in range(numbers.shape[1]):
        for axis in range(ndim):
            share = weights[own, corner, item] * forces[row, item, axis]
            accumulate(sums, numbers[own, corner, item] * ndim + axis, share)


@Kernel
def squared_rates(
    row: int, item: int, values: Array, neighbours: Array, rates: Array, frame: Array, kinds: tuple[int, ...]
) -> None:
    """About the squared norm of the field's Jacobian, in cell units, at a vertex.

    A trace of the speed is added, so that an absurd translation meets the limit on steps too.
    """
    ndim, field, per_side = len(kinds), values[row], load(frame, PER_SIDE, 3)
    own = load(field, np.uint32(item) * ndim, ndim)
    speed = times(own, per_side)
    total = like(own[0], 1e-6) * dot(speed, speed, ndim)
    for axis in range(ndim):
        change = times(subtract(load(field, neighbours[item, axis] * ndim, ndim), own), per_side)
        total += dot(change, change, ndim)
    rates[row, item] = total
