"""Affine maps, as float64 homogeneous matrices. `len(axes)` is the dimension."""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import cpu_function
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import load_point

_TERMS = 18  # Of the exponential's series: enough for float64 and two derivatives, up to a norm of a half.
_MOST_HALVINGS = 1100  # Only infinity needs more.


@Kernel
def transform(row: int, item: int, moved: Array, matrices: Array, points: Array, axes: Any) -> None:
    ndim, own = len(axes), min(row, len(matrices) - 1)
    point = load_point(points, row, item, ndim)
    for i in range(ndim):
        total = matrices[own, i, ndim]
        for j in range(ndim):
            total += matrices[own, i, j] * point[j]
        moved[row, item, i] = total


@SumKernel
def moments(row: int, item: int, sums: Array, forces: Array, points: Array, axes: Any) -> None:
    """Σ force ⊗ (point, 1): the transpose of `transform`."""
    ndim = len(axes)
    point = load_point(points, row, item, ndim)
    for i in range(ndim):
        force = np.float64(forces[row, item, i])
        accumulate(sums, i * (ndim + 1) + ndim, force)
        for j in range(ndim):
            accumulate(sums, i * (ndim + 1) + j, force * point[j])


@cpu_function
def exponentiate(logarithms: np.ndarray, ndim: int, powers: np.ndarray) -> None:
    """Scaling and squaring, which leaves the results in `powers[0]`. `powers[1]` is scratch.

    Only the linear part, the first `ndim` rows and columns, slows the series. So a far origin costs nothing.
    """
    size = logarithms.shape[1]
    for row in range(len(logarithms)):
        norm, share, halvings = 0.0, 1.0, 0
        for k in range(ndim * ndim):
            norm += abs(logarithms[row, k // ndim, k % ndim])
        while norm * share > 0.5 and halvings < _MOST_HALVINGS:
            share, halvings = share / 2, halvings + 1
        for term in range(_TERMS, -halvings, -1):  # Horner's rule, then squares. Each writes the other half.
            own = (term + halvings + 1) & 1
            for i in range(size):
                for j in range(size):
                    total = 0.0
                    for k in range(size if term < _TERMS else 0):
                        left = logarithms[row, i, k] if term > 0 else powers[1 - own, row, i, k]
                        total += left * powers[1 - own, row, k, j]
                    powers[own, row, i, j] = (i == j) + total * share / term if term > 0 else total
