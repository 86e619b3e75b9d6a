"""Correlation over a whole image, and the steps of local correlation between its sums over windows.

A row is one channel of one image, and the fixed arrays repeat over the rows. `standard[channel]` holds the
offset and gain that bring the moving values to mean 0 and variance 1.
"""

import math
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
    covariance = sums[2, item] * inverse_count - mean * fixed_mean
    covariance += floor if covariance >= 0 else -floor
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
def _slope(item: int, by_sums: Any, predicted: Array, fixed: Array, offset: Any, gain: Any) -> Any:
    value = (predicted[item] - offset) * gain
    chained = by_sums[0] + (value + value) * by_sums[1] + fixed[1, item] * by_sums[2]
    return gain * fixed[0, item] * chained


@Kernel
def slopes(
    row: int, item: int, out: Array, sums: Array, predicted: Array, fixed: Array, standard: Array
) -> None:
    """The transpose of `products`."""
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    by_sums = sums[row, 0, item], sums[row, 1, item], sums[row, 2, item]
    out[row, item] = _slope(item, by_sums, predicted[row], fixed[row % len(fixed)], offset, gain)


@slopes.cpu_loop
def _slopes_loop(
    row: int, start: int, stop: int, out: Array, sums: Array, predicted: Array, fixed: Array, standard: Array
) -> None:
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    own = out[row], sums[row], predicted[row], fixed[row % len(fixed)]
    for item in range(np.uintp(start), np.uintp(stop)):
        by_sums = own[1][0, item], own[1][1, item], own[1][2, item]
        own[0][item] = _slope(item, by_sums, own[2], own[3], offset, gain)


@portable
def _whole_products(
    item: int, predicted: Array, fixed: Array, offset: Any, gain: Any
) -> tuple[Any, Any, Any]:
    value = np.float64((predicted[item] - offset) * gain)
    weighted = fixed[0, item] * value
    return weighted, weighted * value, weighted * fixed[1, item]


@SumKernel
def moments(row: int, item: int, sums: Array, predicted: Array, fixed: Array, standard: Array) -> None:
    """The sums of `products` over the whole row."""
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    first, second, mixed = _whole_products(item, predicted[row], fixed[row % len(fixed)], offset, gain)
    accumulate(sums, 0, first)
    accumulate(sums, 1, second)
    accumulate(sums, 2, mixed)


@moments.cpu_loop
def _moments_loop(
    row: int, start: int, stop: int, sums: Array, predicted: Array, fixed: Array, standard: Array
) -> None:
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    own, own_fixed = predicted[row], fixed[row % len(fixed)]
    first = second = mixed = 0.0
    for item in range(np.uintp(start), np.uintp(stop)):
        found = _whole_products(item, own, own_fixed, offset, gain)
        first, second, mixed = first + found[0], second + found[1], mixed + found[2]
    sums[0], sums[1], sums[2] = first, second, mixed


@portable
def _compare_whole(sums: Array, count: Any, signed: bool, example: Any) -> Any:
    """The loss, for fixed values of mean 0 and variance 1, and its derivatives by the three sums."""
    mean = sums[0] / count
    deviation = math.sqrt(max(sums[1] / count - mean * mean, 0.0) + 1e-6)
    rho = sums[2] / count / deviation
    by_mixed = (-2.0 if signed else -2 * rho) / deviation
    by_second = -0.5 * by_mixed * rho / deviation
    slopes = like(example, -2 * mean * by_second), like(example, by_second), like(example, by_mixed)
    return count * (2 - 2 * rho if signed else 1 - rho * rho), slopes


@Kernel
def whole_slopes(
    row: int,
    item: int,
    out: Array,
    losses: Array,
    sums: Array,
    predicted: Array,
    fixed: Array,
    standard: Array,
    counts: Array,
    signed: bool,
) -> None:
    """The gradient and each row's loss, from its `moments`. `counts` holds the total weights."""
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    loss, by_sums = _compare_whole(sums[row], counts[row % len(counts)], signed, gain)
    out[row, item] = _slope(item, by_sums, predicted[row], fixed[row % len(fixed)], offset, gain)
    if item == 0:
        losses[row] = loss


@whole_slopes.cpu_loop
def _whole_slopes_loop(
    row: int,
    start: int,
    stop: int,
    out: Array,
    losses: Array,
    sums: Array,
    predicted: Array,
    fixed: Array,
    standard: Array,
    counts: Array,
    signed: bool,
) -> None:
    offset, gain = standard[row % len(standard), 0], standard[row % len(standard), 1]
    loss, by_sums = _compare_whole(sums[row], counts[row % len(counts)], signed, gain)
    own = out[row], predicted[row], fixed[row % len(fixed)]
    for item in range(np.uintp(start), np.uintp(stop)):
        own[0][item] = _slope(item, by_sums, own[1], own[2], offset, gain)
    if start == 0:
        losses[row] = loss
