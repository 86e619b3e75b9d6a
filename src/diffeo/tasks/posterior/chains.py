"""Starting, warming up and running each sampler. A run is `(chains, draws, dim)` states and an acceptance."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from diffeo.progress import Listener, Progress
from diffeo.solvers.hamiltonian import Hamiltonian
from diffeo.solvers.metropolis import Metropolis
from diffeo.tasks.posterior.density import Density

_HAMILTONIAN_WARMUP, _METROPOLIS_WARMUP = 300, 3000
_RETRY_THINNING = 3
_FEWEST_PROBES = 16
_MOST_HALVINGS = 8
# Each stage of Metropolis' warm-up: its share of the steps, its temperature, and its share of the modes.
_ANNEALING = ((0.15, 64.0, 1 / 8), (0.15, 16.0, 1 / 4), (0.15, 4.0, 1 / 2), (0.15, 2.0, 1.0), (0.4, 1.0, 1.0))
_POINTS_PER_CALL = 2500  # Below this many, a call costs mostly overhead, and Metropolis looks ahead.
_MOST_LOOKAHEAD = 6


@dataclass(frozen=True)
class Chains:
    """The arguments of `sample_posterior` that say how to sample."""

    count: int
    draws: int
    thin: int
    warmup: int | None
    rng: np.random.Generator
    progress: Listener | None

    def hamiltonian(self, density: Density, start: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """A run from near `start`. If the warm-up was left open, a longer one follows on demand."""
        warmup = _HAMILTONIAN_WARMUP if self.warmup is None else self.warmup
        tick = self._ticker("Sampling", warmup + self.draws)
        mode, factor = density.laplace(start)
        probes = self._draws_near(density, mode, factor)
        density.freeze_steps(probes)
        sampler = Hamiltonian(density.energy, probes[: self.count], factor, self.rng, density.value)
        sampler.warm_up(warmup // 2, tick)
        density.freeze_steps(np.concatenate([sampler.x, probes]))
        sampler.warm_up(warmup - warmup // 2, tick)
        yield sampler.sample(self.draws, self.thin, tick)
        if self.warmup is None:
            tick = self._ticker("Sampling for longer", warmup + self.draws)
            density.freeze_steps(np.concatenate([sampler.x, probes]))
            sampler.warm_up(warmup, tick)
            yield sampler.sample(self.draws, _RETRY_THINNING * self.thin, tick)

    def metropolis(self, density: Density, points: int) -> Iterator[tuple[np.ndarray, float]]:
        """One run from the identity, on data of so many `points`."""
        warmup = _METROPOLIS_WARMUP if self.warmup is None else self.warmup
        tick, dim = self._ticker("Sampling", len(_ANNEALING) + 1), density.space.dim
        lookahead = int(np.clip(_POINTS_PER_CALL // (points * self.count), 1, _MOST_LOOKAHEAD))
        sampler = Metropolis(
            np.zeros((self.count, dim)), density.coordinates(np.eye(dim)), self.rng, lookahead
        )
        for share, temperature, modes in _ANNEALING:
            density.freeze_steps(sampler.x, temperature)
            sampler.anneal(density.misfit, round(share * warmup), temperature, math.ceil(modes * dim))
            tick()
        density.freeze_steps(sampler.x)
        run = sampler.sample(density.misfit, self.draws, self.thin)
        tick()
        yield run

    def _draws_near(self, density: Density, mode: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """From the Gaussian, but drawn in where they miss a curved ridge, since chains would start stuck."""
        offsets = self.rng.standard_normal((max(self.count, _FEWEST_PROBES), len(mode))) @ factor
        ceiling = density.value(mode[None])[0] + len(mode) + 5  # A usual draw is len(mode) / 2 higher.
        for _ in range(_MOST_HALVINGS):
            offsets[~(density.energy(mode + offsets)[0] < ceiling)] /= 2
        return mode + offsets

    def _ticker(self, stage: str, total: int) -> Callable[[], None]:
        done, progress = itertools.count(1), self.progress
        return lambda: progress(Progress(stage, next(done), total)) if progress else None
