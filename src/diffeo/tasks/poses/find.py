"""The rigid, similarity or affine map between two images or two shapes."""

from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.losses import Landmarks, Loss, WeightedSum
from diffeo.tasks.choices import choose_loss
from diffeo.tasks.matching.pairs import Pair, mask_on
from diffeo.tasks.poses.images import image_pose
from diffeo.tasks.poses.shapes import closest_point_pose
from diffeo.tasks.procrustes import ALIGNMENTS, procrustes_matrix

_ROBUST_ROUNDS = 4


def find_pose(
    moving: Data, fixed: Data, align: str, loss: Loss | None = None, mask: Any = None, xp: Any = np
) -> np.ndarray:
    """The homogeneous matrix that carries `moving` onto `fixed`, wherever their origins are.

    Args:
        align: "none", "rigid", "similarity" or "affine".
        loss: What to minimise for images. For shapes it says whether points correspond. Default: as for
            `register`.
        mask: The part of a fixed image that counts.
    """
    pair = Pair(moving, fixed, None if mask is None else mask_on(fixed, mask))  # type: ignore[arg-type]
    return pose_of(pair.ready(xp), align, choose_loss(loss or "auto", [moving, fixed]))


def pose_of(pair: Pair, align: str, loss: Loss) -> np.ndarray:
    """`find_pose`, for a pair that is ready."""
    if checks.one_of(align, ALIGNMENTS, "align") == "none":
        return np.eye(pair.moving.ndim + 1)
    if not isinstance(pair.moving, Shape):
        return image_pose(pair, align, loss)
    terms = [term for term, _ in loss.terms] if isinstance(loss, WeightedSum) else [loss]
    if landmarks := [term for term in terms if isinstance(term, Landmarks)]:
        return _landmark_pose(pair.moving, pair.fixed, align, landmarks[0])
    return closest_point_pose(pair.moving, pair.fixed, align)


def _landmark_pose(moving: Shape, fixed: Shape, align: str, loss: Landmarks) -> np.ndarray:
    """Least squares; for a robust loss, again and again without the worst landmarks."""
    pose = procrustes_matrix(moving, fixed, align)
    for _ in range(_ROBUST_ROUNDS if loss.robust else 0):
        errors = np.linalg.norm(moving.transformed(pose).points - fixed.points, axis=1, keepdims=True)
        pose = procrustes_matrix(
            moving, np.where(errors <= 2.5 * np.nanmedian(errors), fixed.points, np.nan), align
        )
    return pose
