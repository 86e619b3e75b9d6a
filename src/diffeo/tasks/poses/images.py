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
from diffeo.losses.images import mean_and_deviation
from diffeo.spaces.affine import Affine
from diffeo.spaces.space import Flow
from diffeo.tasks.choices import SMALL_SIDE, choose_precision, sample_spacing
from diffeo.tasks.matching import Matching, Term, descend, matching
from diffeo.tasks.matching.coverage import known_samples, overlap
from diffeo.tasks.matching.pairs import Pair
from diffeo.tasks.poses.shifts import best_shifts
from diffeo.tasks.poses.starts import Moments, homogeneous, turns

_ROUGH_SIDES = (32, 32, 20)  # Of the images on which all starts are tried, in 1, 2 and 3 dimensions.
_ITERATIONS = (15, 10)
_TOLERANCE = 4e-3
_FINALISTS = 2  # Of the turns, and of the shifts.
_HOPELESS = 1.6  # A start that fits this much worse than the best is dropped.
_HANDICAP = 1.15  # A far-fetched start must fit this much better, as symmetric objects fit well either way.
_TINY = 1e-6
_FARTHEST = 3.0  # A trial's parameters, in sizes of the object. Their exponential must not overflow.


class _FromStarts(Affine):
    """Row k of the parameters stands for `starts[k] @ exp(params[k])`. Only for flowing grids backwards."""

    def __init__(self, bounds: np.ndarray, motion: str, starts: np.ndarray) -> None:
        super().__init__(bounds, motion)
        self._inverses = np.linalg.inv(starts).transpose(0, 2, 1)

    def flow(self, params: Array, points: Any, **options: Any) -> Flow:
        posed = points.points() @ self._inverses[:, :-1, :-1] + self._inverses[:, -1:, :-1]
        params = params.clip(-_FARTHEST * self.scale, _FARTHEST * self.scale)
        return super().flow(params, kernel_ready(posed, params.dtype, namespace(params)), **options)


def image_pose(pair: Pair, motion: str, loss: Loss) -> np.ndarray:
    """The matrix that carries the moving image onto the fixed one."""
    small = pair.thumbnail.with_side(_ROUGH_SIDES[pair.moving.ndim - 1])
    source = _moments(small.moving)
    search = _Search(pair, motion, loss, source)
    whole = small.fixed if pair.mask is None else shrink(pair.fixed, small.fixed.grid.spacing.max())
    target = _moments(whole)
    starts = _likely_starts(small.moving.grid, whole.grid, source, target, motion)
    handicaps = np.ones(len(starts))
    if whole.ndim == 3 or max(pair.fixed.grid.shape) > SMALL_SIDE:
        size = 1.0 if motion == "rigid" else target.radius / source.radius
        turned = [homogeneous(size * turn, source.centre, target.centre) for turn in turns(source, target)]
        losses = search.losses(small, np.array([*starts, *turned]))
        hopeful = losses <= _HOPELESS * abs(losses.min())
        best_turns = len(starts) + np.argsort(losses[len(starts) :], kind="stable")[:_FINALISTS]
        far_fetched = [turned[k - len(starts)] for k in best_turns if hopeful[k]]
        starts = [start for start, kept in zip(starts, hopeful, strict=False) if kept]
        if background(pair.moving) is None or background(pair.fixed) is None:
            same, origin = np.eye(whole.ndim), np.zeros(whole.ndim)
            far_fetched += [
                homogeneous(same, origin, s) for s in best_shifts(small.moving, whole, _FINALISTS)
            ]
        handicaps = np.repeat([1, _HANDICAP], [len(starts), len(far_fetched)])
        starts += far_fetched
    pose = search.best(small, np.array(starts), handicaps, _ITERATIONS[0])
    return search.best(pair.thumbnail, pose[None], np.ones(1), _ITERATIONS[1])


