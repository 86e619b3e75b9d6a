"""Gaussian priors on the parameters, proportional to exp(-pᵀQp). Large ones hold no dense matrix."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.cpab.algebra import Matrix, Operator, conjugate_gradients, factored, kronecker
from diffeo.spaces.cpab.bases import Basis
from diffeo.spaces.cpab.matern import MaternField

_LARGEST_TABULATED = 300  # Up to here, one product with Q is quicker than the calls that apply it in parts.
# Parameters up to which a sparse factorisation beats iterations: on a line, in the plane, and beyond.
_LARGEST_FACTORED = (math.inf, 40_000, 4_000)
_LARGEST_FACTORED_CURLS = 2500


class Prior:
    """A Markov field on the nodes, in a basis that only leaves some of their components out."""

    def __init__(self, field: MaternField, basis: Basis) -> None:
        self.field, self.basis = field, basis
        self.is_factored = basis.dim <= _LARGEST_FACTORED[min(field.lattice.tessellation.ndim, 3) - 1]

    def _stiffness(self, values: Array) -> Array:
        return self.field.precision(values)

    def _stiffness_matrix(self) -> Any:
        return self.field.matrix()

    @cached_property
    @serial_blas()
    def matrix(self) -> Any:
        """Q itself, which is sparse if the basis is."""
        return self.basis.matrix.T @ (self._stiffness_matrix() @ self.basis.matrix)

    @cached_property
    def _table(self) -> Matrix:
        table = self._in_parts(np.eye(self.basis.dim))
        return Matrix((table + table.T) / 2)

    def precision(self, params: Array) -> Array:
        return self._table(params) if self.basis.dim <= _LARGEST_TABULATED else self._in_parts(params)

    def _in_parts(self, params: Array) -> Array:
        return self.basis.expand_adjoint(self._stiffness(self.basis.expand(params)))

    def inverse(self, forces: np.ndarray) -> np.ndarray:
        """Q⁻¹, which is twice the covariance."""
        return self.basis.reduce(self.field.inverse(self.basis.expand(self.basis.unmixed(forces))))

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.basis.reduce(self.field.draw(n, rng)) / np.sqrt(2)


class RestrictedPrior(Prior):
    """The field, given that it lies in the span of any basis. The parent's inverse is then only near."""

    @cached_property
    def _factors(self) -> Operator:
        return factored(self.matrix)

    def inverse(self, forces: np.ndarray) -> np.ndarray:
        if self.is_factored:
            return self._factors(np.ascontiguousarray(forces))
        return conjugate_gradients(self.precision, forces, self._near_inverse)

    def _near_inverse(self, forces: np.ndarray) -> np.ndarray:
        return super().inverse(forces)

    def _random_forces(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Values whose covariance is `_stiffness`."""
        return self.field.precision(self.field.draw(n, rng))

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.inverse(self.basis.expand_adjoint(self._random_forces(n, rng))) / np.sqrt(2)


class SlidingCurlPrior(RestrictedPrior):
    """For the curls of one coefficient a box, mirrored at the boundary: sines diagonalise Q.

    The parameters leave out the first coefficient, which a checkerboard, whose field is zero, can cancel.
    """

    def inverse(self, forces: np.ndarray) -> np.ndarray:
        if self.basis.dim <= _LARGEST_FACTORED_CURLS:
            return super().inverse(forces)
        return conjugate_gradients(self.precision, forces, self._near_inverse)

    @cached_property
    def _checkerboard(self) -> np.ndarray:
        return (-1.0) ** np.indices(self.field.lattice.tessellation.cells).sum(axis=0)

    def _spectrum(self, forces: np.ndarray) -> np.ndarray:
        from scipy.fft import dstn

        whole = np.column_stack([-(forces * self._checkerboard.ravel()[1:]).sum(axis=1), forces])
        return dstn(whole.reshape(-1, *self._checkerboard.shape), axes=(1, 2), norm="ortho")

    def _params(self, spectrum: np.ndarray) -> np.ndarray:
        from scipy.fft import idstn

        whole = idstn(spectrum, axes=(1, 2), norm="ortho")
        return (whole - whole[:, :1, :1] * self._checkerboard).reshape(len(whole), -1)[:, 1:].copy()

    @cached_property
    def _variances(self) -> np.ndarray:
        """Read off one field that has every sine, with weights that keep the stiff from drowning the rest."""
        probe = np.linalg.norm(np.indices(self._checkerboard.shape) + 1, axis=0)[None] ** -3
        stiffness = np.abs(self._spectrum(self.precision(self._params(probe))))
        stiffness[0, -1, -1] = np.inf  # The checkerboard.
        return probe / stiffness

    def _near_inverse(self, forces: np.ndarray) -> np.ndarray:
        return self._params(self._variances * self._spectrum(forces))


class AffinePrior(RestrictedPrior):
    """The paper's first kind: the cells' matrices are Gaussian, and alike in cells that are near.

    The energy is the mean of |A|² + length² |∇A|² about the box's centre, in units of its longest side. So an
    affine field is perfectly smooth. The Gaussian is conditioned on continuity, which keeps Q sparse.
    """

    @cached_property
    def _root(self) -> Any:
        from scipy import sparse

        tessellation = self.field.lattice.tessellation
        longest, ndim = tessellation.extent.max(), tessellation.ndim
        vertices = (tessellation.vertices - tessellation.bounds.mean(axis=1)) / longest
        corners = vertices[tessellation.simplices]
        volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1]))
        volumes /= volumes.sum()
        pairs, centres = tessellation.adjacent_cells(), corners.mean(axis=1)
        gaps = np.linalg.norm(centres[pairs[:, 0]] - centres[pairs[:, 1]], axis=1)
        weights = np.sqrt(volumes[pairs].mean(axis=1)) * self.field.length / longest / gaps
        cells = sparse.eye_array(len(volumes), format="csr")
        steps = sparse.diags_array(weights) @ (cells[pairs[:, 0]] - cells[pairs[:, 1]])
        # A slope of amplitude / length is as likely as an offset of amplitude.
        entries = np.outer(np.sqrt(self.field.strength), [*[self.field.length / longest] * ndim, 1])
        rows = sparse.vstack([sparse.diags_array(np.sqrt(volumes)), steps])
        return kronecker(rows, sparse.diags_array(entries.ravel())) @ tessellation.affine_maps(vertices)

    @cached_property
    def _square(self) -> Matrix:
        return Matrix(self._root.T @ self._root)

    def _stiffness(self, values: Array) -> Array:
        return self._square(values)

    def _stiffness_matrix(self) -> Any:
        return self._square.entries

    def _random_forces(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.stack([self._root.T @ rng.standard_normal(self._root.shape[0]) for _ in range(n)])
