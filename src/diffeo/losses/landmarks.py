"""The mismatch of points that correspond one to one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.kernels.devices import Array
from diffeo.losses.loss import Comparison, Loss

# Shares of the shapes' radius.
_PLACEMENT_ERROR = 0.011
_OUTLIER_DISTANCE = 0.1


@dataclass(frozen=True)
class Landmarks(Loss, kind="landmarks_loss"):
    """Σ r² over the distances r between corresponding points. A missing landmark is left out.

    Args:
        robust: Use Geman-McClure's Σ r²w²/(r² + w²), under which a wrong landmark stops pulling.
        width: That w, in world units. Default: a tenth of the shapes' radius.
    """

    robust: bool = False
    width: float | None = None
    compares = Shape

    def __post_init__(self) -> None:
        if self.width is not None:
            checks.positive(self.width, "width")
            if not self.robust:
                raise InputError("width only affects the robust loss. Pass robust=True with it.")

    def scaled_to(self, data: Sequence[Any]) -> "Landmarks":
        if self.robust and self.width is None:
            return Landmarks(True, _OUTLIER_DISTANCE * typical_radius(data))
        return self

    def noise_variance(self, data: Sequence[Shape]) -> float:
        return (_PLACEMENT_ERROR * typical_radius(data)) ** 2

    def bind(
        self, moving: Shape, fixed: Sequence[Shape], weights: Array | None, dtype: Any, xp: Any
    ) -> Comparison:
        shared = np.stack([shared_landmarks(moving, shape) for shape in fixed])[..., None]
        targets = xp.asarray(np.where(shared, [shape.points for shape in fixed], 0), dtype)
        counted = None if shared.all() else xp.asarray(shared)
        width = self.scaled_to([moving, *fixed]).width

        def compare(predictions: Array) -> tuple[Array, Array]:
            errors = predictions - targets
            if counted is not None:
                errors = xp.where(counted, errors, 0)
            if width is None:
                return (errors * errors).reshape(len(errors), -1).sum(axis=1, dtype=np.float64), 2 * errors
            squares = xp.einsum("bnk,bnk->bn", errors, errors)
            trust = 1 / (1 + squares / float(width) ** 2)
            return (trust * squares).sum(axis=1, dtype=np.float64), (2 * trust * trust)[..., None] * errors

        return compare


def as_shape(points: Any) -> Shape:
    """For arguments that can only be points, so that a bare array needs no `Shape` around it."""
    return points if isinstance(points, Shape) else Shape(points)


def shared_landmarks(moving: Shape, fixed: Shape) -> np.ndarray:
    """`(n,)`: true for the landmarks that both shapes have. Refuses shapes that cannot correspond."""
    first, second = moving.name or "the moving shape", fixed.name or "the fixed shape"
    if moving.ndim != fixed.ndim:
        raise InputError(
            f"The points of {first} are in {moving.ndim}D, and those of {second} in {fixed.ndim}D."
        )
    if len(moving.points) != len(fixed.points):
        raise InputError(
            f"There are {len(moving.points)} landmarks in {first} and {len(fixed.points)} in {second}. "
            "Give a missing one as a row of NaN, or use loss='varifold' if the points do not correspond."
        )
    ours, theirs = moving.labels, fixed.labels
    if ours and theirs and ours != theirs and sorted(ours) == sorted(theirs):
        label, other = next(pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1])
        raise InputError(
            f"The landmarks of {first} and {second} are in different orders: one has {label!r} where the "
            f"other has {other!r}. Put them in one order, or remove the labels if the order is right."
        )
    shared = moving.present & fixed.present
    if not shared.any():
        raise InputError(f"No landmark is present in both {first} and {second}.")
    return shared


def typical_radius(shapes: Sequence[Shape]) -> float:
    """The median over `shapes` of the root mean square distance from their points to their centroid."""
    clouds = [shape.points[shape.present].astype(float) for shape in shapes if shape.present.any()]
    if not clouds:
        raise InputError("Every point of the shapes is missing.")
    radius = np.median([np.sqrt(points.var(axis=0).sum()) for points in clouds])
    # A single landmark has no size of its own, but its distance from the others is one.
    return float(radius or np.sqrt(np.concatenate(clouds).var(axis=0).sum()) or 1.0)
