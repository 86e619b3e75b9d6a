"""Fitting new subjects to a finished atlas. Each is a problem of its own."""

from collections.abc import Iterator

import numpy as np

from diffeo.errors import LimitError
from diffeo.kernels.devices import Array, to_host
from diffeo.solvers.lbfgs import minimize
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort, Tally
from diffeo.tasks.atlas.schedule import Level, Levels, coarsenings

_BRIEF = 15
_ITERATIONS = 100
_TOLERANCE = 3e-3
_FIRST_STEP = 0.2  # As a share of the space's scale.


def encode(levels: Levels, space: Space) -> np.ndarray:
    """`(n, *space.shape)`: the most probable parameters of each subject."""
    params = np.zeros((len(levels.subjects), *space.shape), np.float32)
    shared = levels.workers.share(space.draft())
    for level, iterations in _stages(levels):
        weight = 0.5 / (levels.noise_variance * level.share)
        params = level.subjects.tally(_fit_rows, [params], shared, weight, iterations).rows[0]
    return params


def _stages(levels: Levels) -> Iterator[tuple[Level, int]]:
    for coarsening in coarsenings(levels.template, levels.scale):
        yield levels.at(coarsening), _ITERATIONS if coarsening == 1 else _BRIEF
    if levels.working_spacing is not None:
        yield levels.in_full(), _BRIEF


def _fit_rows(
    cohort: Cohort, span: range, rows: tuple[Array], space: Space, weight: float, iterations: int
) -> Tally:
    match, smooth = cohort.matching(span), space.preconditioner()
    shape = (len(span), *space.shape)

    def objective(x: Array) -> tuple[np.ndarray, Array]:
        params, too_far = _within_step_limit(space, x.reshape(shape))
        found, pull = match(space, params), space.precision(params)
        energies = (params * pull).reshape(x.shape).sum(axis=1, dtype=np.float64)
        values = np.where(too_far, np.inf, to_host(weight * found.values + energies))
        return values, (weight * found.d_params + 2 * pull).reshape(x.shape)

    found = minimize(
        objective,
        cohort.xp.asarray(rows[0], cohort.dtype).reshape(len(span), -1),
        iterations=iterations,
        tolerance=_TOLERANCE,
        precondition=lambda gradient: smooth(gradient.reshape(shape)).reshape(gradient.shape),
        first_step=_FIRST_STEP * space.scale,
    )
    return Tally((to_host(found.x).reshape(shape),))


def _within_step_limit(space: Space, params: Array) -> tuple[Array, np.ndarray]:
    """`params` with zeros in the rows that need too many steps, and which rows those are."""
    too_far = np.zeros(len(params), bool)
    try:
        space.steps(params)
    except LimitError:
        params = params.copy()
        for row in range(len(params)):
            try:
                space.steps(params[row : row + 1])
            except LimitError:
                params[row], too_far[row] = 0, True
    return params, too_far
