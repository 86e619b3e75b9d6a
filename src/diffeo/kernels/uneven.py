"""Fractional indices on unevenly sampled axes."""

from typing import Any

from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel


@Kernel
def uneven_indices(
    row: int, item: int, indices: Array, slopes: Array, points: Array, knots: Array, frame: Any, shape: Any
) -> None:
    """`knots` holds each axis's coordinates in turn. The first and last pieces continue beyond them."""
    first = 0
    for axis in range(len(shape)):
        position = 0.0
        for k in range(len(shape)):
            position += frame[3 + 3 * axis + k] * (points[row, item, k] - frame[k])
        low, high = first, first + shape[axis] - 1
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if knots[middle] < position else (low, middle)
        slope = 1 / (knots[high] - knots[low]) if high > low else 1.0
        indices[row, item, axis] = low - first + (position - knots[low]) * slope
        slopes[row, item, axis] = slope
        first += shape[axis]
