"""Reading images without making new values. The arguments are as in `interpolation`.

Samples are only compared and copied, so unsigned integers stand in for every type of their size.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel
from diffeo.kernels.placement import layout_of, place_of, start_of
from diffeo.kernels.vectors import Vector, like, load_point


@portable
def _corner(image: Array, start: int, strides: Any, corner: int) -> Any:
    """Bit 0 of `corner` stands for the last axis."""
    return image[np.uintp(start + (corner & 1) + (corner >> 1 & 1) * strides[1] + (corner >> 2) * strides[0])]


@portable
def _weight(t: Vector, corner: int) -> Any:
    one = like(t[0], 1)
    across = (t[0] if corner & 4 else one - t[0]) * (t[1] if corner & 2 else one - t[1])
    return across * (t[2] if corner & 1 else one - t[2])


@portable
def _support(label: Any, image: Array, start: int, strides: Any, t: Vector, corners: int) -> Any:
    """The linear weight of the corners that hold `label`."""
    total = like(t[0], 0)
    for corner in range(corners):
        total += _weight(t, corner) * like(total, _corner(image, start, strides, corner) == label)
    return total


@Kernel
def pick(
    row: int,
    item: int,
    out: Array,
    images: Array,
    by_majority: bool,
    points: Array,
    frame: Any,
    shape: Any,
    knots: Any,
) -> None:
    """The nearest sample, or the value with the greatest linear weight, which is mostly the same."""
    place, layout = (
        place_of(load_point(points, row, item, len(shape)), frame, shape, knots),
        layout_of(shape, 2),
    )
    start, strides, t, corners = start_of(place, layout), layout[0], place[1], 1 << len(shape)
    half = like(t[0], 0.5)
    nearest = 4 * (t[0] >= half) + 2 * (t[1] >= half) + (t[2] >= half)
    for channel in range(images.shape[1]):
        image = images[min(row, len(images) - 1), channel]
        found = _corner(image, start, strides, nearest)
        most = _support(found, image, start, strides, t, corners) if by_majority else like(half, 1)
        for corner in range(corners if most < half else 0):
            rival = _corner(image, start, strides, corner)
            support = _support(rival, image, start, strides, t, corners)
            found, most = (rival, support) if support > most else (found, most)
        out[row, channel, item] = found
