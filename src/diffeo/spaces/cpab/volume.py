"""Bases of fields without divergence, whose flows preserve volume."""

from typing import Any

import numpy as np

from diffeo import limits
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.cpab.algebra import kronecker, stencil
from diffeo.spaces.cpab.bases import Combination, Selection
from diffeo.spaces.cpab.tessellation import Tessellation

_NO_RANK = 1e-9


def volume_preserving_basis(tessellation: Tessellation, boundary: str) -> Combination:
    """Both constructions work in cell units, so they depend on nothing but the cell counts."""
    from scipy import sparse

    sides = tessellation.sides / np.exp(np.log(tessellation.sides).mean())
    stretch = sparse.diags_array(np.tile(sides, tessellation.size))
    if tessellation.name == "crossed":
        return Combination(stretch @ _curls(tessellation.cells, boundary))
    size, remedy = tessellation.size * tessellation.ndim, "Use fewer cells: up to 8 along each of three axes."
    limits.DENSE_VELOCITIES.check(size, f"Preserving volume on {tessellation.cells} cells", remedy)
    free = stretch @ Selection(tessellation.free(boundary)).matrix
    return Combination(free @ _null_space(tessellation.divergence() @ free))


def _curls(cells: tuple[int, ...], boundary: str) -> Any:
    """The curls of Zwart-Powell splines: one for each box and for a ring of ghosts around them."""
    from scipy import sparse

    def curl(derivative: tuple[float, ...], mean: tuple[float, ...], extra: int) -> Any:
        p, q = (n + extra for n in cells)
        by_x, by_y = (
            kronecker(stencil(derivative, p), stencil(mean, q)),
            kronecker(stencil(mean, p), stencil(derivative, q)),
        )
        return kronecker(by_y, [[1], [0]]) - kronecker(by_x, [[0], [1]])

    curls = sparse.vstack([curl((-1, 1), (0.5, 0.5), 1), curl((-0.5, 0, 0.5), (0, 1, 0), 0)], format="csc")
    if boundary == "free":  # Constant and checkerboard coefficients give no field.
        return curls[:, 2:]
    if boundary == "fixed":
        inner = np.pad(np.ones(np.maximum(np.subtract(cells, 2), 0), bool), 2)[: cells[0] + 2, : cells[1] + 2]
        return curls[:, np.flatnonzero(inner)]
    # Each ghost is minus its mirror image, which leaves only the checkerboard to drop.
    mirrors = [
        sparse.vstack([-eye[:1], eye, -eye[-1:]])
        for eye in (sparse.eye_array(n, format="csr") for n in cells)
    ]
    return (curls @ kronecker(*mirrors))[:, 1:]


@serial_blas(scipy=True)
def _null_space(rows: Any) -> np.ndarray:
    """Orthonormal columns that `rows` send to zero, and that are the same on every machine.

    Pivots depend on rounding but the space does not, so fixed vectors are projected and orthogonalised.
    """
    from scipy.linalg import cho_factor, lapack, qr, solve_triangular

    size = rows.shape[1]
    if size == 0:
        return np.empty((0, 0))
    gram = (rows.T @ rows).toarray(order="F")
    factor, order, rank, _ = lapack.dpstrf(gram, tol=_NO_RANK * gram.diagonal().max(), overwrite_a=True)
    spanning = np.eye(size, size - rank, -rank)
    spanning[:rank] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:], check_finite=False)
    spanning = spanning[np.argsort(order)]
    del gram, factor
    root = cho_factor(spanning.T @ spanning)[0]
    fixed = np.random.PCG64(0).random_raw(spanning.shape) / 2.0**64 - 0.5
    turn, upper = qr(solve_triangular(root, spanning.T @ fixed, trans="T"))
    return spanning @ solve_triangular(root, turn * np.sign(upper.diagonal()))
