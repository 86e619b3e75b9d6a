"""The rigid, similarity or affine map between two images or two shapes."""

from typing import Any

import numpy as np

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.losses import Landmarks, Loss, WeightedSum
from diffeo.tasks.choices import ALIGNMENTS, choose_loss
from diffeo.tasks.matching.pairs import Pair, mask_on
from diffeo.tasks.poses.images import image_pose
from diffeo.tasks.poses.starts import Moments, homogeneous, turns
from diffeo.tasks.procrustes import procrustes_matrix

_PROBES = 400
_ROUGH_ROUNDS, _ROUNDS = 4, 30
_FINALISTS = 4
_TURN_HANDICAP = 2.0  # A turned start must fit this much better, as symmetric shapes fit well either way.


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
    return _closest_point_pose(pair.moving, pair.fixed, align)


def _landmark_pose(moving: Shape, fixed: Shape, align: str, loss: Landmarks) -> np.ndarray:
    """Least squares; for a robust loss, again and again without the worst landmarks."""
    pose = procrustes_matrix(moving, fixed, align)
    for _ in range(_ROUGH_ROUNDS if loss.robust else 0):
        errors = np.linalg.norm(moving.transformed(pose).points - fixed.points, axis=1, keepdims=True)
        pose = procrustes_matrix(
            moving, np.where(errors <= 2.5 * np.nanmedian(errors), fixed.points, np.nan), align
        )
    return pose


def _closest_point_pose(moving: Shape, fixed: Shape, align: str) -> np.ndarray:
    """Iterated closest points, both ways so that nothing shrinks, from several starts."""
    from scipy.spatial import KDTree

    sources, targets = _even_points(moving), _even_points(fixed)
    source_tree, target_tree = KDTree(sources), KDTree(targets)
    few_sources, few_targets = (points[:: -(-len(points) // _PROBES)] for points in (sources, targets))

    def iterated(pose: np.ndarray, motion: str, rounds: int) -> tuple[float, np.ndarray]:
        for _ in range(rounds):
            nearest_targets = targets[target_tree.query(_moved(few_sources, pose))[1]]
            nearest_sources = sources[source_tree.query(_moved(few_targets, np.linalg.inv(pose)))[1]]
            starts, ends = (
                np.vstack([few_sources, nearest_sources]),
                np.vstack([nearest_targets, few_targets]),
            )
            previous, pose = pose, procrustes_matrix(starts, ends, motion)
            if np.allclose(_moved(few_sources, pose - previous), 0, atol=1e-3 * targets.std(axis=0).max()):
                break
        return float(np.mean((_moved(starts, pose) - ends) ** 2)), pose

    source, target = Moments.of(sources), Moments.of(targets)
    size = 1.0 if align == "rigid" else target.radius / source.radius
    simple = "rigid" if align == "rigid" else "similarity"
    straight, *turned = (
        homogeneous(size * turn, source.centre, target.centre)
        for turn in (np.eye(moving.ndim), *turns(source, target, coarse=True))
    )
    rough = sorted((iterated(start, simple, 1) for start in turned), key=lambda fit: fit[0])
    fits = [iterated(pose, simple, _ROUNDS) for _, pose in rough[:_FINALISTS]]
    fits = [iterated(straight, simple, _ROUNDS), *((_TURN_HANDICAP * error, pose) for error, pose in fits)]
    return iterated(min(fits, key=lambda fit: fit[0])[1], align, _ROUNDS)[1]


def _even_points(shape: Shape, count: int = 4000) -> np.ndarray:
    """Points spread evenly over a curve or surface, whatever the sizes of its cells."""
    if shape.cells is None:
        points = shape.points[shape.present].astype(float)
        return (
            points if len(points) <= count else np.random.default_rng(0).choice(points, count, replace=False)
        )
    corners = shape.points[shape.cells[shape.present[shape.cells].all(axis=1)]].astype(float)
    edges = corners[:, 1:] - corners[:, :1]
    reach = np.sqrt(np.abs(np.linalg.det(edges @ edges.transpose(0, 2, 1)))).cumsum()
    chosen = corners[np.searchsorted(reach, (np.arange(count) + 0.5) / count * reach[-1])]
    shares = np.random.default_rng(0).dirichlet(np.ones(corners.shape[1]), count)
    return (shares[..., None] * chosen).sum(axis=1)


def _moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]
