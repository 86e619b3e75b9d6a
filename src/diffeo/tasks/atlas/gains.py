"""A step size for each block of the objective, whose curvatures differ by orders of magnitude."""

from collections.abc import Callable

import numpy as np

from diffeo.kernels.devices import Array, to_host
from diffeo.tasks.atlas.objective import Objective

_PROBE = 0.02  # As a share of a block's natural size.
_GAIN_SPREAD = 5.0  # One probe is a noisy measure, so no subject's gain strays further from the median.


def measure_gains(objective: Objective, precondition: Callable[[Array], Array]) -> np.ndarray:
    """One over the curvature along the preconditioned gradient at the start.

    There is one for each subject's parameters, then one for the geometry and one for the template.
    """
    gradient, losses = objective.at_start[1], objective.losses
    direction, scale, gains = precondition(gradient), objective.first_model.space.scale, []
    sizes = scale, scale, float(objective.template.std())
    for block, size, rows in zip(objective.blocks, sizes, (len(objective.steps), 1, 1), strict=True):
        slopes = _row_dots(gradient[block], direction[block], rows)
        if not (slopes > 0).any():
            gains.append(np.zeros(rows))
            continue
        along = direction[block].reshape(rows, -1)
        lengths = _PROBE * size / np.where(slopes > 0, to_host(abs(along).max(axis=1)), np.inf)
        probe = objective.start.copy()
        probe[block] -= (objective.xp.asarray(lengths, along.dtype)[:, None] * along).ravel()
        change = objective.value_and_gradient(probe)[1] - gradient
        bends = _row_dots(change[block], precondition(change)[block], rows)
        found = lengths * np.sqrt(slopes.clip(0) / np.where(bends > 0, bends, np.inf))
        usual = np.median(found[found > 0]) if found.any() else 0.0
        gains.append(found.clip(usual / _GAIN_SPREAD, usual * _GAIN_SPREAD))
    objective.losses = losses
    return np.concatenate(gains)


def spread(gains: np.ndarray, objective: Objective) -> Array:
    """Each gain, at each of the entries that it belongs to."""
    params, *shared = (block.stop - block.start for block in objective.blocks)
    sizes = [params // len(objective.steps)] * len(objective.steps) + shared
    return objective.xp.asarray(np.repeat(gains.astype(objective.start.dtype), sizes))


def _row_dots(a: Array, b: Array, rows: int) -> np.ndarray:
    return to_host((a * b).reshape(rows, a.size // rows).sum(axis=1, dtype=np.float64))
