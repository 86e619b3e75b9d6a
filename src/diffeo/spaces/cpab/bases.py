"""From parameters to the velocities at a tessellation's nodes."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.cpab.algebra import Constant, Matrix, dense, factored
from diffeo.spaces.cpab.tessellation import Tessellation


class Basis(ABC):
    """A matrix B of `dim` independent columns. Its methods act on the rows of a batch."""

    dim: int

    @property
    @abstractmethod
    def matrix(self) -> Any:
        """B itself, dense or sparse."""

    @abstractmethod
    def expand(self, params: Array) -> Array:
        """B p."""

    @abstractmethod
    def expand_adjoint(self, values: Array) -> Array:
        """Bᵀ v."""

    def unmixed(self, params: Array) -> Array:
        """(BᵀB)⁻¹ p."""
        return params

    def reduce(self, values: Array) -> Array:
        """The parameters whose values are nearest."""
        return self.unmixed(self.expand_adjoint(values))


class Selection(Basis):
    """The parameters are the components of the values that `free` marks."""

    def __init__(self, free: np.ndarray) -> None:
        self.dim, self._size = int(np.count_nonzero(free)), free.size
        self._free = free

    @cached_property
    def _indices(self) -> Constant:
        return Constant(np.flatnonzero(self._free))

    @cached_property
    def _run(self) -> slice | None:
        """The indices as a slice, which is quicker, if they have no gaps."""
        first, last = self._indices.array[[0, -1]].tolist()
        return slice(first, last + 1) if last - first < self.dim else None

    @cached_property
    def matrix(self) -> Any:
        from scipy import sparse

        entries = np.ones(self.dim), self._indices.array, np.arange(self.dim + 1)
        return sparse.csc_array(entries, (self._size, self.dim))

    def expand(self, params: Array) -> Array:
        if self.dim == self._size:
            return params
        values = namespace(params).zeros((len(params), self._size), params.dtype)
        if len(params) == 1:  # Several times quicker than the general case.
            values.put(self._indices.like(params), params)
        else:
            values[:, self._run or self._indices.like(params)] = params
        return values

    def expand_adjoint(self, values: Array) -> Array:
        return values if self.dim == self._size else values.take(self._indices.like(values), axis=1)


class Combination(Basis):
    """Any dense or sparse matrix."""

    def __init__(self, matrix: Any) -> None:
        self.dim, self._product = matrix.shape[1], Matrix(matrix)

    @property
    def matrix(self) -> Any:
        return self._product.entries

    def expand(self, params: Array) -> Array:
        return self._product(params)

    def expand_adjoint(self, values: Array) -> Array:
        return self._product.transposed(values)

    @cached_property
    @serial_blas(scipy=True)
    def _solver(self) -> Any:
        return factored(self.matrix.T @ self.matrix)

    def unmixed(self, params: Array) -> Array:
        return self._solver(params)

    def reduce(self, values: Array) -> Array:
        """A second pass wins back what the normal equations lose to rounding."""
        params = super().reduce(values)
        return params + super().reduce(values - self.expand(params))


@serial_blas(scipy=True)
def orthonormal(basis: Basis, tessellation: Tessellation) -> Combination:
    """The same fields, in a basis whose cells' matrices are orthonormal as vectors.

    It is Gram-Schmidt on the columns in order, so unlike singular vectors it is the same on every machine.
    """
    from scipy.linalg import cholesky, solve_triangular

    size = tessellation.size * tessellation.ndim
    limits.DENSE_VELOCITIES.check(size, "An orthonormal basis", "Use basis='vertex', or fewer cells.")
    maps, columns = tessellation.affine_maps(), dense(basis.matrix)
    for _ in range(2):  # One pass loses the square of the condition number.
        gram = sum(
            part.T @ part for part in (maps[k : k + size] @ columns for k in range(0, maps.shape[0], size))
        )
        columns = solve_triangular(cholesky(gram), columns.T, trans="T").T
    return Combination(columns)
