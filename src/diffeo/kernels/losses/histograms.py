"""Joint histograms that are smooth in the moving values, and their adjoint.

A row is one channel of one image, and the fixed arrays repeat over the rows. `scaling[channel]` holds the
offset and gain that turn a moving value into a position from 0 to `columns - 3`. `cells` holds where each
fixed value's line of the flat histogram begins.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import like


@portable
def _locate(value: Any, offset: Any, gain: Any, columns: int) -> tuple[int, Any, Any]:
    """The first of three bins, the place `t` within the middle one, and t's derivative."""
    position, zero, top = (value - offset) * gain, like(value, 0), like(value, columns - 3)
    clamped = position if position > zero else zero
    clamped = clamped if clamped < top else top
    first = int(clamped)
    return first, clamped - like(value, first), gain if clamped == position else zero


@SumKernel
def joint_histogram(
    row: int,
    item: int,
    sums: Array,
    predicted: Array,
    cells: Array,
    weights: Array,
    scaling: Array,
    columns: int,
) -> None:
    """Spreads each weight over three bins by a quadratic B-spline."""
    channel, own = row % len(scaling), row % len(cells)
    first, t, _ = _locate(predicted[row, item], scaling[channel, 0], scaling[channel, 1], columns)
    first += cells[own, item]
    weight, after = np.float64(weights[own, item]), np.float64(t)
    low, high = 0.5 * (1 - after) * (1 - after), 0.5 * after * after
    accumulate(sums, first, weight * low)
    accumulate(sums, first + 1, weight * (1 - low - high))
    accumulate(sums, first + 2, weight * high)


@Kernel
def histogram_slopes(
    row: int,
    item: int,
    out: Array,
    cotangent: Array,
    predicted: Array,
    cells: Array,
    weights: Array,
    scaling: Array,
    columns: int,
) -> None:
    channel, own = row % len(scaling), row % len(cells)
    first, t, gain = _locate(predicted[row, item], scaling[channel, 0], scaling[channel, 1], columns)
    first += cells[own, item]
    low, middle, high = cotangent[row, first], cotangent[row, first + 1], cotangent[row, first + 2]
    out[row, item] = weights[own, item] * gain * ((like(t, 1) - t) * (middle - low) + t * (high - middle))
