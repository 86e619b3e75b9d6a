"""A banded matrix applied along one axis of an array."""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import cpu_helper
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import like

_SHORT_LINE = 8


@Kernel
def banded(
    row: int, item: int, out: Array, values: Array, sources: Array, weights: Array, length: int, inner: int
) -> None:
    """out[a, m, b] = Σₜ weights[m, t] · values[a, sources[m, t], b], for an even number of taps t.

    `out` and `values` are flat. `values` has `length` entries along the axis, and `inner` after it.
    """
    line = item // inner
    outer = line // len(weights)
    position = line - outer * len(weights)
    first = outer * length * inner + item - line * inner
    total = like(values[0], 0)
    for tap in range(weights.shape[1]):
        total += weights[position, tap] * values[first + sources[position, tap] * inner]
    out[item] = total


@banded.cpu_loop
def _banded_loop(
    row: int,
    start: int,
    stop: int,
    out: Array,
    values: Array,
    sources: Array,
    weights: Array,
    length: int,
    inner: int,
) -> None:
    """Takes the lines that begin in the piece."""
    first_line = (start + inner - 1) // inner
    outer, position = divmod(first_line, len(weights))
    for line in range(first_line, (stop + inner - 1) // inner):
        first = outer * length * inner
        if inner < _SHORT_LINE:
            for k in range(inner):
                total = like(values[0], 0)
                for tap in range(0, weights.shape[1], 2):
                    a = values[np.uintp(first + sources[position, tap] * inner + k)]
                    b = values[np.uintp(first + sources[position, tap + 1] * inner + k)]
                    total += weights[position, tap] * a + weights[position, tap + 1] * b
                out[np.uintp(line * inner + k)] = total
        else:
            for tap in range(0, weights.shape[1], 2):
                starts = first + sources[position, tap] * inner, first + sources[position, tap + 1] * inner
                pair = weights[position, tap], weights[position, tap + 1]
                _add_two_lines(out, line * inner, values, starts, pair, inner, tap == 0)
        position += 1
        if position == len(weights):
            outer, position = outer + 1, 0


@cpu_helper
def _add_two_lines(out: Array, at: int, values: Array, starts: Any, pair: Any, n: int, fresh: bool) -> None:
    for k in range(n):
        total = pair[0] * values[np.uintp(starts[0] + k)] + pair[1] * values[np.uintp(starts[1] + k)]
        out[np.uintp(at + k)] = total if fresh else out[np.uintp(at + k)] + total
