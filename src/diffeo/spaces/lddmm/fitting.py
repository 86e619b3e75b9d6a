"""Momenta from velocities, by least squares: dense for few control points, iterative for many."""

import numpy as np

from diffeo.kernels.threads import serial_blas
from diffeo.spaces.lddmm.fields import field, field_adjoint, gram_product, kernel_matrix
from diffeo.spaces.lddmm.gram import MOST_DENSE, Operator, dense_inverse_root
from diffeo.spaces.lddmm.layout import Layout, tile_order

_MOST_TABLE = 2**23
_MOST_ITERATIONS = 200


@serial_blas()
def fitted(
    layout: Layout, points: np.ndarray, velocities: np.ndarray, prior_weight: float | None
) -> np.ndarray:
    """For each row of `velocities`, the momenta α that minimise |field - velocities|² + prior_weight αᵀKα.

    Among equally good ones, a weight of 0 takes the least αᵀKα, and None the least αᵀα.
    """
    precision = float(np.finfo(velocities.dtype).eps)
    is_small = layout.count <= MOST_DENSE and layout.count * len(points) <= _MOST_TABLE
    is_own = np.array_equal(points, layout.points.astype(points.dtype))
    if is_own and (layout.separable or not is_small):
        return np.stack(
            [_interpolating(layout, row[None], prior_weight or 0.0, precision) for row in velocities]
        )
    if not is_small:
        return np.stack(
            [_by_normal_equations(layout, points, row, prior_weight, precision) for row in velocities]
        )
    table = kernel_matrix(layout, points.astype(float))
    root = None if prior_weight is None else dense_inverse_root(layout)
    left, values, right = np.linalg.svd(table if root is None else table @ root, full_matrices=False)
    # Directions that the points barely see would only magnify the velocities' rounding errors.
    gains = values / (
        values**2 + (prior_weight or 0.0) + (10 * precision * values[:1]) ** 2 * len(points) + 1e-30
    )
    momenta = right.T @ (gains[:, None] * (left.T @ velocities))
    return momenta if root is None else root @ momenta


def _interpolating(
    layout: Layout, velocities: np.ndarray, prior_weight: float, precision: float
) -> np.ndarray:
    """At the control points themselves, the equations are (K + prior_weight) α = velocities."""
    ridge = prior_weight + precision**0.6 * layout.crowding
    lattice = layout.separable
    inverse = lattice.function(lambda values: 1 / (values + ridge + 1e-3)) if lattice else None
    return _solved(
        lambda momenta: gram_product(layout, momenta) + ridge * momenta, velocities, inverse, precision
    )


def _by_normal_equations(
    layout: Layout, points: np.ndarray, velocities: np.ndarray, prior_weight: float | None, precision: float
) -> np.ndarray:
    order = tile_order(points) if len(points) else slice(None)
    points, velocities = points[None, order], velocities[None, order]
    weight = 0.0 if prior_weight is None else max(prior_weight, 1e-4)
    share = points.shape[1] / layout.count

    def product(momenta: np.ndarray) -> np.ndarray:
        data_part = field_adjoint(layout, field(layout, momenta, points), points)
        return data_part + weight * gram_product(layout, momenta) if weight else data_part

    inverse = None
    if layout.separable and (weight or share >= 1):  # Otherwise it would change which solution is found.
        scale = share if share >= 1 else 0.0
        inverse = layout.separable.function(
            lambda values: 1 / ((values + 0.01) * (scale * (values + 0.01) + weight))
        )
    return _solved(product, field_adjoint(layout, velocities, points), inverse, precision)


def _solved(product: Operator, target: np.ndarray, inverse: Operator | None, precision: float) -> np.ndarray:
    from scipy.sparse.linalg import LinearOperator, cg

    def flat(operator: Operator) -> LinearOperator:
        def apply(vector: np.ndarray) -> np.ndarray:
            return operator(vector.reshape(target.shape).astype(target.dtype)).ravel()

        return LinearOperator((target.size,) * 2, apply, dtype=float)

    options = {"rtol": precision**0.55, "maxiter": _MOST_ITERATIONS, "M": inverse and flat(inverse)}
    return cg(flat(product), target.ravel().astype(float), **options)[0].reshape(target.shape[1:])
