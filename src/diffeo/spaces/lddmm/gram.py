"""Functions of the kernel matrix K: dense for few points, by axes on a lattice, and else by polynomials."""

from collections.abc import Callable

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.lddmm.fields import gram_product, kernel_matrix
from diffeo.spaces.lddmm.layout import Layout

Operator = Callable[[Array], Array]

_MOST_DENSE = 1000
# Points much closer than a width make K singular. Its eigenvalues are held above this share of the largest,
# or the prior would draw huge momenta that cancel each other.
_SPECTRAL_FLOOR = 1e-4
_DAMPING = 0.05


def _inverse_root(eigenvalues: np.ndarray) -> np.ndarray:
    return np.maximum(eigenvalues, _SPECTRAL_FLOOR * eigenvalues.max()) ** -0.5


def _damped_inverse(eigenvalues: np.ndarray) -> np.ndarray:
    return 1 / (eigenvalues + _DAMPING * eigenvalues.max())


def dense_inverse_root(layout: Layout) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(kernel_matrix(layout, layout.points))
    return (vectors * _inverse_root(eigenvalues)) @ vectors.T


def polynomial(layout: Layout, function: Operator, degree: int) -> Operator:
    """The product with Chebyshev's approximation to function(K), by Clenshaw's recurrence."""
    largest = 1.01 * float(gram_product(layout, np.ones((1, *layout.points.shape), np.float32)).max())
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=(0, largest)).coef.tolist()

    def product(vectors: Array) -> Array:
        current, previous = series[-1] * vectors, 0.0
        for order in range(degree - 1, -1, -1):
            shifted = 2 / largest * gram_product(layout, current) - current
            current, previous = series[order] * vectors + (2 if order else 1) * shifted - previous, current
        return current

    return product


@serial_blas()
def whitened(layout: Layout, noise: np.ndarray) -> np.ndarray:
    """K^(-1/2) times `(rows, count, ndim)` noise."""
    if layout.separable and layout.separable.is_full:
        return layout.separable.function(_inverse_root)(noise)
    if layout.count <= _MOST_DENSE:
        return dense_inverse_root(layout) @ noise
    return polynomial(layout, _inverse_root, degree=150)(noise.astype(np.float32)).astype(float)


def preconditioner(layout: Layout) -> Operator:
    """The product with about (K + damping)⁻¹, which turns a gradient for momenta into one for velocities."""
    if layout.separable:
        return layout.separable.function(_damped_inverse)
    if layout.count > _MOST_DENSE:
        return polynomial(layout, _damped_inverse, degree=4)
    matrix = kernel_matrix(layout, layout.points)
    with serial_blas():
        inverse = np.linalg.inv(matrix + _DAMPING * matrix.sum(axis=1).max() * np.eye(layout.count))
    inverse[abs(inverse) < 1e-12] = 0  # Entries that are denormal in float32 would make every product slow.
    copies: dict[object, Array] = {}

    def product(gradients: Array) -> Array:
        if (key := (gradients.dtype, type(gradients))) not in copies:
            copies[key] = namespace(gradients).asarray(inverse, gradients.dtype)
        with serial_blas():
            return copies[key] @ gradients

    return product
