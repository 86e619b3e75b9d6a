"""The Metropolis sampler with global and local moves, for exp(-misfit(x) - |x|²/2). It needs no gradient.

Most proposals are rejected, so several are evaluated in one call, all from the present state, and those after
the first accepted one are thrown away. That is the same Markov chain with less overhead a step.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

# From `(rows, d)` points to their `(rows,)` negative log-likelihoods.
Misfit: TypeAlias = Callable[[np.ndarray], np.ndarray]

_ACCEPTANCE = 0.234
_ROUNDS = 16  # Random numbers are drawn, and the moves' sizes tuned, once in this many calls.


class Metropolis:
    """Chains that start at the `(chains, d)` rows of `start`, whose axes run from coarse to fine.

    A global move changes every axis, and a local one adds a multiple of one row of `local_moves`.
    `lookahead` is the number of proposals a chain makes in each call.
    """

    def __init__(
        self, start: np.ndarray, local_moves: np.ndarray, rng: np.random.Generator, lookahead: int = 1
    ) -> None:
        self.x, self._rng, self._lookahead = start.copy(), rng, lookahead
        self._local_moves = local_moves / np.linalg.norm(local_moves, axis=1, keepdims=True)
        self._global_size, self._local_sizes = 0.1, np.full(len(local_moves), 0.5)

    def anneal(self, misfit: Misfit, steps: int, temperature: float, axes: int) -> None:
        """Walk on misfit / temperature along the first `axes` axes, and tune the moves' sizes."""
        self._walk(lambda x: misfit(x) / temperature, steps, axes, tune=True)

    def sample(self, misfit: Misfit, draws: int, thin: int = 1) -> tuple[np.ndarray, float]:
        """`(chains, draws, d)` states, `thin` steps apart, and the share of proposals that were accepted."""
        visited, arrivals = self._walk(misfit, draws * thin, self.x.shape[1], tune=False)
        kept = thin * np.arange(1, draws + 1)
        states = [
            np.array(path)[np.searchsorted(times, kept, "right") - 1]
            for path, times in zip(visited, arrivals, strict=True)
        ]
        moves = sum(int(np.searchsorted(times, kept[-1], "right")) - 1 for times in arrivals)
        return np.array(states), moves / (len(states) * draws * thin)

    def _walk(
        self, misfit: Misfit, steps: int, axes: int, tune: bool
    ) -> tuple[list[list[np.ndarray]], list[list[int]]]:
        """Each chain's distinct states, and the steps at which it reached them."""
        x, (chains, d), ahead = self.x, self.x.shape, self._lookahead
        energies = (misfit(x) + 0.5 * np.vecdot(x, x)).tolist()
        visited, arrivals, taken = [[row.copy()] for row in x], [[0] for _ in x], [0] * chains
        while min(taken) < steps:
            moves, which = self._propose(axes)
            allowances = self._rng.standard_exponential(which.shape).tolist()
            verdicts: list[bool] = []
            for move, allowance in zip(moves, allowances, strict=True):
                trials = (x[:, None] + move).reshape(-1, d)
                found = (misfit(trials) + 0.5 * np.vecdot(trials, trials)).tolist()
                for chain in range(chains):
                    first = chain * ahead
                    accepted = [
                        found[first + k] < energies[chain] + allowance[chain][k] for k in range(ahead)
                    ]
                    verdicts += accepted
                    if True not in accepted:
                        taken[chain] += ahead
                        continue
                    k = accepted.index(True)
                    taken[chain] += k + 1
                    x[chain], energies[chain] = trials[first + k], found[first + k]
                    visited[chain].append(x[chain].copy())
                    arrivals[chain].append(taken[chain])
            if tune:
                self._tune(which.ravel(), np.array(verdicts))
        return visited, arrivals

    def _propose(self, axes: int) -> tuple[np.ndarray, np.ndarray]:
        """`(rounds, chains, lookahead, d)` moves, and each one's row of the local moves, or -1 if global."""
        (chains, d), rng = self.x.shape, self._rng
        count = _ROUNDS * chains * self._lookahead
        # Local moves are as fine as the space, so they wait until every axis is in play.
        local = rng.random(count) < (0.5 if axes == d else 0.0)
        rows = rng.integers(len(self._local_moves), size=local.sum())
        moves, which = np.zeros((count, d)), np.full(count, -1)
        moves[~local, :axes] = self._global_size * rng.standard_normal((count - len(rows), axes))
        lengths = self._local_sizes[rows] * rng.standard_normal(len(rows))
        moves[local] = lengths[:, None] * self._local_moves[rows]
        which[local] = rows
        return moves.reshape(_ROUNDS, chains, -1, d), which.reshape(_ROUNDS, chains, -1)

    def _tune(self, which: np.ndarray, accepted: np.ndarray) -> None:
        surplus, local = accepted - _ACCEPTANCE, which >= 0
        if not local.all():
            self._global_size *= np.exp(surplus[~local].mean())
        if local.any():
            tries = np.bincount(which[local], minlength=len(self._local_sizes))
            own = np.bincount(which[local], surplus[local], len(tries)) / np.maximum(tries, 1)
            self._local_sizes *= np.exp(0.5 * (own + surplus[local].mean()))
