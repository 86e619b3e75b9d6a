"""The template: where it starts, and the smooth changes that it may make."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import is_outside, resample
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.losses.landmarks import Landmarks
from diffeo.losses.loss import Loss
from diffeo.spaces.lddmm import LDDMM
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort, Tally, View, tree_sum
from diffeo.tasks.atlas.frame import examples
from diffeo.tasks.atlas.intensity import median_range, precision
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.workers import Workers

_WEIGHT_OUTSIDE = 1e-4  # Where no subject reaches, their edges fill the mean.


def template_values(template: Data, dtype: np.dtype) -> np.ndarray:
    """The array that is optimised: an image's channels, or a shape's points."""
    return template.channels(dtype) if isinstance(template, Image) else kernel_ready(template.points, dtype)


def with_values(template: Data, values: Array) -> Data:
    if isinstance(template, Image):
        return template.with_channels(to_host(values))
    return template.replace(points=to_host(values))


def resampled(image: Image, grid: Grid) -> Image:
    if image.grid == grid:
        return image
    values = resample(image.channels()[None], image.grid, _points(grid, image.array.dtype))
    return image.with_channels(values.reshape(-1, *grid.shape), grid)


def first_template(subjects: Sequence[Subject], loss: Loss, workers: Workers, grid: Grid | None) -> Data:
    """The mean of images and of landmarks; the medoid of shapes whose points do not correspond."""
    first = subjects[0].load().replace(name="template")
    if isinstance(first, Image):
        grid, dtype = grid or _common_grid(subjects), value_type(subjects)
        blank = first.with_channels(np.zeros((first.n_channels, *grid.shape), dtype), grid)
        cohort = SharedCohort(Cohort(subjects, blank, View(loss, dtype=dtype)), workers)
        values, weights = cohort.tally(_weighted_values).sums
        return blank.with_channels(np.where(weights > 0, values, np.nan) / np.where(weights > 0, weights, 1))
    if not isinstance(loss, Landmarks):
        return _medoid(examples(subjects), loss).replace(name="template")
    shapes: list[Any] = [subject.load() for subject in subjects]
    loss.bind(first, shapes, None, np.float64, np)  # Refuses counts that differ.
    return first.replace(points=np.ma.masked_invalid(shapes).mean(axis=0).filled(np.nan))


def value_type(subjects: Sequence[Subject]) -> np.dtype:
    """The type of an image template's values."""
    return precision(median_range([subject.intensities for subject in subjects]))


def smoother(template: Data, width: float | None, dtype: np.dtype) -> Callable[[Array], Array]:
    """A symmetric map onto changes without details finer than `width`. Without a width, the identity."""
    if width is None:
        return lambda change: change
    if isinstance(template, Image):
        return _photometric_projection(template.grid, width, dtype)
    kernel, points = LDDMM(template.points, width), template_values(template, dtype)[None]
    return lambda change: kernel.field(change[None], namespace(change).asarray(points))[0]


class Restraint(NamedTuple):
    """A penalty on an image template, in the units of one subject's squared error.

    Left free, least squares undoes the blur of interpolation: values overshoot the data's range, and
    zigzag from sample to sample to follow what differs between subjects.
    """

    low: float
    high: float
    smoothing: float = 0.0  # The weight of squared second differences.

    def __call__(self, channels: Array) -> tuple[float, Array]:
        """The penalty and its gradient."""
        excess = channels - channels.clip(self.low, self.high)
        cost, gradient = (excess * excess).sum(dtype=np.float64), 2 * excess
        for axis in range(1, channels.ndim) if self.smoothing else ():
            values, pull = channels.swapaxes(0, axis), gradient.swapaxes(0, axis)
            bend = values[:-2] - 2 * values[1:-1] + values[2:]
            cost += self.smoothing * (bend * bend).sum(dtype=np.float64)
            bend *= 2 * self.smoothing
            pull[:-2] += bend
            pull[1:-1] -= 2 * bend
            pull[2:] += bend
        return float(cost), gradient


