"""A path through one cell, where the field is affine: how far it may go, and what it adds to a gradient.

The path is a Taylor series in time. Each face's barycentric weight is bounded below by a parabola, and until
that parabola's first root the path stays in the cell, even if it grazes the face. Such strides close in on a
crossing quadratically. They aim a hair (the margin) beyond the face: the field is continuous, so that costs
an error of second order, and every path makes progress, along faces and through vertices too.
"""

import math
from typing import Any, TypeAlias

from diffeo.kernels.compiler import portable
from diffeo.kernels.cpab.simplices import Matrix, blend, combine, edges_of, multiply, times
from diffeo.kernels.lanes.choices import where
from diffeo.kernels.lanes.tables import Four
from diffeo.kernels.vectors import Vector, add, add_scaled, dot, like, scale

# The velocity at the start, the rows of its Jacobian, and the longest time for which the series holds.
Motion: TypeAlias = tuple[Vector, Matrix, Any]
Series: TypeAlias = tuple[Vector, ...]

TERMS = 7
# Fast math divides by a root through an estimate, which without AVX-512 is infinite for a denormal square.
_LEAST_SQUARE = 1e-30
_NODE = 0.5 - math.sqrt(0.15)  # Three-point Gauss quadrature on [0, 1]; the weights are 5, 8, 5 over 18.


@portable
def transposed(m: Matrix) -> Matrix:
    return (m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2])


@portable
def motion_in(
    weights: Four, slopes: Matrix, corners: Four, pace: Vector, left: Any, reach: Any, ndim: int
) -> Motion:
    """`pace` turns the velocities at the `corners` into cell units. `reach` bounds time × ‖Jacobian‖."""
    edges = transposed(edges_of(corners))
    x = scale(pace[0], combine(edges[0], slopes, ndim))
    y = scale(pace[1], combine(edges[1], slopes, ndim))
    z = scale(pace[2], combine(edges[2], slopes, ndim))
    squares = like(left, _LEAST_SQUARE) + dot(x, x, ndim) + dot(y, y, ndim)
    norm = math.sqrt(squares + dot(z, z, ndim) if ndim > 2 else squares)
    return (
        times(pace, blend(weights, corners, ndim)),
        (x, y, z),
        min(reach / norm, left),
    )


@portable
def divergence(motion: Motion, ndim: int) -> Any:
    x, y, z = motion[1]
    return x[0] + y[1] + z[2] if ndim > 2 else x[0] + y[1]


@portable
def _series(jacobian: Matrix, v: Vector, ndim: int) -> Series:
    """The first `TERMS` derivatives of a path."""
    second = multiply(jacobian, v, ndim)
    third = multiply(jacobian, second, ndim)
    fourth = multiply(jacobian, third, ndim)
    fifth = multiply(jacobian, fourth, ndim)
    sixth = multiply(jacobian, fifth, ndim)
    return v, second, third, fourth, fifth, sixth, multiply(jacobian, sixth, ndim)


@portable
def _travelled(series: Series, t: Any) -> Vector:
    total = add_scaled(series[5], t * like(t, 1 / 7), series[6])
    total = add_scaled(series[4], t * like(t, 1 / 6), total)
    total = add_scaled(series[3], t * like(t, 1 / 5), total)
    total = add_scaled(series[2], t * like(t, 1 / 4), total)
    total = add_scaled(series[1], t * like(t, 1 / 3), total)
    return scale(t, add_scaled(series[0], t * like(t, 1 / 2), total))


@portable
def urgency(height: Any, rates: Four, horizon: Any, margin: Any) -> Any:
    """One over a time for which `height`, with derivatives `rates`, surely stays above -margin."""
    zero, room = like(height, 0), max(height + margin, like(height, 1e-3) * margin)
    higher = min(rates[2], zero) * like(zero, 1 / 3) - abs(rates[3]) * horizon * like(zero, 1 / 6)
    speed, bend = rates[0], rates[1] + higher * horizon
    square = speed * speed - like(zero, 2) * bend * room
    total = math.sqrt(max(square, zero)) + abs(speed)
    leaving = speed <= zero  # Each form of the root is free of cancellation on its own side.
    found = where(leaving, total, -bend) / where(leaving, room + room, total)
    return where(square >= zero, found, zero)


@portable
def _face_rates(slope: Vector, series: Series, ndim: int) -> Four:
    first, second = dot(slope, series[0], ndim), dot(slope, series[1], ndim)
    return first, second, dot(slope, series[2], ndim), dot(slope, series[3], ndim)


@portable
def _plus(a: Four, sign: Any, b: Four) -> Four:
    return a[0] + sign * b[0], a[1] + sign * b[1], a[2] + sign * b[2], a[3] + sign * b[3]


