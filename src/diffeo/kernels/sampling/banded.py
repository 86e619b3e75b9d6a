"""A banded matrix applied along one axis of an array."""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import LANES, read, span, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import like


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
        if inner <= 3:
            x = y = z = like(values[0], 0)
            for tap in range(0, weights.shape[1], 2):
                for own in (tap, tap + 1):
                    weight, at = weights[position, own], first + sources[position, own] * inner
                    x += weight * values[np.uintp(at)]
                    y += weight * values[np.uintp(at + inner // 2)]
                    z += weight * values[np.uintp(at + inner - 1)]
            at = line * inner
            out[np.uintp(at)], out[np.uintp(at + inner // 2)], out[np.uintp(at + inner - 1)] = x, y, z
        else:
            for tap in range(0, weights.shape[1], 2):
                starts = first + sources[position, tap] * inner, first + sources[position, tap + 1] * inner
                pair = weights[position, tap], weights[position, tap + 1]
                _add_two_lines(out, line * inner, values, starts, pair, inner, tap == 0)
        position += 1
        if position == len(weights):
            outer, position = outer + 1, 0


@portable
def _add_two_lines(out: Array, at: int, values: Array, starts: Any, pair: Any, n: int, fresh: bool) -> None:
    for k in range(0, n, LANES):
        here, first, second = span(at + k, n - k), span(starts[0] + k, n - k), span(starts[1] + k, n - k)
        total = pair[0] * read(values, (first,)) + pair[1] * read(values, (second,))
        write(out, (here,), total if fresh else total + read(out, (here,)))
