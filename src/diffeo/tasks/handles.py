"""The most probable warp that carries a few handles to their targets, fast enough to follow a mouse."""

from typing import NamedTuple

import numpy as np

from diffeo.errors import LimitError
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.space import Space

_MOST_STEPS = 96  # Of integration. A handle that needs a more violent warp stays short of its target.
_CORRECTIONS = 16
_HALVINGS = 5
_RELAXATIONS = 12
_MOST_STAGES = 8
_RIDGE = 1e-12  # For control points that coincide.


class Landing(NamedTuple):
    """Parameters, and the `(n, ndim)` vectors from where they carry the handles to the targets."""

    params: np.ndarray
    misses: np.ndarray

    @property
    def miss(self) -> float:
        return float(np.linalg.norm(self.misses, axis=1).max(initial=0.0))


class Handles:
    """Lands handles within `precision` of their targets, in a space of up to a few thousand parameters.

    The prior's mean given the handles' velocities is right only for small moves. Each later step conditions
    the prior again, on the flow linearised about the current warp. Flows have the sources' float type.
    """

    @serial_blas()
    def __init__(self, space: Space, precision: float) -> None:
        self.space, self.precision = space, precision
        self._draft = space.draft()
        basis = np.eye(space.dim).reshape(-1, *space.shape)
        precision = 2 * space.precision(basis).reshape(space.dim, -1)
        self._covariance = np.linalg.inv(precision + _RIDGE * np.diag(precision.diagonal()))

    @serial_blas()
    def solve(self, sources: np.ndarray, targets: np.ndarray) -> Landing:
        """The warp of least energy, found from nothing by moving the targets out in stages."""
        params, moves = np.zeros(self.space.shape, sources.dtype), targets - sources
        if len(sources) == 0:
            return Landing(params, moves)
        stages = int(np.clip(3 * np.abs(moves).max() / self.space.scale + 1, 1, _MOST_STAGES))
        mean = self.space.condition(sources, moves / stages, self.precision**2)
        if first := self._towards(Landing(params, moves / stages), mean, sources, sources + moves / stages):
            params = first.params
        for stage in range(1, stages):
            params = self.follow(params, sources, sources + moves * (stage / stages)).params
        return self.follow(params, sources, targets, settle=True)

    @serial_blas()
    def follow(
        self, params: np.ndarray, sources: np.ndarray, targets: np.ndarray, settle: bool = False
    ) -> Landing:
        """The same from earlier parameters. Without `settle`, the energy falls by one step in each call."""
        if len(sources) == 0:
            return self.solve(sources, targets)
        landing = self._correct(Landing(params, targets - self.space.exp(params)(sources)), sources, targets)
        for _ in range(_RELAXATIONS if settle else 1):
            earlier, landing = landing, self._relax(landing, sources, targets)
            if landing is earlier:
                break
        return landing

    def _correct(
        self, landing: Landing, sources: np.ndarray, targets: np.ndarray, gain: np.ndarray | None = None
    ) -> Landing:
        """Gauss-Newton steps of least energy, until the handles land or come no nearer.

        A linearisation's `gain` serves again for as long as its steps remove most of the miss.
        """
        for _ in range(_CORRECTIONS):
            if landing.miss <= self.precision:
                break
            is_fresh = gain is None
            if gain is None:
                # Trusting the targets less while they are far keeps the steps short where handles conflict.
                _, gain = self._linearise(landing.params, sources, max(self.precision, 0.02 * landing.miss))
            nearer = self._towards(landing, landing.params + gain @ landing.misses.ravel(), sources, targets)
            if nearer is None and is_fresh:
                break
            if nearer is None or nearer.miss > 0.3 * landing.miss:
                gain = None
            landing = nearer or landing
        return landing

    def _relax(self, landing: Landing, sources: np.ndarray, targets: np.ndarray) -> Landing:
        """Shed the deformation that the handles no longer ask for, if they still land without it."""
        slopes, gain = self._linearise(landing.params, sources, self.precision)
        mean = gain @ (landing.misses.ravel() + slopes @ landing.params.ravel())
        energy = self.space.energy(landing.params)
        for share in (1.0, 0.3):
            params = landing.params + share * (mean - landing.params)
            if (
                self.space.energy(params) > 0.999 * energy
                or (trial := self._try(params, sources, targets)) is None
            ):
                continue
            trial = self._correct(trial, sources, targets, gain)
            if trial.miss <= max(self.precision, landing.miss) and self.space.energy(trial.params) < energy:
                return trial
        return landing

    def _linearise(
        self, params: np.ndarray, sources: np.ndarray, noise: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The derivative of the handles' coordinates, and the map from their changes to the mean's."""
        count, ndim = sources.shape
        rows = np.repeat(params[None], sources.size, axis=0)
        flow = self.space.flow(rows, np.repeat(sources, ndim, axis=0)[:, None], record=True)
        slopes = flow.pullback(
            np.tile(np.eye(ndim, dtype=sources.dtype), (count, 1))[:, None]
        ).params.reshape(sources.size, -1)
        cross = slopes @ self._covariance
        gain = np.linalg.solve(cross @ slopes.T + noise**2 * np.eye(sources.size), cross)
        return slopes, gain.T.reshape(*params.shape, -1)

    def _towards(
        self, start: Landing, params: np.ndarray, sources: np.ndarray, targets: np.ndarray
    ) -> Landing | None:
        """The first of `params`, and of points ever nearer to the start, that misses by less."""
        for share in 0.5 ** np.arange(_HALVINGS):
            trial = self._try(start.params + share * (params - start.params), sources, targets)
            if trial and np.linalg.norm(trial.misses) < (1 - 0.1 * share) * np.linalg.norm(start.misses):
                return trial
        return None

    def _try(self, params: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> Landing | None:
        params = params.astype(sources.dtype)
        try:
            # The draft's count is a quick estimate, which spares a wild trial the exact one.
            if self._draft.steps(params[None])[0] > _MOST_STEPS:
                return None
            steps = self.space.steps(params[None])
        except LimitError:
            return None
        if steps[0] > _MOST_STEPS:
            return None
        return Landing(params, targets - self.space.flow(params[None], sources[None], steps=steps).moved[0])
