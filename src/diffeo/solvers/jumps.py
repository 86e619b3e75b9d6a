"""Metropolis jumps between the modes of a density, along the directions in which another sampler is slow.

A direction is slow if that sampler's moves along it are small beside the spread of its states. A jump is the
difference of two earlier states along it, which is a symmetric proposal, and often the gap between two modes.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

_REMEMBERED = 1000  # Iterations.
_FIRST_LESSON, _LESSON_GROWTH = 50, 1.25  # Ever rarer lessons let the chains settle on the density.
_SLOW = 0.3  # Half the mean squared move, as a share of the variance. It is 1 for independent draws.
_MOST_DIRECTIONS = 8


class Jumps:
    """`energy` maps `(rows, d)` points to their negative log-densities."""

    def __init__(self, energy: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator) -> None:
        self._energy, self._rng = energy, rng
        self._history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_REMEMBERED)
        self._seen, self._next_lesson = 0, float(_FIRST_LESSON)
        self._needs = np.zeros(0)  # For each direction, the jumps it deserves in one iteration.

    def watch(self, before: np.ndarray, after: np.ndarray) -> None:
        """Note one move of the other sampler's `(chains, d)` states."""
        self._history.append((after, after - before))
        self._seen += 1
        if self._seen >= self._next_lesson:
            self._next_lesson *= _LESSON_GROWTH
            self._learn(*(np.concatenate(rows) for rows in zip(*self._history, strict=True)))

    def jump(self, x: np.ndarray, energies: np.ndarray, most: int) -> np.ndarray:
        """The states after as many tries as are needed, up to `most`. It is `x` itself if none moved."""
        rng, tries = self._rng, min(most, int(self._needs.sum()))
        if tries == 0:
            return x
        which = rng.choice(len(self._needs), (tries, len(x)), p=self._needs / self._needs.sum())
        start, end = self._scores[rng.integers(len(self._scores), size=(2, *which.shape)), which]
        for move in (end - start)[..., None] * self._directions[which]:
            found = self._energy(x + move)
            accepted = found < energies + rng.standard_exponential(len(x))
            if accepted.any():
                x, energies = np.where(accepted[:, None], x + move, x), np.where(accepted, found, energies)
        return x

    def _learn(self, states: np.ndarray, moves: np.ndarray) -> None:
        if len(states) < 2 * states.shape[1]:  # Every direction would look slow.
            return
        offsets = states - states.mean(axis=0)
        variances, axes = np.linalg.eigh(offsets.T @ offsets)
        spanned = variances > 1e-12 * variances[-1]
        whitening = axes[:, spanned] / np.sqrt(variances[spanned])
        speeds, slowest = np.linalg.eigh((white := moves @ whitening).T @ white / 2)
        count = min(_MOST_DIRECTIONS, int((speeds < _SLOW).sum()))
        self._scores = offsets @ (whitening @ slowest[:, :count])
        self._directions = self._scores.T @ offsets
        self._needs = np.sqrt(_SLOW / speeds[:count].clip(1e-3)) * 2 - 1
