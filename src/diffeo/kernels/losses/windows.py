"""Sums over a sliding window, with zeros beyond the border."""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import like


@portable
def _reach(index: int, radius: int, length: int) -> tuple[int, int]:
    return max(index - radius, 0), min(index + radius + 1, length)


@Kernel
def window_sums(row: int, item: int, out: Array, values: Array, shape: Any, window: Any) -> None:
    """`values` is `(rows, size)`, on a `shape` of three axes. The window's odd side is `len(window)`."""
    radius = len(window) // 2
    line, k = item // shape[2], item % shape[2]
    first_plane, last_plane = _reach(line // shape[1], radius, shape[0])
    first_line, last_line = _reach(line % shape[1], radius, shape[1])
    total = like(values[row, item], 0)
    for i in range(first_plane, last_plane):
        for j in range(first_line, last_line):
            start = (i * shape[1] + j) * shape[2] + k - radius
            for tap in range(len(window)):  # A constant count unrolls, so that the loads overlap.
                if 0 <= k + tap - radius < shape[2]:
                    total += values[row, np.uintp(start + tap)]
    out[row, item] = total


@window_sums.cpu_loop
def _window_sums_loop(
    row: int, start: int, stop: int, out: Array, values: Array, shape: Any, window: Any
) -> None:
    """Takes the planes that begin in the piece, and sums along one axis after another within the cache."""
    radius, width, area = len(window) // 2, shape[2], shape[1] * shape[2]
    planes = range((start + area - 1) // area, (stop + area - 1) // area)
    if len(planes) == 0:
        return
    across_planes = np.zeros(area + 2 * radius * width, values.dtype)
    across_lines = np.zeros(area + 2 * radius, values.dtype)
    middle = across_planes[radius * width :]
    for plane in planes:
        first, last = _reach(plane, radius, shape[0])
        if last - first == len(window):
            _strided_sums(middle, values[row, first * area :], area, area, window)
        else:
            _strided_sums(middle, values[row, first * area :], area, area, (0,))
            for other in range(first + 1, last):
                for k in range(area):
                    middle[k] += values[row, np.uintp(other * area + k)]
        _strided_sums(across_lines[radius:], across_planes, area, width, window)
        _strided_sums(out[row, plane * area :], across_lines, area, 1, window)
        _mend_line_ends(out[row, plane * area :], across_lines[radius:], area, width, radius)


@cpu_helper
def _strided_sums(out: Array, values: Array, count: int, stride: int, window: Any) -> None:
    for k in range(count):
        total = values[k]
        for tap in range(1, len(window)):
            total += values[np.uintp(k + tap * stride)]
        out[k] = total


@cpu_helper
def _mend_line_ends(out: Array, values: Array, area: int, width: int, radius: int) -> None:
    """Redo the sums that ran over into the next line."""
    for first in range(0, area, width):
        last = first + width - 1
        head = tail = like(values[0], 0)
        for k in range(2 * radius):
            if k < width:
                head += values[np.uintp(first + k)]
                tail += values[np.uintp(last - k)]
            if radius <= k < width + radius:
                out[np.uintp(first + k - radius)] = head
                out[np.uintp(last - k + radius)] = tail
