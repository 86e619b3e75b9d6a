"""Fitting a model without a sparsity penalty: L-BFGS on all its free blocks together."""

from dataclasses import dataclass

import numpy as np

from diffeo.data.storable import Storable
from diffeo.kernels.devices import Array
from diffeo.progress import Progress
from diffeo.solvers.lbfgs import LBFGS
from diffeo.tasks.atlas.gains import measure_gains, spread
from diffeo.tasks.atlas.objective import Objective
from diffeo.tasks.atlas.study import SETTLED, Model, Study

_TOLERANCE = 4e-3


@dataclass
class _State(Storable, kind="atlas-fitting"):
    solver: LBFGS
    gains: np.ndarray
    steps: np.ndarray
    losses: np.ndarray
    is_stale: bool = False  # Whether step counts have risen since the solver's value was found.
    history: tuple[float, ...] = ()


def fit_together(study: Study, model: Model, stage: str, iterations: int) -> Model:
    """Minimise the objective from `model`, as one stage of the journal."""
    return study.journal.run(_Fitting(Objective(study, model), stage, iterations))


class _Fitting:
    def __init__(self, objective: Objective, stage: str, iterations: int) -> None:
        self._objective, self._stage, self._iterations = objective, stage, iterations
        self._smooth = objective.first_model.space.preconditioner()
        self._gains: Array = None

    def start(self) -> _State:
        objective = self._objective
        gains = measure_gains(objective, self._smoothed)
        self._gains = spread(gains, objective)
        at_start = _as_batch(*objective.at_start)
        solver = LBFGS.start(lambda _: at_start, objective.start[None], self._precondition, first_step=None)
        return _State(solver, gains, objective.steps, objective.losses)

    def advance(self, state: _State) -> bool:
        objective, solver = self._objective, state.solver
        if solver.converged[0] or len(state.history) >= self._iterations:
            return False
        if self._gains is None:  # Resumed from a checkpoint.
            self._gains, objective.steps = spread(state.gains, objective), state.steps
            solver.move_to(objective.xp)
        if state.is_stale and solver.rejections[0]:
            solver.refresh(self._evaluate, self._precondition)
            state.is_stale = False
        elif solver.advance(self._evaluate, self._precondition, _TOLERANCE)[0]:
            state.is_stale, state.steps, state.losses = (
                objective.keep_steps(),
                objective.steps,
                objective.losses,
            )
        state.history += (float(solver.values[0]),)
        objective.study.progress(
            Progress(self._stage, len(state.history), self._iterations, state.history[-1])
        )
        return True

    def finish(self, state: _State) -> Model:
        solver, objective = state.solver, self._objective
        converged = bool(solver.converged[0] or solver.recent[0, 0] <= (1 + SETTLED) * solver.values[0])
        return objective.model(objective.xp.asarray(solver.x[0]), state.losses, state.history, converged)

    def _evaluate(self, x: Array) -> tuple[np.ndarray, Array]:
        return _as_batch(*self._objective.value_and_gradient(x[0]))

    def _precondition(self, gradient: Array) -> Array:
        return (self._gains * self._smoothed(gradient[0]))[None]

    def _smoothed(self, gradient: Array) -> Array:
        """The space's own preconditioner, for the parameters alone."""
        direction = gradient.copy()
        direction[self._objective.blocks[0]] = self._smooth(self._objective.params(gradient)).ravel()
        return direction


def _as_batch(value: float, gradient: Array) -> tuple[np.ndarray, Array]:
    return np.array([value]), gradient[None]
