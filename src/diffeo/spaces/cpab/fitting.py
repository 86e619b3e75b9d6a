"""Parameters from what is known of a field."""

from functools import partial
from typing import Any

import numpy as np

from diffeo.kernels.threads import serial_blas
from diffeo.spaces.cpab.algebra import conjugate_gradients, factored, pseudo_inverse
from diffeo.spaces.cpab.bases import Basis
from diffeo.spaces.cpab.priors import Prior

_LEAST_NOISE = 1e-10  # As a share of the prior's variance, where there is more data than can be met.
# Unknowns up to which a system is diagonalised. Iterations suit least squares, but hardly a covariance.
_LARGEST_NORMAL, _LARGEST_COVARIANCE = 700, 2500
_FEW_DATA = 100
_PASSES = 3


def _times(matrix: Any, rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray((matrix @ rows.T).T)


def _forces(basis: Basis, design: Any, rows: np.ndarray) -> np.ndarray:
    return basis.expand_adjoint(_times(design.T, rows))


@serial_blas()
def least_squares(basis: Basis, design: Any, observed: np.ndarray) -> np.ndarray:
    """For each row, the shortest parameters whose values, times `design`, are nearest to `observed`."""
    normal = design.T @ design

    def system(params: np.ndarray) -> np.ndarray:
        return basis.expand_adjoint(_times(normal, basis.expand(params)))

    if isinstance(basis.matrix, np.ndarray):  # A dense basis spoils the iterations.
        solve = pseudo_inverse(
            partial(_times, basis.matrix.T @ (normal @ basis.matrix)), basis.dim, basis.dim
        )
    else:
        solve = pseudo_inverse(system, basis.dim, _LARGEST_NORMAL)
    params = solve(_forces(basis, design, observed))
    # A second pass wins back what the normal equations lose to rounding.
    return params + solve(_forces(basis, design, observed - _times(design, basis.expand(params))))


@serial_blas()
def conditional_mean(prior: Prior, design: Any, observed: np.ndarray, noise_variance: float) -> np.ndarray:
    """The prior's mean given noisy data. The unknowns are the data if those are few, else the parameters."""
    basis, count = prior.basis, observed.shape[1]
    forces = partial(_forces, basis, design)

    def covariance(rows: np.ndarray) -> np.ndarray:
        return _times(design, basis.expand(prior.inverse(forces(rows)))) + 2 * noise_variance * rows

    if count == 0:
        return np.zeros((len(observed), basis.dim))
    if count <= basis.dim and (count <= _FEW_DATA or not prior.is_factored):
        return prior.inverse(forces(pseudo_inverse(covariance, count, _LARGEST_COVARIANCE)(observed)))
    normal, noise = design.T @ design, max(noise_variance, _LEAST_NOISE / prior.field.strength.max())

    def posterior_precision(params: np.ndarray) -> np.ndarray:
        return 2 * noise * prior.precision(params) + basis.expand_adjoint(
            _times(normal, basis.expand(params))
        )

    if not prior.is_factored:
        return conjugate_gradients(posterior_precision, forces(observed), None)
    solve = factored(2 * noise * prior.matrix + basis.matrix.T @ (normal @ basis.matrix))
    params = np.zeros((len(observed), basis.dim))
    for _ in range(_PASSES):  # Each takes back more of the rounding, and of the noise that was added.
        misses = observed - _times(design, basis.expand(params))
        params += solve(forces(misses) - 2 * noise_variance * prior.precision(params))
    return params
