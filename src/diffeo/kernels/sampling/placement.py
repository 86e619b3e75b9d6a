"""Where a point lies among an image's samples, for lanes or for one point.

`frame` is the flat 4×3 map from the world to the grid's axes: the origin, then a row for each array axis.
`knots` is empty for even sampling. Otherwise its one array holds each axis's coordinates in turn, and the
first and last pieces continue beyond them. Images have two samples or more along each axis of `shape`.

Results are in order of the array's axes, with the *last* in place 2, and zeros for axes that it lacks.
"""

from typing import Any, TypeAlias

from diffeo.kernels.compiler import portable
from diffeo.kernels.lanes.access import floor
from diffeo.kernels.lanes.choices import where
from diffeo.kernels.lanes.tables import look_up
from diffeo.kernels.vectors import Vector, add_scaled, dot, like, scale, subtract

# The cell's first sample, the share of the way to the next, and that share's slope along the grid's axis.
Place: TypeAlias = tuple[Vector, Vector, Vector]


@portable
def _row(example: Any, frame: Any, row: int) -> Vector:
    return like(example, frame[3 * row]), like(example, frame[3 * row + 1]), like(example, frame[3 * row + 2])


@portable
def index_along(point: Vector, frame: Any, shape: Any, knots: Any, axis: int) -> tuple[Any, Any]:
    """The fractional index along an array axis, and its slope."""
    offset, one = subtract(point, _row(point[0], frame, 0)), like(point[0], 1)
    position = dot(offset, _row(one, frame, axis + 1), len(shape))
    if len(knots) == 0:
        return position, one
    coordinates = knots[0][(shape[0] if axis > 0 else 0) + (shape[len(shape) - 2] if axis > 1 else 0) :]
    cell, size = like(one, 0), shape[axis] - 1
    while size > 1:
        further = cell + like(one, size >> 1)
        cell = where(look_up(coordinates, further) <= position, further, cell)
        size -= size >> 1
    low, high = look_up(coordinates, cell), look_up(coordinates, cell + one)
    width = where(high > low, high - low, one)  # float32 may not tell two knots apart.
    return cell + (position - low) / width, one / width


@portable
def _place_along(point: Vector, frame: Any, shape: Any, knots: Any, axis: int) -> Vector:
    zero = like(point[0], 0)
    if axis < 0:
        return zero, zero, zero
    index, slope = index_along(point, frame, shape, knots, axis)
    clamped = where(index > zero, min(index, like(zero, shape[axis] - 1)), zero)  # NaN lands inside.
    cell = min(floor(clamped), like(zero, shape[axis] - 2))
    return cell, clamped - cell, where(clamped == index, slope, zero)


@portable
def place_of(point: Vector, frame: Any, shape: Any, knots: Any) -> Place:
    """Beyond its border an image repeats its edge, so the slope there is zero."""
    a = _place_along(point, frame, shape, knots, len(shape) - 3)
    b = _place_along(point, frame, shape, knots, len(shape) - 2)
    c = _place_along(point, frame, shape, knots, len(shape) - 1)
    return (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2])


@portable
def in_world(along: Vector, place: Place, frame: Any, ndim: int) -> Vector:
    """A gradient by world coordinates, from that by the shares."""
    total = scale(along[2] * place[2][2], _row(along[2], frame, ndim))
    if ndim > 1:
        total = add_scaled(total, along[1] * place[2][1], _row(along[2], frame, ndim - 1))
    if ndim > 2:
        total = add_scaled(total, along[0] * place[2][0], _row(along[2], frame, 1))
    return total


@portable
def layout_of(shape: Any, taps: int) -> tuple[Vector, int]:
    """The strides of an image with a margin for `taps` neighbours, and where its last cell starts.

    float32 cannot count the cells of a very long axis, so offsets are limited as integers too.
    """
    ndim, margin = len(shape), taps - 2
    line = shape[ndim - 1] + margin if ndim > 1 else 0
    plane = line * (shape[max(ndim - 2, 0)] + margin) if ndim > 2 else 0
    return (plane, line, 1), (shape[0] - 2) * plane + (shape[max(ndim - 2, 0)] - 2) * line + shape[
        ndim - 1
    ] - 2


@portable
def start_of(place: Place, layout: Any) -> int:
    """The offset of one point's first neighbour."""
    (cell, _, _), (strides, last) = place, layout
    return max(0, min(int(cell[0]) * strides[0] + int(cell[1]) * strides[1] + int(cell[2]), last))
