"""The posterior of a warp, in the coordinates in which its prior is a standard normal."""

import math
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.errors import LimitError
from diffeo.spaces.space import Space
from diffeo.tasks.matching import Matching

_FLATTEST = 1e-7  # Directions in which the prior is flatter than this share of its steepest are not resolved.
_SPARE_STEPS = 1.25
_MISFIT_ERROR = 0.3
_DRAFTS = 6
_WILD = 1e6  # A squared length past which only a diverging path goes.
_PROBES_PER_DETAIL = 2


class Density:
    """exp(-loss / (2 · noise_variance) - |x|²/2), where `params = x @ modes` and x is `(rows, dim)`."""

    def __init__(self, space: Space, match: Matching, noise_variance: float, dtype: Any) -> None:
        self.space, self.noise_variance, self._match, self._dtype = space, noise_variance, match, dtype
        self.modes = prior_modes(space)
        self._flowing, self._steps = space, np.ones(1, np.int64)

    def params(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.modes).astype(self._dtype).reshape(*x.shape[:-1], *self.space.shape)

    def coordinates(self, params: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.modes.T, params.reshape(-1, self.space.dim).T).T

    def freeze_steps(self, x: np.ndarray, temperature: float = 1.0) -> None:
        """Choose the cheapest integration that gives the misfit at `x` to a fraction of its usual spread.

        The step count is then fixed, since one that followed the state would make the density jump.
        """
        params, draft = self.params(x), self.space.draft()
        fine = np.full(1, math.ceil(_SPARE_STEPS * self.space.steps(params).max()))
        self._flowing, self._steps = self.space, fine
        exact, fewest = self.misfit(x), draft.steps(0 * params[:1])
        for doublings in range(0 if draft is self.space else _DRAFTS):
            self._flowing, self._steps = draft, fewest * 2**doublings
            with np.errstate(over="ignore", invalid="ignore"):
                if np.abs(self.misfit(x) - exact).max() < _MISFIT_ERROR * temperature:
                    return
        self._flowing, self._steps = self.space, fine

    def loss(self, x: np.ndarray) -> np.ndarray:
        return self._match(self._flowing, self.params(x), steps=self._steps_for(x), gradient=False).values

    def misfit(self, x: np.ndarray) -> np.ndarray:
        return self.loss(x) * (0.5 / self.noise_variance)

    def energy(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The negative log-density and its gradient."""
        squares = np.vecdot(x, x)
        if not squares.max() < _WILD * x.shape[1]:
            tame = squares < _WILD * x.shape[1]
            x, squares = np.where(tame[:, None], x, 0), np.where(tame, squares, np.inf)
        try:
            found = self._match(self._flowing, self.params(x), steps=self._steps_for(x))
        except LimitError:
            return np.full(len(x), np.inf), x
        weight = 0.5 / self.noise_variance
        gradient = found.d_params.reshape(len(x), -1) @ self.modes.T
        return weight * found.values + 0.5 * squares, weight * gradient + x

    def _steps_for(self, x: np.ndarray) -> np.ndarray:
        if len(self._steps) != len(x):
            self._steps = np.full(len(x), self._steps[0])
        return self._steps


def prior_modes(space: Space) -> np.ndarray:
    """`(dim, dim)`: rows whose normal combinations are the prior, from the largest field to the smallest."""
    identity = np.eye(space.dim)
    precision = 2 * space.precision(identity.reshape(-1, *space.shape)).reshape(identity.shape)
    stiffness, axes = np.linalg.eigh(precision)
    modes = (axes / np.sqrt(np.maximum(stiffness, _FLATTEST * stiffness[-1]))).T.copy()
    sides = np.diff(space.bounds)[:, 0] * _PROBES_PER_DETAIL / space.scale + 1
    counts = sides * min(1, 4 * space.dim / sides.prod()) ** (1 / space.ndim)
    probes = Grid.spanning(space.bounds, np.ceil(counts).astype(int).tolist()).points()
    fields = space.field(modes.reshape(-1, *space.shape), probes[None]).reshape(space.dim, -1)
    return np.linalg.eigh(fields @ fields.T)[1].T[::-1] @ modes
