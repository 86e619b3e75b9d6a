"""The small algebra of L-BFGS, for each row of a batch. It runs on the host, whatever holds the vectors.

With m pairs, `dots` is the gradient times the basis: m moves s, m smoothed changes of gradient Py, and Pg.
Pair number k lies in slot k mod m.
"""

import numpy as np

from diffeo.kernels.compiler import cpu_function

_SUFFICIENT_DECREASE = 1e-4
_MOST_REJECTIONS = 8
_LEAST_SHRINKAGE, _MOST_SHRINKAGE = 0.5, 0.1  # What is left of a rejected step.


@cpu_function
def propose(
    weights: np.ndarray,
    dots: np.ndarray,
    move_change: np.ndarray,
    change_change: np.ndarray,
    pairs: np.ndarray,
    gain: np.ndarray,
    share: np.ndarray,
) -> None:
    """Fill the zeroed `weights` with `share` of the quasi-Newton step, as a combination of the basis.

    This is the two-loop recursion, with each product of vectors looked up.
    """
    memory = move_change.shape[1]
    for row in range(len(weights)):
        step, newest = weights[row], pairs[row] - 1
        count = min(pairs[row], memory)
        step[-1] = -gain[row] * share[row]
        for age in range(count):
            slot = (newest - age) % memory
            product = step[-1] * dots[row, slot]
            for other in range(memory):
                product += step[memory + other] * move_change[row, slot, other]
            step[memory + slot] = -product / move_change[row, slot, slot]
        for age in range(count - 1, -1, -1):
            slot = (newest - age) % memory
            product = step[-1] * dots[row, memory + slot]
            for other in range(memory):
                product += step[memory + other] * change_change[row, slot, other]
                product += step[other] * move_change[row, other, slot]
            step[slot] = -step[memory + slot] / gain[row] - product / move_change[row, slot, slot]


@cpu_function
def judge(
    accepted: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray,
    dots: np.ndarray,
    recent: np.ndarray,
    share: np.ndarray,
    rejections: np.ndarray,
    converged: np.ndarray,
    tolerance: float,
) -> None:
    """Accept each trial that gains enough, or else shorten its step to the minimum of a parabola.

    A row that has converged gets a share of 0.
    """
    for row in range(len(values)):
        if converged[row]:
            continue
        slope, rise = 0.0, values[row] - recent[row, -1]
        for k in range(dots.shape[1]):
            slope += weights[row, k] * dots[row, k]
        if rise <= _SUFFICIENT_DECREASE * min(slope, 0.0):
            accepted[row], share[row], rejections[row] = True, 1.0, 0
            for k in range(recent.shape[1] - 1):
                recent[row, k] = recent[row, k + 1]
            recent[row, -1] = values[row]
            converged[row] = recent[row, 0] - values[row] <= tolerance * abs(values[row])
        else:
            shrinkage = -slope / (2 * (rise - slope))
            share[row] *= min(shrinkage, _LEAST_SHRINKAGE) if shrinkage > _MOST_SHRINKAGE else _MOST_SHRINKAGE
            rejections[row] += 1
            converged[row] = rejections[row] >= _MOST_REJECTIONS
        if converged[row]:
            share[row] = 0.0


@cpu_function
def remember(
    rows: np.ndarray,
    own: np.ndarray,
    times_change: np.ndarray,
    move_change: np.ndarray,
    change_change: np.ndarray,
    pairs: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Enter the newest pair of `rows`. `own` is its s·y and Py·y, and `times_change` the basis times y."""
    memory = move_change.shape[1]
    for row in rows:
        slot = pairs[row] % memory
        for other in range(memory):
            move_change[row, slot, other] = 0.0
            move_change[row, other, slot] = times_change[row, other]
            change_change[row, slot, other] = times_change[row, memory + other]
            change_change[row, other, slot] = times_change[row, memory + other]
        move_change[row, slot, slot], change_change[row, slot, slot] = own[row, 0], own[row, 1]
        gain[row] = own[row, 0] / own[row, 1]
        pairs[row] += 1
