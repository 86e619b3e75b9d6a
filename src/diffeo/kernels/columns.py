"""Scratch space in which the CPU moves many points through a piecewise-affine field at once.

A point's steps wait on each other, and reading its cell cannot be vectorised. So each step is cut into passes
over a block of lanes: arithmetic passes, which vectorise, and short scalar ones that read or add to vertices.
All columns lie in one array at constant distances, which tells the compiler that they do not overlap.
"""

from typing import Any, TypeAlias

import numpy as np

from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.vectors import Vector

LANES = 128
_PITCH = LANES + 16  # Not a power of two, which would crowd the columns into a few cache sets.

Four: TypeAlias = tuple[Any, Any, Any, Any]


@cpu_helper
def new_lanes(example: Array, columns: int) -> tuple[Array, Array]:
    """Columns of floats, and five of indices: enough for a simplex and a point."""
    return np.zeros(columns * _PITCH, example.dtype), np.zeros(5 * _PITCH, np.uint32)


@portable
def padded(count: int) -> int:
    """Whole vectors, so that no lane takes the slow scalar remainder. Spare lanes hold harmless leftovers."""
    return min((count + 15) & -16, LANES)


@portable
def get(lanes: Array, column: int, k: int) -> Any:
    return lanes[column * _PITCH + k]


@portable
def put(lanes: Array, column: int, k: int, value: Any) -> None:
    lanes[column * _PITCH + k] = value


@portable
def get_vector(lanes: Array, column: int, k: int) -> Vector:
    return get(lanes, column, k), get(lanes, column + 1, k), get(lanes, column + 2, k)


@portable
def put_vector(lanes: Array, column: int, k: int, value: Vector, ndim: int) -> None:
    put(lanes, column, k, value[0])
    put(lanes, column + 1, k, value[1])
    if ndim > 2:
        put(lanes, column + 2, k, value[2])


@portable
def get_four(lanes: Array, column: int, k: int) -> Four:
    return (
        get(lanes, column, k),
        get(lanes, column + 1, k),
        get(lanes, column + 2, k),
        get(lanes, column + 3, k),
    )


@portable
def put_four(lanes: Array, column: int, k: int, value: Four, ndim: int) -> None:
    put_vector(lanes, column, k, (value[0], value[1], value[2]), 3)
    if ndim > 2:
        put(lanes, column + 3, k, value[3])
