"""A warp that never folds from many noisy correspondences: Algorithm 2 of Freifeld et al. (2017)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.errors import InputError, LimitError
from diffeo.losses.landmarks import Landmarks, as_shape, shared_landmarks
from diffeo.losses.loss import Comparison
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Composition, Warp
from diffeo.tasks.choices import choose_family, choose_scale

_OUTLIER_ERRORS = 3.0  # The robust loss's width, in median errors.
_LONGEST_STEP = 2.0
_EXACT = 3e-3  # Of the space's scale. Smaller errors are the integration's own.


@dataclass(frozen=True, eq=False)
class CorrespondenceFit(Storable, kind="correspondence_fit"):
    """A chain of exponentials of one space.

    Attributes:
        params: `(rounds, *space.shape)`, in the order in which they act.
        history: The root mean square error before the first round, and after each.
        ignored: How many pairs had a missing point.
    """

    space: Space
    params: np.ndarray
    history: np.ndarray
    converged: bool
    ignored: int

    @property
    def warp(self) -> Warp:
        return Composition(tuple(self.space.exp(row) for row in self.params[::-1]))


def fit_correspondences(
    moving: ArrayLike,
    fixed: ArrayLike,
    space: str | Space = "cpab",
    loss: str = "ssd",
    scale: float | None = None,
    noise_variance: float | None = None,
    rounds: int = 10,
    tolerance: float = 0.01,
) -> CorrespondenceFit:
    """Find a warp that carries each of `moving` near its partner in `fixed`, without any gradient.

    Each round finds the most probable velocity field for the remaining errors, in closed form, searches
    for how far to follow it, and moves the points.

    Args:
        moving: `(n, ndim)` points or a `Shape`. Pairs with NaN are left out.
        fixed: Where they should go.
        space: "cpab", "lddmm", or a `Space`.
        loss: "ssd", or "robust" if some pairs are plainly wrong.
        scale: The cell size or kernel width, if `space` is a name. Default: from the points' extent.
        noise_variance: Of each coordinate of `fixed`. Default: what the errors that remain suggest.
        rounds: The most exponentials to compose.
        tolerance: Stop after a round that lowers the loss by less than this share.
    """
    robust = checks.one_of(loss, ("ssd", "robust"), "loss") == "robust"
    rounds, tolerance = checks.count(rounds, "rounds"), checks.positive(tolerance, "tolerance")
    if noise_variance is not None:
        checks.positive(noise_variance, "noise_variance")
    shapes = as_shape(moving), as_shape(fixed)
    shared = shared_landmarks(*shapes)
    points, targets = (shape.points[shared].astype(float) for shape in shapes)
    space = _space_for(space, scale, [Shape(points), Shape(targets)])

    found: list[np.ndarray] = []
    history, converged = [_root_mean_square(points - targets)], False
    while len(found) < rounds and not converged:
        width = _OUTLIER_ERRORS * np.median(np.linalg.norm(points - targets, axis=1)) if robust else 0.0
        measure = Landmarks(True, float(width)) if width else Landmarks()
        compare = measure.bind(Shape(points), [Shape(targets)], None, np.float64, np)
        (before,), (gradient,) = compare(points[None])
        variance = noise_variance or max(before / points.size, (_EXACT * space.scale) ** 2)
        direction = space.condition(points, -gradient / 2, variance)
        found.append(_best_step(space, direction, points, compare, variance) * direction)
        points = space.exp(found[-1])(points)
        history.append(_root_mean_square(points - targets))
        stalled = compare(points[None])[0][0] >= (1 - tolerance) * before
        converged = bool(stalled or history[-1] < _EXACT * space.scale)
    return CorrespondenceFit(space, np.array(found), np.array(history), converged, int((~shared).sum()))


def _space_for(space: str | Space, scale: float | None, shapes: list[Shape]) -> Space:
    if not isinstance(space, Space):
        family = choose_family(space, shapes)
        return family.for_data(shapes, choose_scale(scale, family, shapes))
    if scale is not None:
        raise InputError("scale has no effect on a Space object, which is used as it is. Leave one out.")
    if space.ndim != shapes[0].ndim:
        raise InputError(f"The points are in {shapes[0].ndim}D, but the space is in {space.ndim}D.")
    return space


def _best_step(
    space: Space, direction: np.ndarray, points: np.ndarray, compare: Comparison, variance: float
) -> float:
    """The most probable multiple of `direction`."""
    from scipy.optimize import minimize_scalar

    draft, energy = space.draft(), float(space.energy(direction))

    def objective(step: float) -> float:
        try:
            moved = draft.exp(step * direction)(points) if step else points
        except LimitError:
            return np.inf
        return float(compare(moved[None])[0][0]) / (2 * variance) + step**2 * energy

    best = minimize_scalar(objective, bounds=(0, _LONGEST_STEP), method="bounded", options={"xatol": 0.05})
    return float(best.x) if best.fun < objective(0.0) else 0.0


def _root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt((errors**2).sum(axis=1).mean()))
