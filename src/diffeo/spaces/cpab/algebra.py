"""Constant matrices that follow their operands to any device, and symmetric systems."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from diffeo.errors import LimitError
from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.kernels.products import dense_product, sparse_product
from diffeo.kernels.threads import serial_blas

Operator: TypeAlias = Callable[[Array], Array]  # A linear map, applied to each row of a batch.

_ROWS_AT_ONCE = 64
_RESIDUAL, _ROUGH_RESIDUAL = 1e-13, 1e-4
_MOST_ITERATIONS = 3000


class Constant:
    """A NumPy array, with a copy for each precision and device that has asked for one."""

    def __init__(self, array: np.ndarray, cast: bool = True) -> None:
        self.array, self._cast = array, cast and array.dtype.kind == "f"
        self._copies: dict[Any, Array] = {}

    def like(self, example: Array) -> Array:
        key = example.dtype if isinstance(example, np.ndarray) else (example.dtype, example.device.id)
        if (copy := self._copies.get(key)) is None:
            dtype = example.dtype if self._cast else None
            copy = self._copies[key] = namespace(example).asarray(self.array, dtype, order="C")
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array, self._cast)


class Matrix:
    """A dense or a SciPy sparse matrix, as an `Operator`."""

    def __init__(self, entries: Any) -> None:
        self.entries = entries
        if isinstance(entries, np.ndarray):
            parts = [entries]
        else:
            rows = entries.tocsr()
            parts = [rows.data, rows.indices.astype(np.uint32), rows.indptr.astype(np.uint32)]
        self._parts = [Constant(part, cast=False) for part in parts]
        self._cost = 1 + parts[0].size / max(entries.shape[0], 1) / 2

    @cached_property
    def transposed(self) -> "Matrix":
        return Matrix(self.entries.T)

    def __call__(self, rows: Array) -> Array:
        found = namespace(rows).empty((len(rows), self.entries.shape[0]), rows.dtype)
        kernel = dense_product if len(self._parts) == 1 else sparse_product
        kernel(*found.shape, rows, found, *[part.like(rows) for part in self._parts], cost=self._cost)
        return found


def kronecker(*factors: Any) -> Any:
    from scipy import sparse

    product = sparse.csr_array(factors[0])
    for factor in factors[1:]:
        product = sparse.kron(product, factor, format="csr")
    return product


def stencil(weights: tuple[float, ...], rows: int) -> Any:
    """The sparse matrix whose row k has `weights` from column k on."""
    from scipy import sparse

    return sparse.diags_array(
        weights, offsets=range(len(weights)), shape=(rows, rows + len(weights) - 1), dtype=float
    )


def dense(matrix: Any) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@serial_blas(scipy=True)
def factored(matrix: Any) -> Operator:
    """The inverse of a dense or sparse positive definite matrix."""
    from scipy.linalg import lu_factor, lu_solve
    from scipy.sparse.linalg import splu

    if isinstance(matrix, np.ndarray):
        solve: Operator = partial(lu_solve, lu_factor(matrix), check_finite=False)
    else:
        solve = splu(
            matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        ).solve

    @serial_blas()
    def inverse(rows: Array) -> Array:
        return namespace(rows).asarray(
            np.array([solve(row) for row in to_host(rows).astype(float)], rows.dtype)
        )

    return inverse


@serial_blas()
def pseudo_inverse(operator: Operator, size: int, largest_direct: int) -> Operator:
    """For each row, the shortest solution of a positive semi-definite system."""
    if size > largest_direct:
        return lambda sides: conjugate_gradients(operator, sides, None)
    units = (np.eye(min(_ROWS_AT_ONCE, size - k), size, k) for k in range(0, size, _ROWS_AT_ONCE))
    strengths, directions = np.linalg.eigh(np.concatenate([operator(rows) for rows in units]))
    kept = strengths > _RESIDUAL * strengths.max(initial=0)
    strengths, directions = strengths[kept], directions[:, kept]
    return serial_blas()(
        lambda sides: np.stack([directions @ (side @ directions / strengths) for side in sides])
    )


@serial_blas()
def conjugate_gradients(operator: Operator, sides: np.ndarray, precondition: Operator | None) -> np.ndarray:
    from scipy.sparse.linalg import LinearOperator, cg

    def wrapped(function: Operator) -> Any:
        return LinearOperator((sides.shape[1],) * 2, lambda x: function(x[None])[0], dtype=float)

    system, guess = wrapped(operator), precondition and wrapped(precondition)
    solutions = []
    for side in sides:
        solution, unfinished = cg(system, side, rtol=_RESIDUAL, maxiter=_MOST_ITERATIONS, M=guess)
        enough = _ROUGH_RESIDUAL * np.linalg.norm(side)
        if unfinished and not np.linalg.norm(system @ solution - side) <= enough:
            raise LimitError(
                f"A system of {len(side):,} unknowns is unsolved after {_MOST_ITERATIONS:,} iterations. "
                "Use fewer cells, or a noise_variance if the velocities contradict each other."
            )
        solutions.append(solution)
    return np.stack(solutions)
