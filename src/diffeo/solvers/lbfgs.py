"""Limited-memory BFGS in compact form, for a batch of independent problems, on either device.

Each row has its own history and step, and each evaluation is a trial for every row, so rows never wait on
each other and a row's result does not depend on its batch. An iteration applies the preconditioner P once
and reads the history twice. SciPy's version has no batches and no preconditioner, and cannot be resumed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from diffeo.data.storable import Storable
from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.kernels.quasi_newton import judge, propose, remember
from diffeo.kernels.threads import serial_blas

# From `(rows, d)` points to `(rows,)` values and `(rows, d)` gradients. An infinite value rejects a trial.
Objective: TypeAlias = Callable[[Array], tuple[Array, Array]]
Preconditioner: TypeAlias = Callable[[Array], Array]

_WINDOW = 5


@dataclass(frozen=True)
class Minimum:
    """Where each row ended. `history` is `(evaluations, rows)`: the best value so far."""

    x: Array
    values: np.ndarray
    converged: np.ndarray
    history: np.ndarray


@dataclass
class LBFGS(Storable, kind="lbfgs"):
    """The solver's whole state. Call `start`, then `advance` until `converged.all()`."""

    x: Array
    gradient: Array
    basis: Array  # (rows, 2·memory + 1, d): past moves s, then Py for their changes of gradient y, then Pg.
    dots: np.ndarray  # The basis times the gradient.
    move_change: np.ndarray  # (rows, memory, memory): sᵢ·yⱼ, where j is no older than i.
    change_change: np.ndarray  # yᵢ·Pyⱼ.
    pairs: np.ndarray  # How many pairs each row has stored, in a ring.
    gain: np.ndarray  # The multiple of P that stands in for the inverse Hessian.
    share: np.ndarray  # The share of the quasi-Newton step to try next.
    rejections: np.ndarray
    recent: np.ndarray  # (rows, window): the last accepted values.
    converged: np.ndarray

    @classmethod
    def start(
        cls,
        objective: Objective,
        x: Array,
        precondition: Preconditioner | None = None,
        first_step: float | None = 1.0,
        memory: int = 8,
    ) -> "LBFGS":
        """`first_step` is the largest change to an entry of `x` in the first trial. None trusts P's scale."""
        xp, rows = namespace(x), len(x)
        state = cls(
            x=x.copy(),
            gradient=xp.zeros_like(x),
            basis=xp.zeros((rows, 2 * memory + 1, x.shape[1]), x.dtype),
            dots=np.zeros((rows, 2 * memory + 1)),
            move_change=np.zeros((rows, memory, memory)),
            change_change=np.zeros((rows, memory, memory)),
            pairs=np.zeros(rows, int),
            gain=np.ones(rows),
            share=np.ones(rows),
            rejections=np.zeros(rows, int),
            recent=np.full((rows, _WINDOW + 1), np.inf),
            converged=np.zeros(rows, bool),
        )
        state.refresh(objective, precondition)
        state.converged = ~(state.dots[:, -1] > 0)
        state.share[state.converged] = 0
        if first_step is not None:
            largest = to_host(abs(state.basis[:, -1]).max(axis=1))
            state.gain[:] = first_step / np.where(state.converged, 1.0, largest)
        return state

    @property
    def values(self) -> np.ndarray:
        return self.recent[:, -1].copy()

    def move_to(self, xp: Any) -> None:
        """Put a state that was stored back on its device."""
        self.x, self.gradient, self.basis = map(xp.asarray, (self.x, self.gradient, self.basis))

    def refresh(self, objective: Objective, precondition: Preconditioner | None = None) -> None:
        """Evaluate again at `x`, after the objective has changed a little."""
        values, gradient = objective(self.x)
        self.recent[:, -1] = to_host(values)
        self.gradient = _where(np.isfinite(self.values), gradient, self.gradient)
        self.basis[:, -1] = precondition(self.gradient) if precondition else self.gradient
        self.dots = _times(self.basis, self.gradient)

    def advance(
        self, objective: Objective, precondition: Preconditioner | None, tolerance: float
    ) -> np.ndarray:
        """Try one step, and return which rows took it.

        A row converges when five steps together gain less than `tolerance` times its value.
        """
        weights, accepted = np.zeros(self.dots.shape), np.zeros(len(self.dots), bool)
        propose(weights, self.dots, self.move_change, self.change_change, self.pairs, self.gain, self.share)
        move = (namespace(self.x).asarray(weights, self.x.dtype)[:, None] @ self.basis)[:, 0]
        trial = self.x + move
        values, gradient = objective(trial)
        values = np.ascontiguousarray(to_host(values), float)
        search = self.recent, self.share, self.rejections, self.converged
        judge(accepted, values, weights, self.dots, *search, float(tolerance))
        if taken := np.count_nonzero(accepted):
            if taken < len(accepted):
                trial, gradient = _where(accepted, trial, self.x), _where(accepted, gradient, self.gradient)
            self.x = trial
            self._learn(accepted, move, gradient.astype(move.dtype, copy=False), precondition)
        return accepted

    def _learn(
        self, accepted: np.ndarray, move: Array, gradient: Array, precondition: Preconditioner | None
    ) -> None:
        """Take the new gradient, and remember the move wherever it met positive curvature."""
        memory = self.move_change.shape[1]
        smoothed = precondition(gradient) if precondition else gradient
        pair = namespace(move).empty((len(move), 2, move.shape[1]), move.dtype)
        pair[:, 0], pair[:, 1] = move, smoothed - self.basis[:, -1]
        own = _times(pair, gradient - self.gradient)
        curved = accepted & (np.minimum(own[:, 0], own[:, 1]) > 0)
        rows = curved.nonzero()[0]
        slots = self.pairs[rows] % memory
        if len(move) == len(rows) == 1:  # A slice copies a long vector once, where an index would twice.
            self.basis[0, int(slots[0]) : -1 : memory] = pair[0]
        else:
            self.basis[rows, slots], self.basis[rows, memory + slots] = pair[rows, 0], pair[rows, 1]
        self.basis[:, -1] = smoothed
        dots = _times(self.basis, gradient)
        remember(rows, own, dots - self.dots, self.move_change, self.change_change, self.pairs, self.gain)
        self.gain[accepted != curved] *= 2
        self.gradient, self.dots = gradient, dots


@serial_blas()
def minimize(
    objective: Objective,
    start: Array,
    *,
    iterations: int = 100,
    tolerance: float = 1e-4,
    precondition: Preconditioner | None = None,
    first_step: float | None = 1.0,
    memory: int = 8,
    callback: Callable[[int, LBFGS], None] | None = None,
) -> Minimum:
    """Minimise each row of `(rows, d)` from `start`, in at most `iterations` evaluations after the first."""
    state = LBFGS.start(objective, start, precondition, first_step, memory)
    history = [state.values]
    while len(history) <= iterations and not state.converged.all():
        state.advance(objective, precondition, tolerance)
        history.append(state.values)
        if callback:
            callback(len(history) - 1, state)
    return Minimum(state.x, state.values, state.converged, np.array(history))


def _times(matrices: Array, vectors: Array) -> np.ndarray:
    return to_host(matrices @ vectors[..., None])[..., 0].astype(float)


def _where(rows: np.ndarray, new: Array, old: Array) -> Array:
    xp = namespace(old)
    return xp.where(xp.asarray(rows)[:, None], xp.asarray(new, old.dtype), old)
