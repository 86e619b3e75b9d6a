"""Penalised likelihood by Gauss-Newton, with the penalty's weight chosen by the evidence.

The problem is to minimise misfit(x) + weight · |x|²/2. The evidence is the probability of the data with x
integrated out, under the misfit's quadratic model. An iteration costs one Jacobian and d³ operations.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WEAKEST = 1e-8
_WEIGHTS = np.geomspace(WEAKEST, 1e6, 113)[:, None]
_SETTLED = 0.02  # In log-likelihood.
_MOST_HALVINGS = 12
_TRUSTED = 0.5  # A step that gains this share of what the model promises needs no rival.
_FIRST_STRIDE, _LEAST_STRIDE = 2.0, 0.3  # Changes of the logarithm of the weight, in one iteration.
_RISE_OVER_FALL = 3


class Fit(NamedTuple):
    """`freedom` is the effective number of parameters."""

    x: np.ndarray
    weight: float
    freedom: float = 0.0
    converged: bool = False


class _Model(NamedTuple):
    """The penalised misfit as a parabola along each of `axes`."""

    axes: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    weight: float


def penalised_fit(
    misfit: Callable[[np.ndarray], float],
    derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: Fit,
    weight: float | None = None,
    iterations: int = 100,
) -> Fit:
    """`derivatives` gives the misfit's gradient and a positive stand-in for its Hessian.

    The weight falls gradually from that of `start`, so that coarse features are fitted before fine ones.
    """
    x, current, freedom = start.x, start.weight, start.freedom
    value, stride, heading = misfit(x), _FIRST_STRIDE, 0.0
    for _ in range(iterations):
        gradient, hessian = derivatives(x)
        curvatures, axes = np.linalg.eigh(hessian)
        curvatures, along, slopes = curvatures.clip(min=0), x @ axes, gradient @ axes
        wanted = (
            _best_weight(curvatures, curvatures * along - slopes) if weight is None else max(weight, WEAKEST)
        )
        # Weight and fit could chase each other for ever, so each turn halves the weight's stride.
        stride /= 2 if heading * math.log(wanted / current) < 0 else 1
        heading = min(max(math.log(wanted / current), -stride), _RISE_OVER_FALL * stride)
        held = abs(heading) < _LEAST_STRIDE
        current = (current if weight is None else wanted) if held else current * math.exp(heading)
        freedom = float((curvatures / (curvatures + current)).sum())

        model = _Model(axes, slopes + current * along, curvatures + current, current)
        x, value, gain = _descend(misfit, model, x, value)
        if held and gain < _SETTLED:
            return Fit(x, current, freedom, True)
    return Fit(x, current, freedom)


def _best_weight(curvatures: np.ndarray, pull: np.ndarray) -> float:
    evidence = (pull**2 / (curvatures + _WEIGHTS) - np.log1p(curvatures / _WEIGHTS)).sum(axis=1)
    return float(_WEIGHTS[evidence.argmax(), 0])


def _descend(
    misfit: Callable[[np.ndarray], float], model: _Model, x: np.ndarray, value: float
) -> tuple[np.ndarray, float, float]:
    """The best of Newton's step and ever shorter ones, its misfit, and how much it gains.

    Halving keeps a step's direction. Damping, its rival, drops the rough parts that the data hardly fix.
    """
    axes, slopes, curvatures, weight = model
    best, newton = (x, value, 0.0), -slopes / curvatures
    promised = -newton @ slopes / 2
    for halvings in range(_MOST_HALVINGS):
        earlier, damped = best[2], -slopes / (curvatures + weight * 8.0**halvings)
        for step in (newton / 2**halvings, damped) if halvings else (newton,):
            found = misfit(trial := x + axes @ step)
            if (gain := value - found + weight / 2 * (x @ x - trial @ trial)) > best[2]:
                best = trial, found, gain
        if best[2] > _TRUSTED * promised or promised < _SETTLED or best[2] == earlier > 0:
            break
    return best