def _photometric_projection(grid: Grid, width: float, dtype: np.dtype) -> Callable[[Array], Array]:
    """Projects onto sums of exp(-r²/width²), centred on a lattice of that spacing. Both are separable."""
    bases = []
    for axis, length in enumerate(grid.shape):
        along = (grid.coordinates(axis) - grid.coordinates(axis)[0]) * np.linalg.norm(grid.affine[:, axis])
        count = min(length, int(along[-1] / width) + 1)
        centres = along[-1] / 2 + width * (np.arange(count) - (count - 1) / 2)
        basis = np.linalg.qr(np.exp(-((np.subtract.outer(along, centres) / width) ** 2)))[0]
        bases.append(basis.astype(dtype))

    def project(channels: Array) -> Array:
        xp = namespace(channels)
        for basis in (*bases, *(basis.T for basis in bases)):
            channels = xp.tensordot(channels, xp.asarray(basis), axes=(1, 0))
        return channels

    return project


def _common_grid(subjects: Sequence[Subject]) -> Grid:
    """The subjects' own grid if they share one. Else one as fine as their median, which covers them all."""
    grids = [grid for subject in subjects if (grid := subject.posed_grid)]
    if len(set(grids)) == 1:
        return grids[0]
    if grids[0].ndim == 1 and any(subject.pose is not None for subject in subjects):
        spans = [np.linalg.solve(s.pose, [s.bounds[0], [1, 1]])[0] for s in subjects if s.pose is not None]
        return Grid.spanning(
            np.median(spans, axis=0), [int(np.median([s.size - s.missing // s.channels for s in subjects]))]
        )
    nearest = min(
        subjects,
        key=lambda s: 0 if s.pose is None else np.abs(s.pose[:-1, :-1] - np.eye(len(s.bounds))).sum(),
    )
    reference = nearest.grid or grids[0]
    directions = reference.affine[:-1, :-1] / np.linalg.norm(reference.affine[:-1, :-1], axis=0)
    volumes = [np.prod(subject.grid.spacing) for subject in subjects if subject.grid]
    spacing = reference.spacing * (np.median(volumes) / np.prod(reference.spacing)) ** (1 / reference.ndim)
    corners = np.array([grid.to_world(list(product(*[(0, n - 1) for n in grid.shape]))) for grid in grids])
    local = corners @ np.linalg.inv(directions).T
    # Poses tilt the boxes, and their outermost corners hold nothing that the others share.
    choose = np.min if all(subject.pose is None for subject in subjects) else np.median
    low, high = choose(local.min(axis=1), axis=0), -choose(-local.max(axis=1), axis=0)
    shape = np.ceil((high - low) / spacing - 1e-3).astype(int) + 1
    turn = np.eye(reference.ndim + 1)
    turn[:-1, :-1] = directions
    return (
        Grid.spanning(np.stack([low, np.where(shape > 1, high, low + spacing)], axis=1), shape)
        .transformed(turn)
        .replace(frame=reference.frame)
    )


def _points(grid: Grid, dtype: np.dtype) -> np.ndarray:
    """A batch of `grid`'s samples, at which values of `dtype` are read without loss."""
    return grid.points(np.result_type(grid.precision, dtype))[None]


def _weighted_values(cohort: Cohort, span: range, rows: tuple[()]) -> Tally:
    grid = cohort.template.grid  # type: ignore[union-attr]
    images = [image for image in cohort.load(span) if isinstance(image, Image)]
    values, weights = np.stack([image.channels(cohort.dtype) for image in images]), np.ones(1, np.float32)
    if images[0].grid != grid:
        points = _points(grid, cohort.dtype)
        values = resample(values, images[0].grid, points).reshape(*values.shape[:2], *grid.shape)
        weights = np.where(is_outside(images[0].grid, points), np.float32(_WEIGHT_OUTSIDE), 1).reshape(
            grid.shape
        )
    weights = np.where(np.isnan(values), 0, weights)
    return Tally(sums=(tree_sum(np.nan_to_num(values) * weights), tree_sum(weights)))


def _medoid(shapes: list[Data], loss: Loss) -> Data:
    def total_mismatch(shape: Data) -> float:
        points = np.repeat(template_values(shape, np.dtype(np.float32))[None], len(shapes), axis=0)
        return loss.bind(shape, shapes, None, np.float32, np)(points)[0].sum()

    return min(shapes, key=total_mismatch)
