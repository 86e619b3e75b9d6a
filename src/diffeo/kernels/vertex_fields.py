"""Fields given at the vertices of simplices: their values between, and how fast they change."""

import numpy as np

from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.simplices import COUNTS, PER_SIDE, locate, times, to_cells
from diffeo.kernels.vectors import dot, like, load, load_point, subtract


@Kernel
def find_simplices(
    row: int, item: int, points: Array, numbers: Array, weights: Array, frame: Array, kinds: tuple[int, ...]
) -> None:
    """The vertices around each point, and their weights, both `(rows, n, ndim + 1)`."""
    ndim = len(kinds)
    u = to_cells(load_point(points, row, item, ndim), frame)
    vertices, shares, _ = locate(kinds[0], u, load(frame, COUNTS, 3), ndim)
    for corner in range(ndim + 1):
        numbers[row, item, corner], weights[row, item, corner] = vertices[corner], shares[corner]


@Kernel
def blend_vertices(row: int, item: int, values: Array, numbers: Array, weights: Array, found: Array) -> None:
    """From `(rows, vertices, ndim)` values. One row of `numbers` and `weights` may serve all."""
    own = min(row, numbers.shape[0] - 1)
    for axis in range(values.shape[2]):
        total = like(values[0, 0, 0], 0)
        for corner in range(numbers.shape[2]):
            total += weights[own, item, corner] * values[row, numbers[own, item, corner], axis]
        found[row, item, axis] = total


@SumKernel
def spread_to_vertices(
    row: int, item: int, sums: Array, forces: Array, numbers: Array, weights: Array
) -> None:
    """The transpose of `blend_vertices`."""
    own, ndim = min(row, numbers.shape[0] - 1), forces.shape[2]
    for corner in range(numbers.shape[2]):
        for axis in range(ndim):
            share = weights[own, item, corner] * forces[row, item, axis]
            accumulate(sums, numbers[own, item, corner] * ndim + axis, share)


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
