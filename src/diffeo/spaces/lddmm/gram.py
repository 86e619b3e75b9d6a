"""Linear algebra with the kernel matrix K: dense for few points, and by products with K for many."""

from collections.abc import Callable
from functools import partial

import numpy as np

from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.lddmm.fields import field, field_adjoint, gram_product, kernel_matrix
from diffeo.spaces.lddmm.layout import Layout

Operator = Callable[[Array], Array]

_MOST_DENSE = 1200
_MOST_TABLE = 2**23
# Points much closer than a width make K singular. Its eigenvalues are held above this share of the largest,
# or the prior would draw huge momenta that cancel each other.
_SPECTRAL_FLOOR = 1e-4


def _inverse_root(eigenvalues: np.ndarray, largest: float) -> np.ndarray:
    return np.maximum(eigenvalues, _SPECTRAL_FLOOR * largest) ** -0.5


def _dense_inverse_root(layout: Layout) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(kernel_matrix(layout, layout.points))
    return (vectors * _inverse_root(eigenvalues, eigenvalues[-1])) @ vectors.T


def _largest_row_sum(layout: Layout) -> float:
    """A bound on K's eigenvalues."""
    return float(gram_product(layout, np.ones((1, *layout.points.shape), np.float32)).max())


def _polynomial(layout: Layout, function: Operator, largest: float, degree: int) -> Operator:
    """The product with Chebyshev's approximation to function(K), by Clenshaw's recurrence."""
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
    if layout.count <= _MOST_DENSE:
        return _dense_inverse_root(layout) @ noise
    largest = 1.001 * _largest_row_sum(layout)
    root = _polynomial(layout, partial(_inverse_root, largest=largest), largest, degree=150)
    return root(noise.astype(np.float32)).astype(float)


def damped_inverse(layout: Layout) -> Operator:
    """The product with about (K + damping)⁻¹, which turns a gradient for momenta into one for velocities."""
    largest = _largest_row_sum(layout)
    damping = 0.05 * largest
    if layout.count > _MOST_DENSE:
        return _polynomial(layout, lambda eigenvalue: 1 / (eigenvalue + damping), largest, degree=4)
    with serial_blas():
        inverse = np.linalg.inv(kernel_matrix(layout, layout.points) + damping * np.eye(layout.count))
    # Entries that are denormal in float32 would make every product slow.
    inverse[abs(inverse) < 1e-12] = 0
    copies: dict[object, Array] = {}

    def product(gradients: Array) -> Array:
        key = gradients.dtype, type(gradients)
        if key not in copies:
            copies[key] = namespace(gradients).asarray(inverse, gradients.dtype)
        with serial_blas():
            return copies[key] @ gradients

    return product


@serial_blas()
def fitted(layout: Layout, points: Array, velocities: Array, prior_weight: float | None) -> np.ndarray:
    """The momenta α that minimise |field - velocities|² + prior_weight αᵀKα, for one row.

    Among equally good ones, a weight of 0 takes the least αᵀKα, and None the least αᵀα.
    """
    points, velocities = to_host(points).astype(float), to_host(velocities).astype(float)
    if layout.count > _MOST_DENSE or layout.count * len(points) > _MOST_TABLE:
        return _fitted_by_products(layout, points[None], velocities[None], prior_weight)
    table = kernel_matrix(layout, points)
    if prior_weight is None:
        return np.linalg.lstsq(table, velocities, rcond=1e-10)[0]
    root = _dense_inverse_root(layout)
    left, values, right = np.linalg.svd(table @ root, full_matrices=False)
    gains = values / (values**2 + prior_weight + 1e-14)
    return root @ (right.T @ (gains[:, None] * (left.T @ velocities)))


def _fitted_by_products(
    layout: Layout, points: np.ndarray, velocities: np.ndarray, prior_weight: float | None
) -> np.ndarray:
    """Conjugate gradients on the normal equations."""
    from scipy.sparse.linalg import LinearOperator, cg

    shape = (1, *layout.points.shape)

    def normal_product(flat: np.ndarray) -> np.ndarray:
        momenta = flat.reshape(shape)
        product = field_adjoint(layout, field(layout, momenta, points), points)
        if prior_weight is not None:
            product += max(prior_weight, 1e-4) * gram_product(layout, momenta)
        return product.ravel()

    target = field_adjoint(layout, velocities, points).ravel()
    operator = LinearOperator((target.size,) * 2, normal_product, dtype=float)
    return cg(operator, target, rtol=1e-7, maxiter=400)[0].reshape(shape[1:])
