"""The pose of shapes whose points do not correspond, by iterated closest points from many starts."""

from typing import NamedTuple

import numpy as np

from diffeo.data.shape import Shape
from diffeo.tasks.poses.starts import Moments, homogeneous, turns
from diffeo.tasks.procrustes import fitted_pose

_POINTS = 3000  # That stand for a shape.
_FINALISTS = 4
_TURN_HANDICAP = 2.0  # A turned start must fit this much better, as symmetric shapes fit well either way.
_SETTLED = 2e-3  # Of the shape's radius.
_SLACK = 0.3  # A neighbour may be this share farther than the nearest, which is much quicker to find.


class _Stage(NamedTuple):
    probes: int
    rounds: int


_GLANCE, _TRIAL, _FINISH = _Stage(64, 1), _Stage(128, 12), _Stage(400, 30)


class _Fit(NamedTuple):
    error: float
    pose: np.ndarray


def closest_point_pose(moving: Shape, fixed: Shape, align: str) -> np.ndarray:
    """Points are matched both ways, so that nothing shrinks."""
    from scipy.spatial import KDTree

    sources, targets = _even_points(moving), _even_points(fixed)
    source_tree, target_tree = (KDTree(points, 32, balanced_tree=False) for points in (sources, targets))
    source, target = Moments.of(sources), Moments.of(targets)

    def iterated(pose: np.ndarray, motion: str, stage: _Stage) -> _Fit:
        some_sources, some_targets = (
            points[:: -(-len(points) // stage.probes)] for points in (sources, targets)
        )
        placed = _moved(some_sources, pose)
        for _ in range(stage.rounds):
            ahead = target_tree.query(placed, eps=_SLACK)[1]
            behind = source_tree.query(_moved(some_targets, np.linalg.inv(pose)), eps=_SLACK)[1]
            starts = np.concatenate([some_sources, sources[behind]])
            ends = np.concatenate([targets[ahead], some_targets])
            pose = fitted_pose(starts, ends, motion)
            before, placed = placed, _moved(some_sources, pose)
            if np.abs(placed - before).max() < _SETTLED * target.radius:
                break
        return _Fit(float(np.mean((_moved(starts, pose) - ends) ** 2)), pose)

    size, simple = (1.0, "rigid") if align == "rigid" else (target.radius / source.radius, "similarity")
    straight, *turned = (
        homogeneous(size * turn, source.centre, target.centre)
        for turn in (np.eye(moving.ndim), *turns(source, target, coarse=True))
    )
    glances = sorted((iterated(start, simple, _GLANCE) for start in turned), key=lambda fit: fit.error)
    trials = [iterated(pose, simple, _TRIAL) for pose in (straight, *(f.pose for f in glances[:_FINALISTS]))]
    best = np.argmin([fit.error * (_TURN_HANDICAP if k else 1) for k, fit in enumerate(trials)])
    return iterated(trials[best].pose, align, _FINISH).pose


def _even_points(shape: Shape) -> np.ndarray:
    """Points spread evenly over a cloud, curve or surface, whatever the sizes of its cells."""
    rng = np.random.default_rng(0)
    if shape.cells is None:
        points = shape.points[shape.present].astype(float)
        return points if len(points) <= _POINTS else rng.choice(points, _POINTS, replace=False)
    corners = shape.points[shape.cells[shape.present[shape.cells].all(axis=1)]].astype(float)
    edges = corners[:, 1:] - corners[:, :1]
    reach = np.sqrt(np.abs(np.linalg.det(edges @ edges.transpose(0, 2, 1)))).cumsum()
    chosen = corners[np.searchsorted(reach, (np.arange(_POINTS) + 0.5) / _POINTS * reach[-1])]
    return (rng.dirichlet(np.ones(corners.shape[1]), _POINTS)[..., None] * chosen).sum(axis=1)


def _moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]
