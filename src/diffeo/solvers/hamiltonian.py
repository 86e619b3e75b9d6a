"""Hamiltonian Monte Carlo that tunes its step, its path length and a dense metric, with chains as rows.

The metric is the one under which positions and gradients have the same covariance. For a Gaussian that is
its covariance, from any points that span the space, so it is learned long before the chains have mixed.
Paths seldom cross from one mode to another, so `Jumps` follow each.
A step costs one gradient and d² operations a chain, and learning the metric d³.
"""

import math
from collections.abc import Callable

import numpy as np

from diffeo.solvers.jumps import Jumps
from diffeo.solvers.lbfgs import Objective

_ACCEPTANCE = 0.75
_MOST_LEAPS = 100
_PROBE_ROWS = 32
_FIRST_PROBE = 0.01
_WARMUP_SHARES = (0.25, 0.5, 0.25)  # The metric is learned after each window but the last.


def laplace_factor(energy: Objective, mode: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
    """F, such that mode + normal @ F approximates exp(-energy), which is no wider than a standard normal.

    Given a `guess` at F, curvature is measured over a standard deviation, so that kinks average out.
    """
    step, factor = (_FIRST_PROBE, np.eye(len(mode))) if guess is None else (1.0, guess)
    blocks = np.split(step * factor, range(_PROBE_ROWS, len(mode), _PROBE_ROWS))
    changes = np.concatenate([energy(mode + block)[1] - energy(mode - block)[1] for block in blocks])
    hessian = changes @ factor.T / (2 * step)
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    factor = axes.T @ factor
    return factor / np.sqrt(np.maximum(np.abs(curvatures), np.vecdot(factor, factor)))[:, None]


class Hamiltonian:
    """Chains on exp(-energy) from the `(chains, d)` rows of `start`.

    `factor` is as from `laplace_factor`. `value` is the energy without its gradient, if that is cheaper.
    """

    def __init__(
        self,
        energy: Objective,
        start: np.ndarray,
        factor: np.ndarray,
        rng: np.random.Generator,
        value: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> None:
        self._energy, self._factor, self._rng = energy, factor, rng
        self._jumps = Jumps(value or (lambda x: energy(x)[0]), rng)
        self.x, (self._values, self._gradient) = start, energy(start)
        self._step, self._duration = start.shape[1] ** -0.25, math.pi / 2

    def warm_up(self, iterations: int, tick: Callable[[], None] = lambda: None) -> None:
        """Tune. The energy may have been changed a little since the last call."""
        self._values, self._gradient = self._energy(self.x)
        for index, share in enumerate(_WARMUP_SHARES):
            positions, gradients, steps = [], [], []
            for iteration in range(math.ceil(share * iterations)):
                self._step *= math.exp(2 * (self._transition() - _ACCEPTANCE) / math.sqrt(iteration + 2))
                positions.append(self.x)
                gradients.append(self._gradient)
                steps.append(self._step)
                tick()
            if steps:
                self._step = math.exp(np.log(steps[len(steps) // 2 :]).mean())
            if len(steps) >= 10 and index < len(_WARMUP_SHARES) - 1:
                self._learn_metric(np.array(positions), np.array(gradients))

    def sample(
        self, draws: int, thin: int = 1, tick: Callable[[], None] = lambda: None
    ) -> tuple[np.ndarray, float]:
        """`(chains, draws, d)` states, `thin` paths apart, and the mean probability of acceptance."""
        states, accepted = np.empty((len(self.x), draws, self.x.shape[1])), 0.0
        for draw in range(draws):
            accepted += sum(self._transition() for _ in range(thin))
            states[:, draw] = self.x
            tick()
        return states, accepted / (draws * thin)

    @np.errstate(over="ignore", invalid="ignore")  # A path that diverges is rejected.
    def _transition(self) -> float:
        """One path of random length for each chain, then jumps. Returns the paths' mean acceptance."""
        leaps = min(_MOST_LEAPS, math.ceil(self._rng.uniform(0.4, 1.2) * self._duration / self._step))
        start, acceptance = self.x, self._follow_path(leaps)
        self._jumps.watch(start, self.x)
        if (landed := self._jumps.jump(self.x, self._values, most=leaps)) is not self.x:
            self.x, (self._values, self._gradient) = landed, self._energy(landed)
        return acceptance

    def _follow_path(self, leaps: int) -> float:
        rng, factor = self._rng, self._factor
        # Now and then a short step lets a chain out of a narrow place.
        steps = self._step * (1.2 - rng.random((len(self.x), 1)) ** 4)
        momentum = rng.standard_normal(self.x.shape)
        before = self._values + 0.5 * np.vecdot(momentum, momentum)
        x, gradient = self.x, self._gradient
        for leap in range(leaps):
            momentum -= (steps if leap else steps / 2) * (gradient @ factor.T)
            x = x + (steps * momentum) @ factor
            values, gradient = self._energy(x)
        momentum -= steps / 2 * (gradient @ factor.T)
        gain = before - values - 0.5 * np.vecdot(momentum, momentum)
        probability = np.exp(np.minimum(np.where(np.isnan(gain), -np.inf, gain), 0))
        accepted = rng.random(len(x)) < probability
        self.x = np.where(accepted[:, None], x, self.x)
        self._gradient = np.where(accepted[:, None], gradient, self._gradient)
        self._values = np.where(accepted, values, self._values)
        return float(probability.mean())

    def _learn_metric(self, positions: np.ndarray, gradients: np.ndarray) -> None:
        """From `(iterations, chains, d)` of each. Directions that they barely cover keep their scale."""
        d = len(self._factor)
        offsets = np.linalg.solve(self._factor.T, (positions - positions.mean(axis=0)).reshape(-1, d).T).T
        forces = (gradients - gradients.mean(axis=0)).reshape(-1, d) @ self._factor.T
        spread, stiffness = (rows.T @ rows + 0.25 * d * np.eye(d) for rows in (offsets, forces))
        # The covariance S that solves S · stiffness · S = spread, as correctionᵀ · correction.
        lower = np.linalg.cholesky(stiffness)
        squares, axes = np.linalg.eigh(lower.T @ spread @ lower)
        correction = squares[:, None] ** 0.25 * np.linalg.solve(lower.T, axes).T
        self._factor = correction @ self._factor
        # A quarter of the slowest period, with the inflation of a sample's largest variance taken out.
        widest = np.linalg.norm(np.linalg.solve(correction.T, offsets.T), 2) / (len(offsets) ** 0.5 + d**0.5)
        self._duration = math.pi / 2 * max(1.0, widest)
