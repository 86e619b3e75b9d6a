"""An image template as the mean of the subjects, each carried back to its frame."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.data.interpolation import is_outside, resample
from diffeo.kernels.devices import Array, to_host
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort
from diffeo.tasks.atlas.tally import Tally, tree_sum

_WEIGHT_OUTSIDE = 1e-4  # Where no subject reaches, their edges fill the mean.
_WINDOWS = 16  # Along a signal. Errors that lie further apart count as independent.


class Mean(NamedTuple):
    """`image` is NaN where no subject has a value.

    `noise_variance`, for signals, is that of independent noise that would mislead a warp as much as their
    differences from the mean do. It is their own variance if they are rough, and many times more if they are
    smooth, as when the heights of peaks differ. A warp that chased such differences would pinch the peaks.
    """

    image: Image
    noise_variance: float


def mean_of(subjects: SharedCohort, space: Space | None = None, params: np.ndarray | None = None) -> Mean:
    """On the grid of the cohort's template. No space means no warps."""
    template: Any = subjects.cohort.template
    rows, sums = subjects.tally(_weighted_values, [] if params is None else [params], space)
    mean = _ratio(*map(to_host, sums)).reshape(-1, *template.grid.shape)
    if not rows:
        return Mean(template.with_channels(mean), 0.0)
    totals, counts = rows
    deviations = totals - counts * _ratio(totals.sum(axis=0), counts.sum(axis=0), 0.0)
    variances = _ratio(np.square(deviations).sum(axis=(0, 2)), counts.sum(axis=(0, 2)), 0.0)
    return Mean(template.with_channels(mean), float(variances.sum()))


def _ratio(values: np.ndarray, weights: np.ndarray, unknown: float = np.nan) -> np.ndarray:
    return np.divide(values, weights, out=np.full_like(values, unknown), where=weights > 0)


def _weighted_values(cohort: Cohort, span: range, rows: tuple[Array, ...], space: Space | None) -> Tally:
    """Sums: the weighted values and their weights. Rows, for signals: both, summed in each window."""
    values, weights = _carried_back(cohort, span, space, *rows)
    parts = values * weights, weights
    if cohort.template.ndim > 1:
        return Tally(sums=tuple(map(tree_sum, parts)))
    starts = np.unique(np.arange(_WINDOWS) * values.shape[2] // _WINDOWS)
    windows = (np.add.reduceat(to_host(part), starts, axis=2, dtype=np.float64) for part in parts)
    return Tally(tuple(windows), tuple(map(tree_sum, parts)))


def _carried_back(
    cohort: Cohort, span: range, space: Space | None, params: Array = None
) -> tuple[Array, Array]:
    """`(batch, channels, samples)` values at the template's samples, and their weights, 0 where missing."""
    xp, dtype, images = cohort.xp, cohort.view.dtype, cohort.load(span)
    grid = cohort.template.grid  # type: ignore[union-attr]
    if space is None:
        points = grid.points(dtype, xp)[None]
    else:
        points = space.flow(xp.asarray(params, dtype), grid).moved
    parts, first = [], 0
    for own_grid, alike in groupby(images, lambda image: image.grid):
        values = xp.stack([xp.asarray(image.channels(dtype)) for image in alike])
        where = points if len(points) == 1 else points[first : first + len(values)]
        first += len(values)
        if space is not None or own_grid != grid:
            values = resample(values, own_grid, where)
        values = values.reshape(*values.shape[:2], -1)
        weights = xp.where(is_outside(own_grid, where)[:, None], dtype.type(_WEIGHT_OUTSIDE), dtype.type(1))
        is_missing = xp.isnan(values)
        parts.append((xp.where(is_missing, 0, values), xp.where(is_missing, 0, weights)))
    return parts[0] if len(parts) == 1 else tuple(map(xp.concatenate, zip(*parts, strict=True)))
