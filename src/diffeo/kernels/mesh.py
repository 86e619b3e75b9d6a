"""Sums of Gaussians through a lattice: spread by cubic splines, blur along each axis, and read by splines.

A `guide` holds the nodes per kernel width, then the index of the lattice's first node along each axis, then
two strides: from one row's lattice to the next row's, and from one state's to the next state's.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lane_access import floor
from diffeo.kernels.lanes import in_lanes, on_cpu, read, write
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.states import load_items, store_items
from diffeo.kernels.stencils import gather_runs, gather_slopes, scatter_runs
from diffeo.kernels.vectors import Vector, add, add_scaled, dot, like, scale

PLAIN = -1  # In place of an axis along which to differentiate.


class LatticeKernel(SumKernel):
    """Adds up a row's items in one piece, so that the order does not depend on how large its lattice is."""

    def sum(self, rows: int, items: int, size: int, dtype: Any, *args: Any, cost: float = 10.0) -> Array:
        if not isinstance(args[0], np.ndarray):
            return super().sum(rows, items, size, dtype, *args)
        sums = np.zeros((rows, size), dtype)
        self._run(rows, items, max(items, 1), cost, (sums, *args))
        return sums


@portable
def _spline(t: Any, order: int) -> Any:
    """The four weights of a cubic B-spline's derivative of `order`, at the fraction `t` of a cell."""
    s, three = like(t, 1) - t, like(t, 3)
    if order == 0:
        first, last = s * s * s * like(t, 1 / 6), t * t * t * like(t, 1 / 6)
        second, third = like(t, 2 / 3) - t * t, like(t, 2 / 3) - s * s
    elif order == 1:
        first, second, third, last = s * s * like(t, -0.5), t * like(t, -2), s + s, t * t * like(t, 0.5)
    else:
        first, second, third, last = s, like(t, -2), like(t, -2), t
    return first, second + three * last, third + three * first, last


@portable
def _located(x: Vector, guide: Any) -> tuple[Vector, Vector]:
    """The stencil's cell, and the fractions, which do not depend on where the lattice starts."""
    u = scale(guide[0], x)
    i, j, k = floor(u[0]), floor(u[1]), floor(u[2])
    return (i - guide[1], j - guide[2], k - guide[3]), (u[0] - i, u[1] - j, u[2] - k)


@portable
def _blend(nodes: Any, weights: Any) -> Vector:
    total = add_scaled(scale(weights[0], nodes[0]), weights[1], nodes[1])
    return add_scaled(add_scaled(total, weights[2], nodes[2]), weights[3], nodes[3])


@portable
def derivative_on_mesh(
    x: Vector, covector: Vector, lattices: Array, offset: int, guide: Any, shape: Any, axis: int
) -> tuple[Vector, Vector]:
    """The field's derivative along `axis`, per node spacing, and the gradient of `covector` times that."""
    ndim = len(shape)
    cell, t = _located(x, guide)
    a, b, c = int(axis == 0), int(axis == 1), int(axis == 2)
    along, wy, wz = _spline(t[0], a), _spline(t[1], b), _spline(t[2], c)
    slopes = _spline(t[1], b + 1), _spline(t[2], c + 1)
    nodes, by_y, by_z = gather_slopes(lattices, offset, cell, shape, (wy, wz), slopes)
    gx = dot(covector, _blend(nodes, _spline(t[0], a + 1)), ndim)
    gy, gz = dot(covector, _blend(by_y, along), ndim), dot(covector, _blend(by_z, along), ndim)
    return _blend(nodes, along), scale(guide[0], (gx, gy, gz))


@portable
def on_mesh(
    x: Vector, covector: Vector, lattices: Array, guide: Any, row: int, state: int, shape: Any
) -> tuple[Vector, Vector]:
    """Like `gaussian_sums.directly`. `lattices` is flat."""
    return derivative_on_mesh(x, covector, lattices, row * guide[4] + state * guide[5], guide, shape, PLAIN)


@portable
def value_on_mesh(
    x: Vector, covector: Vector, lattices: Array, guide: Any, row: int, state: int, shape: Any
) -> tuple[Vector, Vector]:
    """`on_mesh` without the gradient, which is too much code for the compiler to find unused."""
    cell, t = _located(x, guide)
    across = _spline(t[1], 0), _spline(t[2], 0)
    nodes = gather_runs(lattices, row * guide[4] + state * guide[5], cell, shape, across)
    return _blend(nodes, _spline(t[0], 0)), covector


@portable
def spread(sums: Array, x: Vector, vector: Vector, guide: Any, shape: Any, axis: int) -> None:
    """Add `vector` times the spline at `x`, or times its derivative along `axis`."""
    cell, t = _located(x, guide)
    w = _spline(t[0], int(axis == 0))
    vectors = scale(w[0], vector), scale(w[1], vector), scale(w[2], vector), scale(w[3], vector)
    scatter_runs(
        sums, 0, cell, shape, (_spline(t[1], int(axis == 1)), _spline(t[2], int(axis == 2))), vectors
    )


@in_lanes
@LatticeKernel
def deposit(
    lattice: int,
    item: Any,
    sums: Array,
    positions: Array,
    vectors: Array,
    jobs: Array,
    weights: Array,
    guide: Any,
    shape: Any,
) -> None:
    """Spread weighted vectors. Each job of a lattice is a row, then the states of positions and vectors."""
    ndim = len(shape)
    for job in range(jobs.shape[1]):
        row, weight = jobs[lattice, job, 0], weights[lattice, job]
        if weight != 0:
            x = load_items(positions, row, jobs[lattice, job, 1], 0, item, ndim)
            vector = load_items(vectors, row, jobs[lattice, job, 2], vectors.shape[2] - ndim, item, ndim)
            spread(sums, x, scale(weight, vector), guide, shape, PLAIN)


@in_lanes
@Kernel
def pull_frames_on_mesh(
    lattice: int, item: Any, pulls: Array, frames: Array, jobs: Array, forces: Array, guide: Any, shape: Any
) -> None:
    """Add to `pulls` the cotangents of the frames that `jobs` spread, given lattices of blurred `forces`."""
    ndim, row, frame = len(shape), jobs[lattice, 0, 0], jobs[lattice, 0, 1]
    x, momentum = (
        load_items(frames, row, frame, 0, item, ndim),
        load_items(frames, row, frame, ndim, item, ndim),
    )
    force, gradient = on_mesh(x, momentum, forces, guide, 0, lattice, shape)
    store_items(pulls, row, frame, 0, item, add(load_items(pulls, row, frame, 0, item, ndim), gradient), ndim)
    store_items(
        pulls, row, frame, ndim, item, add(load_items(pulls, row, frame, ndim, item, ndim), force), ndim
    )


def _emit_shifted(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.insert_value(args[0], builder.add(builder.extract_value(args[0], 0), args[1]), 0)


@on_cpu(lambda item, offset: item, _emit_shifted)
def shifted(item: Any, offset: int) -> Any:
    return item + offset


@in_lanes
@Kernel
def blur(row: int, item: Any, out: Array, values: Array, taps: Array, start: int, stride: int) -> None:
    """Convolve from `start` on with a symmetric filter, of which `taps` is the centre and one side."""
    centre = shifted(item, start)
    total = taps[0] * read(values, (row, centre))
    for tap in range(1, len(taps)):
        pair = read(values, (row, shifted(centre, -tap * stride))) + read(
            values, (row, shifted(centre, tap * stride))
        )
        total += read(taps, (tap,)) * pair
    write(out, (row, centre), total)
