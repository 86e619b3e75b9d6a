"""Sums of Gaussians through a lattice: spread by cubic splines, blur along each axis, and read by splines.

A lattice's axes are the world's in reverse, so that consecutive points of a grid read neighbouring floats.
A `guide` holds the nodes per kernel width, then the index of the lattice's first node along each axis, then
two strides: from one row's lattice to the next row's, and from one state's to the next state's.
Derivatives are per node spacing, and gradients per kernel width.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.cubic import spline_weights
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import floor, shifted
from diffeo.kernels.lanes.values import LANES, in_lanes, read, span, write
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.lddmm.states import load_items
from diffeo.kernels.lddmm.stencils import gather_runs, gather_slopes, scatter_runs
from diffeo.kernels.vectors import Vector, add_scaled, dot, scale


class LatticeKernel(SumKernel):
    """Adds up a row's items in one piece, so that the order does not depend on how large its lattice is."""

    def sum(self, rows: int, items: int, size: int, dtype: Any, *args: Any, cost: float = 10.0) -> Array:
        if not isinstance(args[0], np.ndarray):
            return super().sum(rows, items, size, dtype, *args)
        sums = np.zeros((rows, size), dtype)
        self._run(rows, items, max(items, 1), cost, (sums, *args))
        return sums


@portable
def _reversed(vector: Vector, ndim: int) -> Vector:
    x, y, z = vector
    return (z, y, x) if ndim == 3 else (y, x, z) if ndim == 2 else vector


@portable
def _located(x: Vector, guide: Any, ndim: int) -> tuple[Vector, Vector]:
    """The stencil's cell, and the fractions, which do not depend on where the lattice starts."""
    u = scale(guide[0], _reversed(x, ndim))
    i, j, k = floor(u[0]), floor(u[1]), floor(u[2])
    return (i - guide[1], j - guide[2], k - guide[3]), (u[0] - i, u[1] - j, u[2] - k)


@portable
def _blend(nodes: Any, weights: Any) -> Vector:
    total = add_scaled(scale(weights[0], nodes[0]), weights[1], nodes[1])
    return add_scaled(add_scaled(total, weights[2], nodes[2]), weights[3], nodes[3])


@portable
def stencil_at(x: Vector, lattices: Array, offset: int, guide: Any, shape: Any, axis: int) -> Any:
    """What `sloped` takes: the field around `x`, or if `axis` is 1 or 2, its derivative along that."""
    cell, t = _located(x, guide, len(shape))
    b, c = int(axis == 1), int(axis == 2)
    across, slopes = (
        (spline_weights(t[1], b), spline_weights(t[2], c)),
        (spline_weights(t[1], b + 1), spline_weights(t[2], c + 1)),
    )
    return gather_slopes(lattices, offset, cell, shape, across, slopes), t[0]


@portable
def sloped(stencil: Any, covector: Vector, order: int, guide: Any, ndim: int) -> tuple[Vector, Vector]:
    """A stencil's derivative of `order` along axis 0, and the gradient of `covector` times that."""
    (nodes, by_y, by_z), t = stencil
    along = spline_weights(t, order)
    gx = dot(covector, _blend(nodes, spline_weights(t, order + 1)), ndim)
    gy, gz = dot(covector, _blend(by_y, along), ndim), dot(covector, _blend(by_z, along), ndim)
    return _blend(nodes, along), scale(guide[0], _reversed((gx, gy, gz), ndim))


@portable
def on_mesh(
    x: Vector, covector: Vector, lattices: Array, guide: Any, row: int, state: int, shape: Any
) -> tuple[Vector, Vector]:
    """Like `gaussian_sums.directly`. `lattices` is flat."""
    stencil = stencil_at(x, lattices, row * guide[4] + state * guide[5], guide, shape, 0)
    return sloped(stencil, covector, 0, guide, len(shape))


@portable
def value_on_mesh(
    x: Vector, covector: Vector, lattices: Array, guide: Any, row: int, state: int, shape: Any
) -> tuple[Vector, Vector]:
    """`on_mesh` without the gradient, which is too much code for the compiler to find unused."""
    cell, t = _located(x, guide, len(shape))
    across = spline_weights(t[1], 0), spline_weights(t[2], 0)
    nodes = gather_runs(lattices, row * guide[4] + state * guide[5], cell, shape, across)
    return _blend(nodes, spline_weights(t[0], 0)), covector


@portable
def spread(sums: Array, x: Vector, vector: Vector, turn: Any, guide: Any, shape: Any, axis: int) -> None:
    """Add `vector` times the spline at `x`, and unless it is None, `turn` times its derivative along axis 0.

    If `axis` is 1 or 2, the spline's derivative along that takes the spline's place.
    """
    cell, t = _located(x, guide, len(shape))
    w = spline_weights(t[0], 0)
    a, b, c, d = scale(w[0], vector), scale(w[1], vector), scale(w[2], vector), scale(w[3], vector)
    if turn is not None:
        w = spline_weights(t[0], 1)
        a, b = add_scaled(a, w[0], turn), add_scaled(b, w[1], turn)
        c, d = add_scaled(c, w[2], turn), add_scaled(d, w[3], turn)
    across = spline_weights(t[1], int(axis == 1)), spline_weights(t[2], int(axis == 2))
    scatter_runs(sums, 0, cell, shape, across, (a, b, c, d))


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
            spread(sums, x, scale(weight, vector), None, guide, shape, 0)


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


@blur.cpu_loop
def _blur_loop(row: int, start: int, stop: int, *args: Any) -> None:
    """Whole spans need no masks. The last overlaps the one before it, so there must be `LANES` items."""
    for item in range(start, stop, LANES):
        _blur(row, span(min(item, stop - LANES), LANES), *args)


_blur = blur.body
