"""The pose of an image: many starts on thumbnails, then the best one on larger copies."""

import math
from itertools import product
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.pyramid import background, border_values, filled, shrink
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.losses import Loss
from diffeo.spaces.affine import Affine
from diffeo.spaces.space import Flow
from diffeo.tasks.choices import SMALL_SIDE, choose_precision, sample_spacing
from diffeo.tasks.matching import Term, descend, matching
from diffeo.tasks.matching.coverage import overlap, sample_weights, shrunk
from diffeo.tasks.matching.pairs import Pair
from diffeo.tasks.poses.starts import Moments, homogeneous, turns

# Samples a side at each level, in 1, 2 and 3 dimensions.
_SIDES = ((32, 128), (32, 80), (20, 40))
_ITERATIONS = (15, 12)
_TOLERANCE = 2e-3
_FINALISTS = 2
_HANDICAP = 1.15  # A far-fetched start must fit this much better, as symmetric objects fit well either way.


class _FromStarts(Affine):
    """Row k of the parameters stands for `starts[k] @ exp(params[k])`. Only for flowing grids backwards."""

    def __init__(self, bounds: np.ndarray, motion: str, starts: np.ndarray) -> None:
        super().__init__(bounds, motion)
        self._inverses = np.linalg.inv(starts).transpose(0, 2, 1)

    def flow(self, params: Array, points: Any, **options: Any) -> Flow:
        posed = points.points() @ self._inverses[:, :-1, :-1] + self._inverses[:, -1:, :-1]
        return super().flow(params, kernel_ready(posed, params.dtype, namespace(params)), **options)


def image_pose(pair: Pair, motion: str, loss: Loss) -> np.ndarray:
    """The matrix that carries the moving image onto the fixed one."""
    xp, dtype = namespace(pair.moving.array), choose_precision([pair.moving, pair.fixed])
    sides = _SIDES[pair.moving.ndim - 1]
    larger = shrunk(pair, _spacing_for(pair.moving, sides[1]), _spacing_for(pair.fixed, sides[1]))
    small = shrunk(larger, _spacing_for(pair.moving, sides[0]), _spacing_for(pair.fixed, sides[0]))
    source = _moments(small.moving)
    bounds = source.centre[:, None] + source.radius * np.sqrt(3 / pair.moving.ndim) * np.array([-1, 1])
    factor = 0.5 / loss.noise_variance([pair.moving, pair.fixed])

    def improved(starts: np.ndarray, term: Term, level: int) -> tuple[np.ndarray, np.ndarray]:
        space = _FromStarts(bounds, motion, starts)
        step = 0.5 * _spacing_for(pair.moving, sides[level])
        options: Any = {"iterations": _ITERATIONS[level], "tolerance": _TOLERANCE, "first_step": step}
        _, params, minimum = descend(space, xp.zeros((len(starts), space.dim), dtype), [term], **options)
        return starts @ [space.matrix(row) for row in params], minimum.values

    def term_for(level: Pair, weights: Array | None) -> Term:
        return Term(matching(level.moving, [level.fixed], loss, weights, dtype, xp, stride=math.inf), factor)

    term = term_for(small, small.mask and small.mask.channels())
    whole = (
        small if pair.mask is None else Pair(small.moving, shrink(pair.fixed, small.fixed.grid.spacing.max()))
    )
    likely, far_fetched = _starts(whole, source, motion, max(pair.fixed.grid.shape) > SMALL_SIDE)
    if len(far_fetched):
        space = _FromStarts(bounds, motion, far_fetched)
        values = term.match(space, xp.zeros((len(far_fetched), space.dim), dtype), gradient=False).values
        far_fetched = far_fetched[np.argsort(to_host(values), kind="stable")[:_FINALISTS]]
    poses, values = improved(np.array([*likely, *far_fetched]), term, 0)
    values[len(likely) :] *= _HANDICAP
    pose = poses[values.argmin()]
    return improved(pose[None], term_for(larger, sample_weights(larger.posed(pose), None, dtype)), 1)[0][0]


def _spacing_for(image: Image, side: int) -> float:
    return sample_spacing(image) * max(1.0, image.grid.size ** (1 / image.ndim) / side)


def _moments(image: Image) -> Moments:
    """Of the mass by which an image differs from its border."""
    image = filled(image)
    values = to_host(image.channels()).reshape(image.n_channels, -1).astype(float)
    mass = np.abs(values - np.median(border_values(image), axis=1, keepdims=True)).sum(axis=0)
    return Moments.of(image.grid.points(), mass if mass.any() else None)


def _starts(pair: Pair, source: Moments, motion: str, search: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """Poses that are likely, and with `search` those that are worth a look."""
    moving, fixed, target = pair.moving.grid, pair.fixed.grid, _moments(pair.fixed)
    same, centres = np.eye(moving.ndim), (moving.bounds.mean(axis=1), fixed.bounds.mean(axis=1))
    size = 1.0 if motion == "rigid" else target.radius / source.radius
    box_size = (
        1.0
        if motion == "rigid"
        else float(np.ptp(fixed.bounds, axis=1).max() / np.ptp(moving.bounds, axis=1).max())
    )
    likely = [homogeneous(size * same, source.centre, target.centre), homogeneous(box_size * same, *centres)]
    likely += [np.eye(moving.ndim + 1)] if overlap(moving, fixed) else []
    likely.append(homogeneous(same, *centres))
    far_fetched = []
    if search:
        far_fetched += [homogeneous(size * t, source.centre, target.centre) for t in turns(source, target)]
    if search and (background(pair.moving) is None or background(pair.fixed) is None):
        reach = np.maximum(np.ptp(moving.bounds, axis=1), np.ptp(fixed.bounds, axis=1))
        shifts = product(np.linspace(-0.4, 0.4, 13 if moving.ndim < 3 else 5), repeat=moving.ndim)
        far_fetched += [homogeneous(same, centres[0], centres[1] + reach * shift) for shift in shifts]
    return _distinct(likely, moving, fixed.spacing.max()), np.array(far_fetched)


def _distinct(poses: list[np.ndarray], grid: Grid, distance: float) -> list[np.ndarray]:
    """Without those that put the grid's corners within `distance` of where an earlier one does."""
    corners = np.array([[*corner, 1] for corner in product(*grid.bounds)]).T
    kept: list[np.ndarray] = []
    for pose in poses:
        if all(np.abs((pose - other) @ corners).max() > distance for other in kept):
            kept.append(pose)
    return kept