@portable
def _cell_urgency(
    weights: Four, slopes: Matrix, shift: Vector, series: Series, horizon: Any, margin: Any, ndim: int
) -> Any:
    one, gained = like(margin, 1), multiply(slopes, shift, ndim)
    a, b = _face_rates(slopes[0], series, ndim), _face_rates(slopes[1], series, ndim)
    most = urgency(weights[1] + gained[0], a, horizon, margin)
    most = max(most, urgency(weights[2] + gained[1], b, horizon, margin))
    rest, first = _plus((-a[0], -a[1], -a[2], -a[3]), -one, b), weights[0] - gained[0] - gained[1]
    if ndim > 2:
        c = _face_rates(slopes[2], series, ndim)
        most = max(most, urgency(weights[3] + gained[2], c, horizon, margin))
        rest, first = _plus(rest, -one, c), first - gained[2]
    return max(most, urgency(first, rest, horizon, margin))


@portable
def _entry_urgency(u: Any, count: Any, shift: Any, rates: Four, horizon: Any, margin: Any) -> Any:
    """For a point outside the box along an axis, coming back is a crossing too."""
    zero, one = like(u, 0), like(u, 1)
    side = where(u > count, one, where(u < zero, -one, zero))
    height = side * (where(u > count, u - count, u) + shift)
    return urgency(
        height, (side * rates[0], side * rates[1], side * rates[2], side * rates[3]), horizon, margin
    )


@portable
def _box_urgency(
    u: Vector, counts: Vector, shift: Vector, s: Series, horizon: Any, margin: Any, ndim: int
) -> Any:
    x, y, z = transposed((s[0], s[1], s[2]))
    most = _entry_urgency(u[0], counts[0], shift[0], (x[0], x[1], x[2], s[3][0]), horizon, margin)
    most = max(most, _entry_urgency(u[1], counts[1], shift[1], (y[0], y[1], y[2], s[3][1]), horizon, margin))
    if ndim > 2:
        most = max(
            most, _entry_urgency(u[2], counts[2], shift[2], (z[0], z[1], z[2], s[3][2]), horizon, margin)
        )
    return most


@portable
def stride(
    cell: tuple[Vector, Four, Matrix],
    motion: Motion,
    progress: tuple[Vector, Any],
    counts: Vector,
    margin: Any,
    outside: bool,
    ndim: int,
) -> tuple[Vector, Any]:
    """More `progress`, which is the shift and the time since the path came to `cell`.

    `cell` is that first position, with its weights and their slopes. `outside` is false if it is in the box.
    """
    (u, weights, slopes), (velocity, jacobian, span), (shift, elapsed) = cell, motion, progress
    series = _series(jacobian, add(velocity, multiply(jacobian, shift, ndim)), ndim)
    horizon = span - elapsed
    most = _cell_urgency(weights, slopes, shift, series, horizon, margin, ndim)
    if outside:
        most = max(most, _box_urgency(u, counts, shift, series, horizon, margin, ndim))
    cut_short = most * horizon > like(span, 1)
    t = where(cut_short, like(span, 1) / most, horizon)
    return add(shift, _travelled(series, t)), where(cut_short, elapsed + t, span)


@portable
def gauss_node(node: int, t: Any) -> tuple[Any, Any]:
    """One of three times in [0, t], and its weight in an integral."""
    place = like(t, _NODE) + like(t, node) * like(t, 0.5 - _NODE)
    return t * place, t * (like(t, 8 / 18) if node == 1 else like(t, 5 / 18))


@portable
def _shared_out(totals: Four, weights: Four, gained: Vector, force: Vector, ndim: int) -> Four:
    lost = gained[0] + gained[1] + gained[2] if ndim > 2 else gained[0] + gained[1]
    return (
        add_scaled(totals[0], weights[0] - lost, force),
        add_scaled(totals[1], weights[1] + gained[0], force),
        add_scaled(totals[2], weights[2] + gained[1], force),
        add_scaled(totals[3], weights[3] + gained[2], force),
    )


@portable
def carry_adjoint(
    weights: Four,
    slopes: Matrix,
    motion: Motion,
    adjoint: Vector,
    pace: Vector,
    t: Any,
    wanted: bool,
    ndim: int,
) -> tuple[Vector, Four]:
    """Along a segment of the reversed flow: the last adjoint, and each corner's gradient if wanted."""
    velocity, jacobian, _ = motion
    minus, nothing = like(t, -1), (like(t, 0), like(t, 0), like(t, 0))
    columns = transposed((scale(minus, jacobian[0]), scale(minus, jacobian[1]), scale(minus, jacobian[2])))
    change = _series(columns, multiply(columns, adjoint, ndim), ndim)
    totals = nothing, nothing, nothing, nothing
    if wanted:
        path = _series(jacobian, velocity, ndim)
        for node in range(3):
            s, share = gauss_node(node, t)
            force = times(scale(-share, pace), add(adjoint, _travelled(change, s)))
            totals = _shared_out(totals, weights, multiply(slopes, _travelled(path, s), ndim), force, ndim)
    return add(adjoint, _travelled(change, t)), totals
