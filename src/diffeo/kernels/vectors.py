"""Points and vectors of up to three dimensions, inside kernels.

A vector is always a 3-tuple. `ndim` is a constant after inlining, so the compiler drops unused components.
"""

from typing import Any, TypeAlias

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array

Vector: TypeAlias = tuple[Any, Any, Any]


@portable
def like(example: Any, value: Any) -> Any:
    """`value` in the precision of `example`. A bare literal would turn float32 into float64."""
    return type(example)(value)


@portable
def load(flat: Array, start: Any, ndim: int) -> Vector:
    """The vector at `flat[start : start + ndim]`."""
    x = flat[start]
    zero = like(x, 0)
    return x, flat[start + 1] if ndim > 1 else zero, flat[start + 2] if ndim > 2 else zero


@portable
def load_point(points: Array, row: int, item: int, ndim: int) -> Vector:
    """A point of a `(rows, items, ndim)` array. An array of one row is shared by all rows."""
    row = min(row, points.shape[0] - 1)
    x = points[row, item, 0]
    zero = like(x, 0)
    return x, points[row, item, 1] if ndim > 1 else zero, points[row, item, 2] if ndim > 2 else zero


@portable
def store_point(points: Array, row: int, item: int, value: Vector, ndim: int) -> None:
    points[row, item, 0] = value[0]
    if ndim > 1:
        points[row, item, 1] = value[1]
    if ndim > 2:
        points[row, item, 2] = value[2]


@portable
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@portable
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@portable
def scale(factor: Any, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@portable
def add_scaled(a: Vector, factor: Any, b: Vector) -> Vector:
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@portable
def dot(a: Vector, b: Vector, ndim: int) -> Any:
    total = a[0] * b[0]
    if ndim > 1:
        total += a[1] * b[1]
    if ndim > 2:
        total += a[2] * b[2]
    return total


@portable
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
