"""Squared differences, plain or saturating, with their gradient."""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import SumKernel, accumulate
from diffeo.kernels.vectors import like


@portable
def penalty_and_slope(predicted: Any, target: Any, weight: Any, saturation: Any) -> tuple[Any, Any]:
    """r² / (1 + saturation · r²) and its derivative, both weighted. A NaN target gives zeros."""
    residual = predicted - target if target == target else like(predicted, 0)
    damping = like(predicted, 1) / (like(predicted, 1) + saturation * residual * residual)
    damped = weight * damping * residual
    return damped * residual, (damped + damped) * damping


@SumKernel
def differences(
    row: int,
    item: int,
    sums: Array,
    predicted: Array,
    targets: Array,
    weights: Array,
    saturation: Any,
    gradient: Array,
) -> None:
    """`predicted` and `gradient` are `(rows, channels, n)`. `targets` and `weights` may have one row."""
    weight = weights[min(row, weights.shape[0] - 1), item]
    for channel in range(predicted.shape[1]):
        target = targets[min(row, targets.shape[0] - 1), channel, item]
        penalty, slope = penalty_and_slope(predicted[row, channel, item], target, weight, saturation)
        gradient[row, channel, item] = slope
        accumulate(sums, 0, np.float64(penalty))


@differences.cpu_loop
def _differences_loop(
    row: int,
    start: int,
    stop: int,
    sums: Array,
    predicted: Array,
    targets: Array,
    weights: Array,
    saturation: Any,
    gradient: Array,
) -> None:
    weight = weights[min(row, weights.shape[0] - 1), start:stop]
    total = 0.0
    for channel in range(predicted.shape[1]):
        values, slopes = predicted[row, channel, start:stop], gradient[row, channel, start:stop]
        target = targets[min(row, targets.shape[0] - 1), channel, start:stop]
        for k in range(len(values)):
            penalty, slopes[k] = penalty_and_slope(values[k], target[k], weight[k], saturation)
            total += penalty
    sums[0] += total
