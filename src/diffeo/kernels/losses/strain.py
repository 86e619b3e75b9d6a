"""How the cells of a moved lattice are crushed or drawn out: a penalty on that, and their least volumes."""

import math
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import Vector, add, add_scaled, cross, dot, like, load_point, scale, subtract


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


@portable
def _strain_along(edge: Vector, second: Vector, third: Vector, sign: Any, longest: Any) -> Any:
    """The penalty on one edge's length and on the cell's height along it, and its gradient by each edge.

    The height is one over the inverse map's stretch, so both directions are held alike.
    """
    zero, one = like(sign, 0), like(sign, 1)
    excess = max(dot(edge, edge, 3) / (longest * longest) - one, zero)
    normal = cross(second, third)
    inverse_area = one / math.sqrt(dot(normal, normal, 3) + like(sign, 1e-12))
    normal = scale(inverse_area, normal)
    height = dot(edge, normal, 3)
    crush = max(one - sign * longest * height, zero)
    by_height = -(crush + crush) * sign * longest
    by_normal = scale(by_height * inverse_area, add_scaled(edge, -height, normal))
    by_edge = add_scaled(scale(by_height, normal), like(sign, 4) * excess / (longest * longest), edge)
    return excess * excess + crush * crush, by_edge, cross(third, by_normal), cross(by_normal, second)


@SumKernel
def strain(row: int, item: int, sums: Array, nodes: Array, corners: Array, steps: Any, rest: Any) -> None:
    """Adds the penalty of the cell at `corners[item]` to `sums[0]`, and its gradient to the rest.

    `steps` holds each axis's distance in the list of nodes. `rest` holds 1 / length for three edges at rest,
    the sign of their volume over that of unit edges, and the longest stretch that is free.
    """
    ndim, first, sign, longest = len(steps), corners[item], rest[3], rest[4]
    a = scale(rest[0], _edge(nodes, row, first, steps[0], 0, ndim))
    b = scale(rest[1], _edge(nodes, row, first, steps[min(1, ndim - 1)], 1, ndim))
    c = scale(rest[2], _edge(nodes, row, first, steps[ndim - 1], 2, ndim))
    bc, ca, ab = cross(b, c), cross(c, a), cross(a, b)
    reach = longest * sign * dot(a, bc, 3)
    is_thick = reach * abs(reach) >= max(dot(bc, bc, 3), dot(ca, ca, 3), dot(ab, ab, 3))
    if is_thick and max(dot(a, a, 3), dot(b, b, 3), dot(c, c, 3)) <= longest * longest:
        return
    penalty, zero = like(sign, 0), like(sign, 0)
    on_a = on_b = on_c = zero, zero, zero
    for axis in range(3):
        if axis < ndim:
            own, by_a, by_b, by_c = _strain_along(a, b, c, sign, longest)
            penalty, on_a, on_b, on_c = penalty + own, add(on_a, by_a), add(on_b, by_b), add(on_c, by_c)
        a, b, c, on_a, on_b, on_c = b, c, a, on_b, on_c, on_a
    for axis in range(ndim):
        force = scale(rest[axis], on_a if axis == 0 else on_b if axis == 1 else on_c)
        _push(sums, first + steps[axis], force, ndim)
        _push(sums, first, scale(like(zero, -1), force), ndim)
    accumulate(sums, 0, penalty)


@portable
def _sides(nodes: Array, node: int, place: int, length: int, step: int, axis: int, ndim: int) -> Any:
    """The edges behind and ahead of a node along an axis. At the border, one stands for both."""
    behind = _edge(nodes, 0, node - step if place > 0 else node, step, axis, ndim)
    return behind, _edge(nodes, 0, node if place < length - 1 else node - step, step, axis, ndim)


@Kernel
def least_volumes(
    row: int, item: int, out: Array, nodes: Array, chosen: Array, shape: Any, gain: Any
) -> None:
    """`gain` times the least determinant of one-sided differences at each chosen node, in 2D or 3D."""
    ndim, node = len(shape), chosen[item]
    lines, width = shape[1], shape[2 % ndim] if ndim > 2 else 1
    line = node // width
    first = _sides(nodes, node, line // lines, shape[0], lines * width, 0, ndim)
    second = _sides(nodes, node, line % lines, lines, width, 1, ndim)
    third = _sides(nodes, node, node % width, width, 1 if ndim > 2 else 0, 2, ndim)
    least = like(gain, math.inf)
    for a in first:
        for b in second:
            normal = scale(gain, cross(a, b))
            least = min(least, dot(normal, third[0], 3), dot(normal, third[1], 3))
    out[item] = least
