"""Poses of corresponding landmarks, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.losses.landmarks import as_shape, shared_landmarks, typical_radius
from diffeo.spaces.affine import MOTIONS

ALIGNMENTS = ("none", *MOTIONS)
_FLAT = 1e-6  # Landmarks thinner than this share of their length say nothing about that direction.
_SETTLED = 1e-10
_MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Procrustes(Storable, kind="procrustes"):
    """A population of landmark sets, with their poses removed.

    Attributes:
        mean: `(n, ndim)`. It has the population's mean position, and with scaling its mean size.
        aligned: `(subjects, n, ndim)`: each subject in the mean's frame. Missing landmarks stay NaN.
        poses: `(subjects, ndim + 1, ndim + 1)` matrices from the mean's frame to each subject's.
    """

    mean: np.ndarray
    aligned: np.ndarray
    poses: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        """`(subjects,)`: the factor by which each pose enlarges the mean."""
        return np.linalg.det(self.poses) ** (1 / self.mean.shape[1])


def procrustes_matrix(
    moving_points: ArrayLike, fixed_points: ArrayLike, align: str = "similarity"
) -> np.ndarray:
    """The homogeneous matrix that carries `moving_points` nearest to `fixed_points`, by least squares.

    `align` is "none", "rigid", "similarity" or "affine". Rows with NaN are left out. The result never
    mirrors or flattens: where the best affine map would, it is the best similarity.
    """
    checks.one_of(align, ALIGNMENTS, "align")
    moving, fixed = as_shape(moving_points), as_shape(fixed_points)
    shared = shared_landmarks(moving, fixed)
    return fitted_pose(moving.points.compress(shared, axis=0), fixed.points.compress(shared, axis=0), align)


def generalized_procrustes(shapes: Sequence[ArrayLike], scale: bool = True) -> Procrustes:
    """Remove position, rotation and, with `scale`, size from a population of corresponding landmarks.

    `shapes` are `Shape`s or `(n, ndim)` arrays, with NaN for a missing landmark.
    """
    subjects = [as_shape(shape) for shape in shapes]
    if not subjects:
        raise InputError("shapes is empty. Pass at least one set of landmarks.")
    fullest = max(subjects, key=lambda shape: shape.present.sum())
    for subject in subjects:
        shared_landmarks(fullest, subject)
    points = np.array([subject.points for subject in subjects], float)
    points[np.isnan(points).any(axis=2)] = np.nan
    align = "similarity" if scale else "rigid"

    mean, settled = fullest.points.astype(float), _SETTLED * typical_radius(subjects)
    for _ in range(_MOST_ROUNDS):
        previous, mean = mean, _mean_of_present(_posed(mean, points, align)[1])
        # Nothing else holds the mean's own pose, which would drift.
        mean = Shape(mean).transformed(procrustes_matrix(mean, previous, align)).points
        if np.allclose(mean, previous, rtol=0, atol=settled, equal_nan=True):
            break
    mean = Shape(mean).transformed(_average_pose(mean, _posed(mean, points, align)[0])).points
    poses, aligned = _posed(mean, points, align)
    return Procrustes(mean, aligned, poses)


def fitted_pose(moving: np.ndarray, fixed: np.ndarray, align: str) -> np.ndarray:
    """`procrustes_matrix` for two trusted `(n, ndim)` arrays with nothing missing."""
    matrix = np.eye(moving.shape[1] + 1)
    if align != "none":
        # NumPy is many times quicker along long rows than down short ones.
        rows = np.array([moving.T, fixed.T], float, order="C")
        means = rows.sum(axis=2, keepdims=True) / len(moving)
        rows -= means
        matrix[:-1, :-1] = _linear_part(rows[0], rows[1], align)
        matrix[:-1, -1:] = means[1] - matrix[:-1, :-1] @ means[0]
    return matrix


def _linear_part(moving: np.ndarray, fixed: np.ndarray, align: str) -> np.ndarray:
    """For centred `(ndim, n)` coordinates."""
    covariance = np.einsum("in,jn->ij", fixed, moving)
    identity = np.eye(len(covariance))
    if not covariance.any():
        return identity
    # Where landmarks on a line leave the rotation open, the added identity picks the smallest.
    left, _, right = np.linalg.svd(covariance + 1e-12 * np.abs(covariance).max() * identity)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    rotation = left @ right
    size = (rotation * covariance).sum() / np.einsum("in,in", moving, moving)
    similarity = rotation if align == "rigid" or size <= 0 else size * rotation
    if align != "affine":
        return similarity
    affine = similarity + np.linalg.lstsq(moving.T, (fixed - similarity @ moving).T, rcond=_FLAT)[0].T
    return affine if np.linalg.det(affine) > _FLAT * np.linalg.det(similarity) else similarity


def _posed(mean: np.ndarray, points: np.ndarray, align: str) -> tuple[np.ndarray, np.ndarray]:
    """The poses from `mean` to each subject, and the subjects with those undone."""
    shared = ~np.isnan(points + mean).any(axis=2)
    poses = np.array([fitted_pose(mean[k], row[k], align) for row, k in zip(points, shared, strict=True)])
    undo = np.linalg.inv(poses)
    return poses, points @ undo[:, :-1, :-1].swapaxes(1, 2) + undo[:, None, :-1, -1]


def _mean_of_present(points: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(points)).sum(axis=0)
    return np.where(counts > 0, np.nansum(points, axis=0) / np.maximum(counts, 1), np.nan)


def _average_pose(mean: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """The pose that gives `mean` the subjects' average position, rotation and size."""
    ndim = mean.shape[1]
    known = mean[~np.isnan(mean).any(axis=1)]
    average = poses.mean(axis=0)
    placed = known @ average[:-1, :-1].T + average[:-1, -1]
    matrix = fitted_pose(known, placed, "rigid")
    matrix[:-1, :-1] *= np.exp(np.linalg.slogdet(poses)[1].mean() / ndim)
    matrix[:-1, -1] = placed.mean(axis=0) - matrix[:-1, :-1] @ known.mean(axis=0)
    return matrix