class _Search:
    """Measures and improves many poses at once, each a row of one batch."""

    def __init__(self, pair: Pair, motion: str, loss: Loss, source: Moments) -> None:
        self._motion, self._loss = motion, loss
        self._xp, self._dtype = namespace(pair.moving.array), choose_precision([pair.moving, pair.fixed])
        self._bounds = source.centre[:, None] + source.radius * np.sqrt(3 / pair.moving.ndim) * np.array(
            [-1, 1]
        )
        self._factor = 0.5 / loss.noise_variance([pair.moving, pair.fixed])

    def losses(self, pair: Pair, poses: np.ndarray) -> np.ndarray:
        match = self._matching(pair, pair.mask and pair.mask.channels())
        return to_host(match(*self._at(poses), gradient=False).values)

    def best(self, pair: Pair, starts: np.ndarray, handicaps: np.ndarray, iterations: int) -> np.ndarray:
        """Improve each start on the samples that the images then share, and keep what explains most."""
        shared = [self._shared_samples(pair, start) for start in starts]
        match = self._matching(pair, self._xp.concatenate(shared))
        space, zeros = self._at(starts)
        options: Any = {"iterations": iterations, "tolerance": _TOLERANCE}
        step = 0.2 * sample_spacing(pair.moving)
        _, params, minimum = descend(space, zeros, [Term(match, self._factor)], first_step=step, **options)
        row = 0
        if len(starts) > 1:
            # Overlaps differ in size and content, so each is judged against a blank image's loss on it.
            blank = self._xp.zeros(pair.moving.channels().shape, self._dtype)
            blank += self._xp.asarray(mean_and_deviation(pair.moving)[:, 0], self._dtype).reshape(
                -1, *[1] * space.ndim
            )
            at_stake = (
                self._factor * to_host(match(space, zeros, template=blank, gradient=False).values) + _TINY
            )
            row = int(np.argmin(at_stake * np.log(handicaps * (minimum.values.clip(0) / at_stake + _TINY))))
        return starts[row] @ space.matrix(params[row])

    def _shared_samples(self, pair: Pair, pose: np.ndarray) -> Array:
        weights = known_samples(pair.posed(pose), None, self._dtype)
        return self._xp.ones((1, *pair.fixed.grid.shape), self._dtype) if weights is None else weights

    def _matching(self, pair: Pair, weights: Array | None) -> Matching:
        return matching(
            pair.moving, [pair.fixed], self._loss, weights, self._dtype, self._xp, stride=math.inf
        )

    def _at(self, poses: np.ndarray) -> tuple[_FromStarts, Array]:
        space = _FromStarts(self._bounds, self._motion, poses)
        return space, self._xp.zeros((len(poses), space.dim), self._dtype)


def _moments(image: Image) -> Moments:
    """Of the mass by which an image differs from its border."""
    image = filled(image)
    values = to_host(image.channels()).reshape(image.n_channels, -1).astype(float)
    mass = np.abs(values - np.median(border_values(image), axis=1, keepdims=True)).sum(axis=0)
    return Moments.of(image.grid.points(), mass if mass.any() else None)


def _likely_starts(
    moving: Grid, fixed: Grid, source: Moments, target: Moments, motion: str
) -> list[np.ndarray]:
    """Upright poses that match the moments, the boxes, the headers, or the boxes' centres."""
    same, centres = np.eye(moving.ndim), (moving.bounds.mean(axis=1), fixed.bounds.mean(axis=1))
    lengths = [np.ptp(grid.bounds, axis=1).max() for grid in (moving, fixed)]
    size, box_size = (
        (1.0, 1.0) if motion == "rigid" else (target.radius / source.radius, lengths[1] / lengths[0])
    )
    likely = [homogeneous(size * same, source.centre, target.centre), homogeneous(box_size * same, *centres)]
    likely += [np.eye(moving.ndim + 1)] if overlap(moving, fixed) else []
    return _distinct([*likely, homogeneous(same, *centres)], moving, fixed.spacing.max())


def _distinct(poses: list[np.ndarray], grid: Grid, distance: float) -> list[np.ndarray]:
    """Without those that put the grid's corners within `distance` of where an earlier one does."""
    corners = np.array([[*corner, 1] for corner in product(*grid.bounds)]).T
    kept: list[np.ndarray] = []
    for pose in poses:
        if all(np.abs((pose - other) @ corners).max() > distance for other in kept):
            kept.append(pose)
    return kept
