"""Fitting a model under a sum-of-norms penalty, by FISTA, which sets whole groups of parameters to zero."""

from dataclasses import dataclass, replace

import numpy as np

from diffeo.data.storable import Storable
from diffeo.kernels.devices import Array, to_host
from diffeo.progress import Progress
from diffeo.solvers.fista import FISTA, norms, shrink
from diffeo.tasks.atlas.gains import measure_gains, spread
from diffeo.tasks.atlas.objective import Objective
from diffeo.tasks.atlas.study import Model, Study

PENALTIES = ("points", "momenta")

_ITERATIONS = 150
_SAME_PLACE = 0.05  # As a share of the space's scale.
_GROWTH = 1.3  # Of the weight, at each iteration on the way to a number of groups.


@dataclass
class _State(Storable, kind="atlas-thinning"):
    solver: FISTA
    gains: np.ndarray
    steps: np.ndarray
    weight: float
    history: tuple[float, ...] = ()


def norm_axes(penalty: str, params: Array) -> tuple[int, ...]:
    """The penalty "points" takes one norm a group across all subjects, and "momenta" one for each subject."""
    within = tuple(range(2, params.ndim))
    return (0, *within) if penalty == "points" else within


def thin(
    study: Study, model: Model, penalty: str, weight: float, target: int | None = None
) -> tuple[float, Model | None]:
    """Minimise the objective plus the penalty, as one stage of the journal, and drop the idle groups.

    With a `target`, the weight grows until that many groups are left. Returns the last weight and the
    model, or None if no group is left.
    """
    return study.journal.run(_Thinning(Objective(study, model), penalty, weight, target))


class _Thinning:
    """A stage of the journal, and the problem that it hands to FISTA."""

    steps: Array

    def __init__(self, objective: Objective, penalty: str, weight: float, target: int | None) -> None:
        self._objective, self._weight, self._target = objective, weight, target
        self._axes = norm_axes(penalty, objective.first_model.params)

    def value(self, x: Array) -> float:
        return self._objective.value(x)

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        return self._objective.value_and_gradient(x)

    def penalty(self, x: Array) -> float:
        return self._weight * float(norms(self._objective.params(x), self._axes).sum(dtype=np.float64))

    def proximal(self, x: Array, steps: Array) -> Array:
        params = self._objective.params(x)
        params[...] = shrink(params, self._weight * steps[0], self._axes)
        return x

    def start(self) -> _State:
        objective = self._objective
        gains = np.maximum(measure_gains(objective, lambda gradient: gradient), 1e-30)
        gains[:-2] = gains[:-2].mean()  # A norm across subjects has a simple proximal map only for one step.
        return _State(FISTA(objective.start, objective.start), gains, objective.steps, self._weight)

    def advance(self, state: _State) -> bool:
        objective, solver, target = self._objective, state.solver, self._target
        solver.x, solver.previous = map(objective.xp.asarray, (solver.x, solver.previous))
        has_arrived = solver.stalled if target is None else np.count_nonzero(self._norms(solver.x)) <= target
        if has_arrived or len(state.history) >= _ITERATIONS:
            return False
        objective.steps, self._weight, self.steps = state.steps, state.weight, spread(state.gains, objective)
        solver.advance(self)
        state.history += (solver.value,)
        if objective.keep_steps() or target is not None:
            solver.value, state.steps = (
                np.inf,
                objective.steps,
            )  # The objective changes, so no value is a rise.
        if target is not None:
            state.weight *= _GROWTH
        stage = f"Choosing among {len(objective.first_model.params[0])} points"
        objective.study.progress(Progress(stage, len(state.history), _ITERATIONS, state.history[-1]))
        return True

    def finish(self, state: _State) -> tuple[float, Model | None]:
        objective, solver = self._objective, state.solver
        if self._target is None:
            objective.steps = state.steps
            objective.value(solver.x)
            fitted = _merged(objective.model(solver.x, objective.losses, state.history, solver.stalled))
            kept = norms(fitted.params, norm_axes("points", fitted.params)).ravel() > 0
        else:
            # The last iteration may have dropped too many groups, so the one before it breaks ties.
            order = np.lexsort([self._norms(x) for x in (objective.start, solver.previous, solver.x)])
            fitted = objective.model(solver.previous, objective.first_model.losses, state.history, False)
            kept = np.argsort(order) >= len(order) - self._target
        if not kept.any():
            return state.weight, None
        params = np.ascontiguousarray(fitted.params[:, kept])
        return state.weight, replace(fitted, space=fitted.space.keep(kept), params=params)

    def _norms(self, x: Array) -> np.ndarray:
        """Each group's norm across all subjects."""
        params = self._objective.params(x)
        return to_host(norms(params, norm_axes("points", params))).ravel()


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
