"""Shapes as measures: each cell becomes a centre and up to six features.

`cells` is `(m, corners)`, with one corner for a point, two for a segment and three for a triangle. A cell's
vector v is its tangent or its normal, as long as the cell is large. The features are v itself if `oriented`,
and otherwise the entries of vvᵀ/|v|, scaled so that the dot product of two cells' is (v·w)²/(|v||w|).
"""

import math
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import (
    Vector,
    add,
    add_scaled,
    cross,
    dot,
    like,
    load_point,
    scale,
    store_point,
    subtract,
)

BUNDLE = 128  # Neighbouring cells that share a bounding box.
REACH = 4.0  # In kernel widths. The Gaussian has fallen to 1e-7 there.
_ROOT_TWO = math.sqrt(2)


@portable
def _cell(points: Array, row: int, cells: Array, item: int) -> tuple[Vector, Vector, Vector, Vector]:
    """A cell's first corner, the edges from there to the other corners, and its vector."""
    ndim, corners = points.shape[2], cells.shape[1]
    corner = load_point(points, row, cells[item, 0], ndim)
    first = subtract(load_point(points, row, cells[item, min(1, corners - 1)], ndim), corner)
    second = subtract(load_point(points, row, cells[item, 2 if corners > 2 else 0], ndim), corner)
    zero = like(corner[0], 0)
    vector = like(zero, 1 / cells.shape[0]), zero, zero
    if corners == 2:
        vector = first
    elif corners == 3:
        vector = scale(like(zero, 0.5), cross(first, second))
    return corner, first, second, vector


@portable
def _inverse_length(v: Vector) -> Any:
    square = dot(v, v, 3)
    return like(square, 1) / math.sqrt(square) if square > 0 else like(square, 0)


@Kernel
def embed(
    row: int, item: int, centres: Array, features: Array, points: Array, cells: Array, oriented: bool
) -> None:
    """Fill `(rows, m, ndim)` centres and `(rows, 6, m)` features."""
    corner, first, second, v = _cell(points, row, cells, item)
    centre = add_scaled(corner, like(v[0], 1 / cells.shape[1]), add(first, second))
    store_point(centres, row, item, centre, points.shape[2])
    zero = like(v[0], 0)
    values = v[0], v[1], v[2], zero, zero, zero
    if not oriented:
        u = scale(_inverse_length(v), v)
        w = scale(like(zero, _ROOT_TWO), v)
        values = u[0] * v[0], u[1] * v[1], u[0] * w[1], u[2] * v[2], u[0] * w[2], u[1] * w[2]
    for k in range(6):
        features[row, k, item] = values[k]


@portable
def _unoriented_adjoint(v: Vector, d: Array, row: int, item: int) -> Vector:
    """The derivative of vᵀDv/|v| by v, for the symmetric matrix D that the features' cotangent stands for."""
    half_root = like(v[0], _ROOT_TWO / 2)
    xy, xz, yz = half_root * d[row, 2, item], half_root * d[row, 4, item], half_root * d[row, 5, item]
    u = scale(_inverse_length(v), v)
    pulled = (
        dot((d[row, 0, item], xy, xz), u, 3),
        dot((xy, d[row, 1, item], yz), u, 3),
        dot((xz, yz, d[row, 3, item]), u, 3),
    )
    return add_scaled(add(pulled, pulled), -dot(u, pulled, 3), u)


@SumKernel
def embed_adjoint(
    row: int,
    item: int,
    sums: Array,
    d_centres: Array,
    d_features: Array,
    points: Array,
    cells: Array,
    oriented: bool,
) -> None:
    """Add up the flat `(n, ndim)` gradient for the points."""
    ndim, corners = points.shape[2], cells.shape[1]
    _, first, second, v = _cell(points, row, cells, item)
    d_first = d_features[row, 0, item], d_features[row, 1, item], d_features[row, 2, item]
    if not oriented:
        d_first = _unoriented_adjoint(v, d_features, row, item)
    zero = like(v[0], 0)
    d_second = zero, zero, zero
    if corners == 1:
        d_first = d_second
    elif corners == 3:
        d_normal = scale(like(zero, 0.5), d_first)
        d_first, d_second = cross(second, d_normal), cross(d_normal, first)
    share = scale(like(zero, 1 / corners), load_point(d_centres, row, item, ndim))
    forces = subtract(share, add(d_first, d_second)), add(share, d_first), add(share, d_second)
    for corner in range(corners):
        for axis in range(ndim):
            accumulate(sums, cells[item, corner] * ndim + axis, forces[corner][axis])


@portable
def _gap(x: Any, low: Any, high: Any) -> Any:
    return max(low - x, x - high, like(x, 0))


@Kernel
def potential(row: int, item: int, out: Array, targets: Array, sources: Array, boxes: Array) -> None:
    """The Gaussian-weighted sum of the sources' features at a target, and the slope of its own dot with that.

    `targets` and `out` are `(9, m)`: three coordinates in kernel widths, then the features. `sources` is the
    same cut into `(bundles, 9, BUNDLE)`, and `boxes` has each bundle's three lowest and highest coordinates.
    """
    x, y, z = targets[0, item], targets[1, item], targets[2, item]
    own = targets[3, item], targets[4, item], targets[5, item]
    rest = targets[6, item], targets[7, item], targets[8, item]
    sx = sy = sz = p0 = p1 = p2 = p3 = p4 = p5 = like(x, 0)
    for b in range(sources.shape[0]):
        gap = (
            _gap(x, boxes[b, 0], boxes[b, 3]),
            _gap(y, boxes[b, 1], boxes[b, 4]),
            _gap(z, boxes[b, 2], boxes[b, 5]),
        )
        if dot(gap, gap, 3) > REACH * REACH:
            continue
        for j in range(sources.shape[2]):
            d = sources[b, 0, j] - x, sources[b, 1, j] - y, sources[b, 2, j] - z
            f = sources[b, 3, j], sources[b, 4, j], sources[b, 5, j]
            g = sources[b, 6, j], sources[b, 7, j], sources[b, 8, j]
            weight = exp_minus(dot(d, d, 3))
            p0, p1, p2 = add_scaled((p0, p1, p2), weight, f)
            p3, p4, p5 = add_scaled((p3, p4, p5), weight, g)
            sx, sy, sz = add_scaled((sx, sy, sz), weight * (dot(own, f, 3) + dot(rest, g, 3)), d)
    values = sx + sx, sy + sy, sz + sz, p0, p1, p2, p3, p4, p5
    for k in range(9):
        out[k, item] = values[k]
