"""Dropping groups of parameters, such as control points, with a sum-of-norms penalty and FISTA."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffeo.errors import InputError
from diffeo.kernels.devices import Array
from diffeo.progress import Progress
from diffeo.solvers.fista import FISTA, norms, shrink
from diffeo.tasks.atlas.objective import Model, Objective, Study

PENALTIES = ("points", "momenta")

_PATH_ITERATIONS = 20
_SINGLE_ITERATIONS = 150
_MOST_WEIGHTS = 30
_FIRST_PENALTY = 0.5  # As a share of the objective.
_KEPT_A_STEP = 0.75  # The share of the groups that each weight of the path aims to keep.
_BISECTIONS = 4


class Candidate(NamedTuple):
    weight: float
    model: Model

    @property
    def groups(self) -> int:
        return len(self.model.params[0])

    @property
    def residual(self) -> float:
        return float(np.mean(self.model.losses))  # type: ignore[arg-type]


class Sparsifier:
    """Finds sparse models from a dense one, and keeps the curve of those it has seen.

    Args:
        penalty: "points" takes one norm a group across all subjects, and "momenta" one for each subject.
        refit: Fits a model again without the penalty, briefly.
    """

    def __init__(self, study: Study, dense: Model, penalty: str, refit: Callable[[Model], Model]) -> None:
        self._study, self._dense = study, Candidate(0.0, dense)
        within = tuple(range(2, dense.params.ndim))
        self._axes = (0, *within) if penalty == "points" else within
        self._refit = refit if penalty == "points" else lambda model: model
        self._seen = [(0.0, self._dense.groups, self._dense.residual)]

    @property
    def curve(self) -> np.ndarray:
        """Rows of weight, number of groups and mean loss."""
        return np.array(sorted(self._seen))

    def at_weight(self, weight: float) -> Candidate:
        shrunk = self._shrunk(self._dense.model, weight, _SINGLE_ITERATIONS)
        if not shrunk.params.any():
            raise InputError(f"sparsity={weight:g} leaves no control points. Lower it, or use 'auto'.")
        return self._note(weight, self._refit(_without_idle_groups(shrunk)))

    def at_knee(self, rigid_residual: float) -> Candidate:
        """The model farthest below the line from the dense model to none, in root residual against groups."""
        best = dense = self._dense
        span = np.sqrt(rigid_residual) - np.sqrt(dense.residual)

        def loss_of_fit(candidate: Candidate) -> float:
            return (np.sqrt(candidate.residual) - np.sqrt(dense.residual)) / span

        def cost(candidate: Candidate) -> float:
            return loss_of_fit(candidate) + candidate.groups / dense.groups

        for weight, shrunk in self._path() if span > 0 else ():
            if not shrunk.params.any():
                break
            candidate = self._note(weight, self._refit(shrunk))
            best = min(best, candidate, key=cost)
            if loss_of_fit(candidate) >= cost(best) or cost(candidate) > 1.15 * cost(best):
                break
        return best

    def within(self, budget: int) -> Candidate:
        """The model with `budget` groups, or the nearest below that the penalty reaches."""
        over = self._dense
        if over.groups <= budget:
            return over
        for weight, shrunk in self._path():
            if _active(shrunk).sum() <= budget:
                break
            over = Candidate(weight, shrunk)
        if 0 in self._axes:
            strongest = np.argsort(-norms(over.model.params, self._axes).ravel(), kind="stable")[:budget]
            return self._note(weight, self._refit(_kept(over.model, np.isin(range(over.groups), strongest))))
        for _ in range(_BISECTIONS):
            if _active(shrunk).sum() == budget:
                break
            middle = (over.weight + weight) / 2
            trial = self._shrunk(over.model, middle, _PATH_ITERATIONS)
            if _active(trial).sum() > budget:
                over = Candidate(middle, _without_idle_groups(trial))
            else:
                weight, shrunk = middle, trial
        if not shrunk.params.any():
            raise InputError(f"The penalty 'momenta' drops from {over.groups} points to none. Use 'points'.")
        return self._note(weight, _without_idle_groups(shrunk))

    def _note(self, weight: float, model: Model) -> Candidate:
        candidate = Candidate(weight, model)
        self._seen.append((weight, candidate.groups, candidate.residual))
        return candidate

    def _path(self) -> Iterator[tuple[float, Model]]:
        """Ever sparser models, each started from the last. The final one may have no active group."""
        model = self._dense.model
        if not model.params.any():
            yield 0.0, model
            return
        weight = _FIRST_PENALTY * model.history[-1] / float(norms(model.params, self._axes).sum())
        for _ in range(_MOST_WEIGHTS):
            shrunk = self._shrunk(model, weight, _PATH_ITERATIONS)
            kept = _active(shrunk).mean()
            model = _without_idle_groups(shrunk) if kept else shrunk
            if kept < 1:
                yield weight, model
            if kept == 0:
                return
            weight *= np.interp(kept, [_KEPT_A_STEP - 0.15, _KEPT_A_STEP, 1], [1.2, 1.5, 2.2])

    def _shrunk(self, model: Model, weight: float, iterations: int) -> Model:
        """Minimise the objective plus the penalty, as one stage of the journal."""
        study = self._study
        problem = _Penalised(study, model, float(weight), self._axes)
        stage = f"Thinning {len(model.params[0])} points"

        def start() -> dict[str, Any]:
            gains = problem.objective.gains(lambda gradient: gradient)
            solver = FISTA(problem.objective.start, problem.objective.start)
            return {"solver": solver, "gains": gains, "steps": problem.objective.steps, "history": ()}

        def advance(state: dict[str, Any]) -> bool:
            solver, objective = state["solver"], problem.objective
            objective.steps = state["steps"]
            solver.x, solver.previous = map(study.subjects.cohort.xp.asarray, (solver.x, solver.previous))
            if solver.stalled or len(state["history"]) >= iterations:
                return False
            problem.steps = objective.spread(np.maximum(state["gains"], 1e-30))
            solver.advance(problem)
            state["history"] = (*state["history"], solver.value)
            if objective.keep_steps():
                solver.value, state["steps"] = np.inf, objective.steps
            study.progress(Progress(stage, len(state["history"]), iterations, state["history"][-1]))
            return True

        def finish(state: dict[str, Any]) -> Model:
            return problem.objective.model(state["solver"].x, state["history"], state["solver"].stalled)

        return study.journal.iterate(start, advance, finish)


class _Penalised:
    """The objective and the penalty, as FISTA takes them."""

    steps: Array

    def __init__(self, study: Study, model: Model, weight: float, axes: tuple[int, ...]) -> None:
        self.objective = Objective(study, model, study.free)
        self.value, self.value_and_gradient = self.objective.value, self.objective.value_and_gradient
        self._weight, self._axes = weight, axes

    def penalty(self, x: Array) -> float:
        return self._weight * float(norms(self.objective.params(x), self._axes).sum(dtype=np.float64))

    def proximal(self, x: Array, steps: Array) -> Array:
        params = self.objective.params(x)
        params[...] = shrink(params, self._weight * steps[0], self._axes)
        return x


def _active(model: Model) -> np.ndarray:
    return model.params.any(axis=(0, *range(2, model.params.ndim)))


def _kept(model: Model, mask: np.ndarray) -> Model:
    return replace(model, space=model.space.keep(mask), params=np.ascontiguousarray(model.params[:, mask]))


def _without_idle_groups(model: Model) -> Model:
    return _kept(model, _active(model))
