"""The posterior of a warp, in the coordinates in which its prior is a standard normal."""

from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.errors import LimitError
from diffeo.solvers.hamiltonian import laplace_factor
from diffeo.solvers.lbfgs import minimize
from diffeo.spaces.space import Space
from diffeo.tasks.matching.mismatch import Matching, Mismatch

_FLATTEST = 1e-7  # Directions in which the prior is flatter than this share of its steepest are not resolved.
_SPARE_STEPS = 1.25
_MISFIT_ERROR = 0.3
_DRAFT_STEP_FACTORS = (1, 2)  # With more steps, a draft costs more than the flow itself.
_WILD = 1e6  # A squared length past which only a diverging path goes.
_PROBES_PER_DETAIL = 2


class Density:
    """exp(-loss / (2 · noise_variance) - |x|²/2), where `params = x @ modes` and x is `(rows, dim)`."""

    def __init__(self, space: Space, match: Matching, noise_variance: float, dtype: Any) -> None:
        self.space, self.noise_variance, self._match, self._dtype = space, noise_variance, match, dtype
        self.modes = prior_modes(space)
        self._flowing, self._steps = space, 1

    def params(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.modes).astype(self._dtype).reshape(*x.shape[:-1], *self.space.shape)

    def coordinates(self, params: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.modes.T, params.reshape(-1, self.space.dim).T).T

    def freeze_steps(self, x: np.ndarray, temperature: float = 1.0) -> None:
        """Choose the cheapest integration that gives the misfit at `x` to a fraction of its usual spread.

        The step count is then fixed, since one that followed the state would make the density jump.
        """
        params, draft = self.params(x), self.space.draft()
        self._flowing, self._steps = fine = self.space, round(_SPARE_STEPS * self.space.steps(params).max())
        exact, fewest = self.misfit(x), draft.steps(0 * params[:1])[0]
        for factor in () if draft is self.space else _DRAFT_STEP_FACTORS:
            self._flowing, self._steps = draft, factor * fewest
            with np.errstate(over="ignore", invalid="ignore"):
                if np.abs(self.misfit(x) - exact).max() < _MISFIT_ERROR * temperature:
                    return
        self._flowing, self._steps = fine

    def misfit(self, x: np.ndarray) -> np.ndarray:
        """The negative log-likelihood."""
        try:
            return self._mismatch(x, gradient=False).values * (0.5 / self.noise_variance)
        except LimitError:
            return np.full(len(x), np.inf)

    def value(self, x: np.ndarray) -> np.ndarray:
        """The negative log-density."""
        return self.misfit(x) + 0.5 * np.vecdot(x, x)

    def energy(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`value` and its gradient."""
        squares = np.vecdot(x, x)
        if not squares.max() < _WILD * x.shape[1]:
            tame = squares < _WILD * x.shape[1]
            x, squares = np.where(tame[:, None], x, 0), np.where(tame, squares, np.inf)
        try:
            found = self._mismatch(x, gradient=True)
        except LimitError:
            return np.full(len(x), np.inf), x
        weight = 0.5 / self.noise_variance
        gradient = found.d_params.reshape(len(x), -1) @ self.modes.T
        return weight * found.values + 0.5 * squares, weight * gradient + x

    def laplace(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mode near `start`, and a factor of the covariance of the Gaussian that fits there."""
        self.freeze_steps(start[None])
        factor = laplace_factor(self.energy, start)
        mode = minimize(
            self.energy, start[None], precondition=lambda g: g @ factor.T @ factor, first_step=None
        ).x
        self.freeze_steps(mode)
        return mode[0], laplace_factor(self.energy, mode[0], factor)

    def _mismatch(self, x: np.ndarray, gradient: bool) -> Mismatch:
        steps = np.full(len(x), self._steps)
        return self._match(self._flowing, self.params(x), steps=steps, gradient=gradient)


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
