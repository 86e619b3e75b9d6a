"""Parameters from what is known of a field."""

from typing import Any

import numpy as np

from diffeo.spaces.cpab.algebra import solve
from diffeo.spaces.cpab.bases import Basis
from diffeo.spaces.cpab.priors import Prior

_LEAST_NOISE = 1e-10  # As a share of the prior's variance, where there is more data than can be met.


def _times(matrix: Any, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((matrix @ rows.T).T)


def least_squares(basis: Basis, design: Any, observed: np.ndarray) -> np.ndarray:
    """For each row, the shortest parameters whose values, times `design`, are nearest to `observed`."""
    normal = design.T @ design

    def system(params: np.ndarray) -> np.ndarray:
        return basis.expand_adjoint(_times(normal, basis.expand(params)))

    def correction(residuals: np.ndarray) -> np.ndarray:
        return solve(system, basis.expand_adjoint(_times(design.T, residuals)))

    params = correction(observed)  # A second pass wins back what the normal equations lose to rounding.
    return params + correction(observed - _times(design, basis.expand(params)))


def conditional_mean(prior: Prior, design: Any, observed: np.ndarray, noise_variance: float) -> np.ndarray:
    """The prior's mean given noisy data. The unknowns are the data or the parameters, whichever are fewer."""
    basis = prior.basis

    def forces(rows: np.ndarray) -> np.ndarray:
        return basis.expand_adjoint(_times(design.T, rows))

    def covariance(rows: np.ndarray) -> np.ndarray:
        return _times(design, basis.expand(prior.inverse(forces(rows)))) + 2 * noise_variance * rows

    if observed.shape[1] <= basis.dim:
        return prior.inverse(forces(solve(covariance, observed)))
    normal, noise = design.T @ design, max(noise_variance, _LEAST_NOISE / prior.field.strength.max())

    def posterior_precision(params: np.ndarray) -> np.ndarray:
        return 2 * noise * prior.precision(params) + basis.expand_adjoint(
            _times(normal, basis.expand(params))
        )

    return solve(posterior_precision, forces(observed))
