"""Fitting a model without a sparsity penalty: L-BFGS on all its free blocks together."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array
from diffeo.progress import Progress
from diffeo.solvers.lbfgs import LBFGS
from diffeo.tasks.atlas.objective import Free, Model, Objective, Study

_TOLERANCE = 4e-3
_MOST_CENTRING_POINTS = 2000


def fit(study: Study, model: Model, stage: str, iterations: int, free: Free, exact: bool = False) -> Model:
    """Minimise the objective from `model`, as one stage of the journal."""
    objective = Objective(study, model, free, exact)
    smooth = _preconditioner(objective, model)
    xp = study.subjects.cohort.xp
    gains: list[Array] = []

    def evaluate(x: Array) -> tuple[np.ndarray, Array]:
        value, gradient = objective.value_and_gradient(x[0])
        return np.array([value]), gradient[None]

    def precondition(gradient: Array) -> Array:
        direction = smooth(gradient[0])
        if study.centred and free.params:  # Steps that sum to zero over the subjects keep their mean.
            rows, weights = objective.params(direction), objective.params(gains[0])
            rows -= (weights * rows).sum(axis=0) / weights.sum(axis=0).clip(1e-30)
        return (gains[0] * direction)[None]

    def start() -> dict[str, Any]:
        block_gains = objective.gains(smooth)
        gains.append(objective.spread(block_gains))
        solver = LBFGS.start(evaluate, objective.start[None], precondition, first_step=None)
        return {
            "solver": solver,
            "gains": block_gains,
            "steps": objective.steps,
            "losses": objective.losses,
            "stale": False,
            "history": (),
        }

    def advance(state: dict[str, Any]) -> bool:
        solver, objective.steps = state["solver"], state["steps"]
        if not gains:  # Resumed.
            gains.append(objective.spread(state["gains"]))
            solver.move_to(xp)
        if solver.converged[0] or len(state["history"]) >= iterations:
            return False
        if state["stale"] and solver.rejections[0]:
            solver.refresh(evaluate, precondition)
            state["stale"] = False
        elif solver.advance(evaluate, precondition, _TOLERANCE)[0]:
            state.update(stale=objective.keep_steps(), steps=objective.steps, losses=objective.losses)
        state["history"] = (*state["history"], float(solver.values[0]))
        study.progress(Progress(stage, len(state["history"]), iterations, state["history"][-1]))
        return True

    def finish(state: dict[str, Any]) -> Model:
        solver = state["solver"]
        return objective.model(solver.x[0], state["losses"], state["history"], bool(solver.converged[0]))

    return study.journal.iterate(start, advance, finish)


def recentred(model: Model) -> Model:
    """`model` with all its parameters shifted alike, so that the mean of its warps is nearly the identity."""
    space = model.space
    counts = np.ceil(3 * np.ptp(space.bounds, axis=1) / space.scale) + 1
    counts = np.ceil(counts / max(1, (counts.prod() / _MOST_CENTRING_POINTS) ** (1 / space.ndim)))
    points = Grid.spanning(space.bounds, counts.astype(int)).points(model.params.dtype)
    drift = space.exp(model.params)(points).mean(axis=0) - points
    return replace(model, params=(model.params - space.project(points, drift)).astype(model.params.dtype))


def _preconditioner(objective: Objective, model: Model) -> Callable[[Array], Array]:
    """The space's own, for the parameters alone."""
    smooth = model.space.preconditioner()

    def precondition(gradient: Array) -> Array:
        direction = gradient.copy()
        if objective.free.params:
            direction[objective.blocks[0]] = smooth(objective.params(gradient)).ravel()
        return direction

    return precondition
