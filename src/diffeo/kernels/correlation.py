"""The steps of local correlation that lie between its sums over windows.

A row is one channel of one image, and the fixed arrays repeat over the rows. `standard[channel]` holds the
offset and gain that bring the moving values to mean 0 and variance 1.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import like


@portable
def _products(item: int, out: Array, predicted: Array, fixed: Array, offset: Any, gain: Any) -> None:
    value = (predicted[item] - offset) * gain
    weighted = fixed[0, item] * value
    out[0, item], out[1, item], out[2, item] = weighted, weighted * value, weighted * fixed[1, item]


@Kernel
def products(row: int, item: int, out: Array, predicted: Array, fixed: Array, standard: Array) -> None:
    """`out[row]` is w·m, w·m² and w·m·f. `fixed[row]` begins with the weights w and the values f."""
    channel = row % len(standard)
    _products(
        item, out[row], predicted[row], fixed[row % len(fixed)], standard[channel, 0], standard[channel, 1]
    )


@products.cpu_loop
def _products_loop(
    row: int, start: int, stop: int, out: Array, predicted: Array, fixed: Array, standard: Array
) -> None:
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    own = out[row], predicted[row], fixed[row % len(fixed)]
    for item in range(np.uintp(start), np.uintp(stop)):
        _products(item, own[0], own[1], own[2], offset, gain)


@portable
def _compare_window(item: int, sums: Array, fixed: Array, floor: Any) -> Any:
    """w·(1 - correlation²). Its derivatives by the window's three sums take their place."""
    weight, inverse_count = fixed[0, item], fixed[2, item]
    fixed_mean, fixed_precision = fixed[3, item], fixed[4, item]
    mean = sums[0, item] * inverse_count
    variance = max(sums[1, item] * inverse_count - mean * mean, like(floor, 0)) + floor
    covariance = sums[2, item] * inverse_count - mean * fixed_mean + floor
    slope = covariance / variance
    share = weight * inverse_count * fixed_precision * slope
    sums[0, item] = (share + share) * (fixed_mean - slope * mean)
    sums[1, item] = share * slope
    sums[2, item] = -(share + share)
    return weight * (like(floor, 1) - slope * covariance * fixed_precision)


@SumKernel
def compare_windows(row: int, item: int, total: Array, sums: Array, fixed: Array, floor: Any) -> None:
    """`fixed[row]` goes on with each window's 1 / Σw, its mean of f, and 1 / (its variance + floor)."""
    accumulate(total, 0, np.float64(_compare_window(item, sums[row], fixed[row % len(fixed)], floor)))


@compare_windows.cpu_loop
def _compare_windows_loop(
    row: int, start: int, stop: int, total: Array, sums: Array, fixed: Array, floor: Any
) -> None:
    own_sums, own_fixed, found = sums[row], fixed[row % len(fixed)], 0.0
    for item in range(np.uintp(start), np.uintp(stop)):
        found += _compare_window(item, own_sums, own_fixed, floor)
    total[0] += found


@portable
def _slope(item: int, sums: Array, predicted: Array, fixed: Array, offset: Any, gain: Any) -> Any:
    value = (predicted[item] - offset) * gain
    chained = sums[0, item] + (value + value) * sums[1, item] + fixed[1, item] * sums[2, item]
    return gain * fixed[0, item] * chained


@Kernel
def slopes(
    row: int, item: int, out: Array, sums: Array, predicted: Array, fixed: Array, standard: Array
) -> None:
    """The transpose of `products`."""
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    out[row, item] = _slope(item, sums[row], predicted[row], fixed[row % len(fixed)], offset, gain)


@slopes.cpu_loop
def _slopes_loop(
    row: int, start: int, stop: int, out: Array, sums: Array, predicted: Array, fixed: Array, standard: Array
) -> None:
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    own = out[row], sums[row], predicted[row], fixed[row % len(fixed)]
    for item in range(np.uintp(start), np.uintp(stop)):
        own[0][item] = _slope(item, own[1], own[2], own[3], offset, gain)
