"""The coefficients of the cubic B-spline through mirrored samples: a tridiagonal solve along one axis."""

from typing import Any

from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import LANES, read, span, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import like


@Kernel
def solve_lines(row: int, item: Any, values: Array, pivots: Array) -> None:
    """In place, along the middle axis of `values`, whose first and last entries are the margin.

    The equations are c₋ + 4c + c₊ = 6v, halved at both ends. `pivots` holds one over each pivot.
    """
    count = len(pivots)
    carried = like(read(values, (row, 0, item)), 0)
    for k in range(count):
        gain = like(pivots[k], 6 if 0 < k < count - 1 else 3) * pivots[k]
        carried = gain * read(values, (row, k + 1, item)) - pivots[k] * carried
        write(values, (row, k + 1, item), carried)
    for k in range(count - 2, -1, -1):
        carried = read(values, (row, k + 1, item)) - pivots[k] * carried
        write(values, (row, k + 1, item), carried)
    write(values, (row, 0, item), read(values, (row, 2, item)))
    write(values, (row, count + 1, item), read(values, (row, count - 1, item)))


_solve_line = solve_lines.body


@solve_lines.cpu_loop
def _solve_in_lanes(row: int, start: int, stop: int, values: Array, pivots: Array) -> None:
    """Along the last axis a line has no neighbours in memory."""
    if values.shape[2] == 1:
        _solve_line(row, 0, values, pivots)
    else:
        for item in range(start, stop, LANES):
            _solve_line(row, span(item, stop - item), values, pivots)
