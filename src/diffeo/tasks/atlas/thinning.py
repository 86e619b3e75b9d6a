"""Fitting a model under a sum-of-norms penalty, by FISTA, which sets whole groups of parameters to zero."""

from dataclasses import replace
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, to_host
from diffeo.progress import Progress
from diffeo.solvers.fista import FISTA, norms, shrink
from diffeo.tasks.atlas.objective import Model, Objective, Study

PENALTIES = ("points", "momenta")

_ITERATIONS = 150
_SAME_PLACE = 0.05  # As a share of the space's scale.
_GROWTH = 1.3  # Of the weight, at each iteration on the way to a number of groups.


def norm_axes(penalty: str, params: Array) -> tuple[int, ...]:
    """ "points" takes one norm a group across all subjects, and "momenta" one for each subject."""
    within = tuple(range(2, params.ndim))
    return (0, *within) if penalty == "points" else within


def thin(
    study: Study, model: Model, penalty: str, weight: float, target: int | None = None
) -> tuple[float, Model | None]:
    """Minimise the objective plus the penalty, as one stage of the journal, and drop the idle groups.

    With a `target`, the weight grows until that many groups are left. Returns the last weight and the
    model, or None if no group is left.
    """
    problem = _Penalised(study, model, norm_axes(penalty, model.params))
    objective, stage = problem.objective, f"Thinning {len(model.params[0])} points"

    def start() -> dict[str, Any]:
        gains = np.maximum(objective.gains(lambda gradient: gradient), 1e-30)
        gains[:-2] = gains[:-2].mean()  # A norm across subjects has a simple proximal map only for one step.
        state = {"gains": gains, "steps": objective.steps, "weight": weight, "history": ()}
        return state | {"solver": FISTA(objective.start, objective.start)}

    def advance(state: dict[str, Any]) -> bool:
        solver, objective.steps = state["solver"], state["steps"]
        solver.x, solver.previous = map(study.subjects.cohort.xp.asarray, (solver.x, solver.previous))
        has_arrived = (
            solver.stalled if target is None else np.count_nonzero(problem.strengths(solver.x)) <= target
        )
        if has_arrived or len(state["history"]) >= _ITERATIONS:
            return False
        problem.weight, problem.steps = state["weight"], objective.spread(state["gains"])
        solver.advance(problem)
        state["history"] = (*state["history"], solver.value)
        if (
            objective.keep_steps() or target is not None
        ):  # The objective changes, so the next value is no rise.
            solver.value, state["steps"] = np.inf, objective.steps
        if target is not None:
            state["weight"] *= _GROWTH
        study.progress(Progress(stage, len(state["history"]), _ITERATIONS, state["history"][-1]))
        return True

    def finish(state: dict[str, Any]) -> tuple[float, Model | None]:
        solver = state["solver"]
        if target is None:
            objective.value(solver.x)
            fitted = _merged(objective.model(solver.x, objective.losses, state["history"], solver.stalled))
            kept = norms(fitted.params, norm_axes("points", fitted.params)).ravel() > 0
        else:
            # The last iteration may have dropped too many groups, so the one before it breaks ties.
            order = np.lexsort([problem.strengths(x) for x in (objective.start, solver.previous, solver.x)])
            fitted = objective.model(solver.previous, model.losses, state["history"], False)
            kept = np.argsort(order) >= len(order) - target
        if not kept.any():
            return state["weight"], None
        params = np.ascontiguousarray(fitted.params[:, kept])
        return state["weight"], replace(fitted, space=fitted.space.keep(kept), params=params)

    return study.journal.iterate(start, advance, finish)


def _merged(model: Model) -> Model:
    """Points that the penalty has drawn to one place act as one, so the first takes all their parameters."""
    from scipy.spatial import KDTree

    params, geometry = model.params.copy(), model.space.geometry
    pairs = set() if geometry is None else KDTree(geometry).query_pairs(_SAME_PLACE * model.space.scale)
    for first, second in sorted(pairs, reverse=True):
        if params[:, first].any():
            params[:, first] += params[:, second]
            params[:, second] = 0
    return replace(model, params=params)


class _Penalised:
    """The objective and the penalty, as FISTA takes them."""

    steps: Array
    weight: float

    def __init__(self, study: Study, model: Model, axes: tuple[int, ...]) -> None:
        self.objective, self._axes = Objective(study, model, study.free), axes
        self.value, self.value_and_gradient = self.objective.value, self.objective.value_and_gradient

    def penalty(self, x: Array) -> float:
        return self.weight * float(norms(self.objective.params(x), self._axes).sum(dtype=np.float64))

    def proximal(self, x: Array, steps: Array) -> Array:
        params = self.objective.params(x)
        params[...] = shrink(params, self.weight * steps[0], self._axes)
        return x

    def strengths(self, x: Array) -> np.ndarray:
        """Each group's norm across all subjects."""
        params = self.objective.params(x)
        return to_host(norms(params, norm_axes("points", params))).ravel()
