"""A penalty on the cells of a moved lattice that are crushed or drawn out."""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import SumKernel, accumulate
from diffeo.kernels.vectors import Vector, add, add_scaled, dot, like, load_point, scale, subtract


@portable
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@portable
def _edge(nodes: Array, row: int, item: int, step: int, axis: int, ndim: int) -> Vector:
    """From a node to the next along an axis. An axis that the lattice lacks has a unit edge."""
    here = load_point(nodes, row, item, ndim)
    if axis < ndim:
        return subtract(load_point(nodes, row, item + step, ndim), here)
    return like(here[0], 0), like(here[0], axis == 1), like(here[0], axis == 2)


@portable
def _push(sums: Array, item: int, force: Vector, ndim: int) -> None:
    accumulate(sums, 1 + item * ndim, force[0])
    if ndim > 1:
        accumulate(sums, 2 + item * ndim, force[1])
    if ndim > 2:
        accumulate(sums, 3 + item * ndim, force[2])


@SumKernel
def strain(row: int, item: int, sums: Array, nodes: Array, corners: Array, steps: Any, rest: Any) -> None:
    """Adds the penalty of the cell at `corners[item]` to `sums[0]`, and its gradient to the rest.

    `steps` holds each axis's distance in the list of nodes. `rest` holds 1 / length for three edges at rest,
    the sign of their volume over that of unit edges, the least share of that volume, and the longest stretch.
    """
    ndim, first = len(steps), corners[item]
    zero, sign, least, longest = like(rest[0], 0), rest[3], rest[4], rest[5]
    a = scale(rest[0], _edge(nodes, row, first, steps[0], 0, ndim))
    b = scale(rest[1], _edge(nodes, row, first, steps[min(1, ndim - 1)], 1, ndim))
    c = scale(rest[2], _edge(nodes, row, first, steps[ndim - 1], 2, ndim))
    crush = max(like(zero, 1) - sign * dot(a, _cross(b, c), 3) / least, zero)
    squares = dot(a, a, 3), dot(b, b, 3), dot(c, c, 3)
    if crush == 0 and max(squares) <= longest * longest:
        return
    penalty, total = crush * crush, (zero, zero, zero)
    for axis in range(ndim):
        edge, normal = (
            (a, _cross(b, c)) if axis == 0 else (b, _cross(c, a)) if axis == 1 else (c, _cross(a, b))
        )
        excess = max(squares[axis] / (longest * longest) - like(zero, 1), zero)
        penalty += excess * excess
        half = add_scaled(scale(-crush * sign / least, normal), (excess + excess) / (longest * longest), edge)
        force = scale(rest[axis] + rest[axis], half)
        _push(sums, first + steps[axis], force, ndim)
        total = add(total, force)
    _push(sums, first, scale(like(zero, -1), total), ndim)
    accumulate(sums, 0, penalty)
