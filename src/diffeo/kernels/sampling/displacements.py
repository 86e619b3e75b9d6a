"""The map x ↦ x + u(x) of a `(ndim, size)` field that is read linearly.

`placement` describes the last arguments.
"""

import math
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.cpab.simplices import combine, multiply
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point, write_point
from diffeo.kernels.lanes.choices import anywhere, where
from diffeo.kernels.lanes.values import in_lanes, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.sampling.interpolation import linear
from diffeo.kernels.sampling.placement import in_world, place_of
from diffeo.kernels.vectors import Vector, add, add_scaled, cross, dot, like, scale, subtract

_NEWTON_STEPS = 60
_SINGULAR = 1e-6
_STUCK = 0.05  # A step that has shrunk below this is on a crease between samples, and is pushed over it.


@portable
def _mapped(x: Vector, field: Array, frame: Any, shape: Any, knots: Any) -> tuple[Vector, Any]:
    """x + u(x), and the rows of its Jacobian, which is the identity's for the axes that there are not."""
    ndim, zero, one, place = len(shape), like(x[0], 0), like(x[0], 1), place_of(x, frame, shape, knots)
    a, b, c = (one, zero, zero), (zero, one, zero), (zero, zero, one)
    u, along = linear(field[0], place, shape)
    v, w, a = zero, zero, add(a, in_world(along, place, frame, ndim))
    if ndim > 1:
        v, along = linear(field[1], place, shape)
        b = add(b, in_world(along, place, frame, ndim))
    if ndim > 2:
        w, along = linear(field[2], place, shape)
        c = add(c, in_world(along, place, frame, ndim))
    return add(x, (u, v, w)), (a, b, c)


@portable
def _either(condition: Any, a: Vector, b: Vector) -> Vector:
    return where(condition, a[0], b[0]), where(condition, a[1], b[1]), where(condition, a[2], b[2])


@portable
def _inverse_columns(rows: Any) -> Any:
    """Those of the identity stand in where there is no inverse."""
    a, b, c = rows
    zero, one, determinant = like(a[0], 0), like(a[0], 1), dot(a, cross(b, c), 3)
    regular, factor = abs(determinant) > like(one, _SINGULAR), one / determinant
    return (
        _either(regular, scale(factor, cross(b, c)), (one, zero, zero)),
        _either(regular, scale(factor, cross(c, a)), (zero, one, zero)),
        _either(regular, scale(factor, cross(a, b)), (zero, zero, one)),
    )


@in_lanes
@Kernel
def displace(
    row: int, item: Any, moved: Array, field: Array, points: Array, frame: Any, shape: Any, knots: Any
) -> None:
    x = read_point(points, row, item, shape)
    write_point(moved, row, item, shape, _mapped(x, field, frame, shape, knots)[0])


@in_lanes
@Kernel
def undisplace(
    row: int,
    item: Any,
    found: Array,
    errors: Array,
    close: Any,
    field: Array,
    points: Array,
    frame: Any,
    shape: Any,
    knots: Any,
) -> None:
    """Newton's method, until the squared error is `close`. A step that does not help is halved."""
    target = read_point(points, row, item, shape)
    zero, one, enough = like(target[0], 0), like(target[0], 1), like(target[0], close)
    x, direction, step, error = target, (zero, zero, zero), one, like(one, math.inf)
    for attempt in range(_NEWTON_STEPS):
        trial = add_scaled(x, -step, direction)
        image, jacobian = _mapped(trial, field, frame, shape, knots)
        miss = subtract(image, target)
        if attempt == 0:  # The target's own displacement is a better start than its Jacobian.
            direction = miss
            continue
        square = dot(miss, miss, len(shape))
        taken = (error > enough) & (where(step < like(one, _STUCK), zero, square) < error)
        x, error = _either(taken, trial, x), where(taken, square, error)
        if not anywhere(error > enough):
            break
        direction = _either(taken, combine(miss, _inverse_columns(jacobian), 3), direction)
        step = where(taken, one, like(one, 0.5) * step)
    write_point(found, row, item, shape, x)
    write(errors, (row, item), error)


@in_lanes
@Kernel
def pull_back(
    row: int,
    item: Any,
    out: Array,
    cotangent: Array,
    inverted: bool,
    field: Array,
    points: Array,
    frame: Any,
    shape: Any,
    knots: Any,
) -> None:
    """Through the map at `points`, or through its inverse to them."""
    rows = _mapped(read_point(points, min(row, len(points) - 1), item, shape), field, frame, shape, knots)[1]
    seed = read_point(cotangent, row, item, shape)
    pulled = multiply(_inverse_columns(rows), seed, 3) if inverted else combine(seed, rows, 3)
    write_point(out, row, item, shape, pulled)
