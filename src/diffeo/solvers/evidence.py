"""Penalised likelihood by Gauss-Newton, with the penalty's weight chosen by the evidence.

The problem is to minimise misfit(x) + weight · |x|²/2. The evidence is the probability of the data with x
integrated out, under the misfit's quadratic model. An iteration costs one Jacobian and d³ operations.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

WEAKEST = 1e-8
_WEIGHTS = np.geomspace(WEAKEST, 1e6, 225)
_SETTLED = 5e-3  # In log-likelihood.
_MOST_HALVINGS = 12
_FIRST_STRIDE, _LEAST_STRIDE = 2.0, 0.2  # Changes of the logarithm of the weight, in one iteration.


class Fit(NamedTuple):
    """`freedom` is the effective number of parameters."""

    x: np.ndarray
    weight: float
    freedom: float = 0.0
    converged: bool = False


def penalised_fit(
    misfit: Callable[[np.ndarray], float],
    derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: Fit,
    weight: float | None = None,
    iterations: int = 60,
) -> Fit:
    """`derivatives` gives the misfit's gradient and a positive stand-in for its Hessian.

    The weight falls gradually from that of `start`, so that coarse features are fitted before fine ones.
    """
    x, current, freedom = start.x, start.weight, start.freedom
    stride, heading = _FIRST_STRIDE, 0.0
    for _ in range(iterations):
        gradient, hessian = derivatives(x)
        curvatures, axes = np.linalg.eigh(hessian)
        curvatures = curvatures.clip(min=0)
        pull = curvatures * (x @ axes) - gradient @ axes
        wanted = _best_weight(curvatures, pull) if weight is None else max(weight, WEAKEST)
        # Weight and fit could chase each other for ever, so each turn halves the weight's stride.
        stride /= 2 if heading * np.log(wanted / current) < 0 else 1
        heading = np.clip(np.log(wanted / current), -stride, stride)
        held = abs(heading) < _LEAST_STRIDE
        current = (current if weight is None else wanted) if held else float(current * np.exp(heading))
        freedom = float((curvatures / (curvatures + current)).sum())
        x, gain = _descend(misfit, current, x, axes @ (pull / (curvatures + current)) - x)
        if held and gain < _SETTLED:
            return Fit(x, current, freedom, True)
    return Fit(x, current, freedom)


def _best_weight(curvatures: np.ndarray, pull: np.ndarray) -> float:
    weights = _WEIGHTS[:, None]
    evidence = (pull**2 / (curvatures + weights) - np.log1p(curvatures / weights)).sum(axis=1)
    return float(_WEIGHTS[evidence.argmax()])


def _descend(
    misfit: Callable[[np.ndarray], float], weight: float, x: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, float]:
    """The best of `step` and its halves, and how much it gains."""
    best, lowest = x, (before := misfit(x) + weight / 2 * (x @ x))
    for halvings in range(_MOST_HALVINGS):
        trial = x + step / 2**halvings
        value = misfit(trial) + weight / 2 * (trial @ trial)
        if value < lowest:
            best, lowest = trial, value
        elif best is not x:
            break
    return best, before - lowest
