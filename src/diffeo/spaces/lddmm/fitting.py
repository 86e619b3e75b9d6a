"""Momenta from velocities, by least squares: dense for few control points, iterative for many."""

import numpy as np

from diffeo.kernels.threads import serial_blas
from diffeo.spaces.lddmm.fields import field, field_adjoint, gram_product, kernel_matrix
from diffeo.spaces.lddmm.gram import Operator, dense_inverse_root, polynomial
from diffeo.spaces.lddmm.layout import Layout
from diffeo.spaces.lddmm.tiles import tile_order

_FEW_POINTS = 400  # Control points for which tables are faster than iterations, whatever the problem.
_MOST_POINTS, _MOST_TABLE = 1500, 2**24
_MOST_SUMMED, _BLOCK = 3000, 1024
_LEAST_RIDGE = 1e-14  # Of a Gram matrix's largest row sum. Less would be lost in its rounding.
_MOST_ITERATIONS = 200
_DEGREE, _DAMPING = 8, 0.01  # Of the preconditioner for scattered control points.


@serial_blas()
def fitted(
    layout: Layout, points: np.ndarray, velocities: np.ndarray, prior_weight: float | None
) -> np.ndarray:
    """For each row of `velocities`, the momenta α that minimise |field - velocities|² + prior_weight αᵀKα.

    Among equally good ones, a weight of 0 takes the least αᵀKα, and None the least αᵀα.
    """
    precision = float(np.finfo(velocities.dtype).eps)
    is_own = np.array_equal(points, layout.points.astype(points.dtype))
    if _suits_tables(layout, len(points)) and not (is_own and layout.separable):
        return _by_tables(layout, points, velocities, prior_weight, precision)
    if not is_own and _suits_sums(layout, len(points), precision):
        return _by_sums(layout, points, velocities, prior_weight or 0.0, precision)
    if is_own:
        return np.stack(
            [_interpolating(layout, row[None], prior_weight or 0.0, precision) for row in velocities]
        )
    return np.stack(
        [_by_normal_equations(layout, points, row, prior_weight, precision) for row in velocities]
    )


def _suits_tables(layout: Layout, points: int) -> bool:
    """Iterations converge fast on a lattice, which gives a preconditioner, and for a few handles."""
    iterations_are_slow = layout.separable is None and 4 * points > layout.count
    most = _MOST_POINTS if iterations_are_slow else _FEW_POINTS
    return layout.count <= most and layout.count * points <= _MOST_TABLE


def _suits_sums(layout: Layout, points: int, precision: float) -> bool:
    """Iterations on a lattice are quick, except for float64 in 3D. Off one, they do not finish."""
    is_quick = layout.separable is not None and (layout.ndim < 3 or precision > np.finfo(float).eps)
    return layout.count <= min(points, _MOST_SUMMED) and not is_quick


def _by_sums(
    layout: Layout, points: np.ndarray, velocities: np.ndarray, prior_weight: float, precision: float
) -> np.ndarray:
    """The normal equations, summed over blocks of the table, which is too large to hold."""
    gram, forces = np.zeros((layout.count,) * 2), np.zeros((len(velocities), layout.count, layout.ndim))
    for start in range(0, len(points), _BLOCK):
        table = kernel_matrix(layout, points[start : start + _BLOCK].astype(float))
        gram += table.T @ table
        forces += table.T @ velocities[:, start : start + _BLOCK]
    gram[np.diag_indices_from(gram)] += _ridge(gram, len(points), precision)
    if prior_weight:
        gram += prior_weight * kernel_matrix(layout, layout.points)
    return np.stack(np.hsplit(np.linalg.solve(gram, np.hstack([*forces])), len(forces)))


def _ridge(gram: np.ndarray, points: int, precision: float) -> float:
    """Directions that the points barely see would only magnify the velocities' rounding errors."""
    return max((10 * precision) ** 2 * points, _LEAST_RIDGE) * abs(gram).sum(axis=1).max(initial=0) + 1e-30


def _by_tables(
    layout: Layout, points: np.ndarray, velocities: np.ndarray, prior_weight: float | None, precision: float
) -> np.ndarray:
    """Ridge regression, through the smaller of the table's two Gram matrices."""
    root = None if prior_weight is None else dense_inverse_root(layout)
    table = kernel_matrix(layout, points.astype(float))
    table = table if root is None else table @ root
    is_tall = len(points) >= layout.count
    gram = table.T @ table if is_tall else table @ table.T
    gram[np.diag_indices_from(gram)] += (prior_weight or 0.0) + _ridge(gram, len(points), precision)
    solved = np.linalg.solve(gram, table.T @ velocities if is_tall else velocities.astype(float))
    momenta = solved if is_tall else table.T @ solved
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

    def spectrum(values: np.ndarray) -> np.ndarray:
        """Of `product`, if the points are spread evenly, given that of K."""
        return values * ((share if share >= 1 else 0.0) * values + weight)

    inverse, iterations = None, _MOST_ITERATIONS
    if layout.separable and (weight or share >= 1):  # Otherwise it would change which solution is found.
        inverse = layout.separable.function(lambda values: 1 / spectrum(values + 0.01))
    elif share >= 1:
        inverse = _squared(
            polynomial(layout, lambda values: spectrum(values + _DAMPING * values.max()) ** -0.5, _DEGREE)
        )
        iterations = int(iterations * share / (share + _DEGREE))  # For the same work.
    return _solved(product, field_adjoint(layout, velocities, points), inverse, precision, iterations)


def _squared(operator: Operator) -> Operator:
    """Positive, as a preconditioner must be, however rough the approximation in `operator`."""
    return lambda vectors: operator(operator(vectors))


def _solved(
    product: Operator,
    target: np.ndarray,
    inverse: Operator | None,
    precision: float,
    iterations: int = _MOST_ITERATIONS,
) -> np.ndarray:
    from scipy.sparse.linalg import LinearOperator, cg

    def flat(operator: Operator) -> LinearOperator:
        def apply(vector: np.ndarray) -> np.ndarray:
            return operator(vector.reshape(target.shape).astype(target.dtype)).ravel()

        return LinearOperator((target.size,) * 2, apply, dtype=float)

    options = {"rtol": precision**0.55, "maxiter": iterations, "M": inverse and flat(inverse)}
    return cg(flat(product), target.ravel().astype(float), **options)[0].reshape(target.shape[1:])
