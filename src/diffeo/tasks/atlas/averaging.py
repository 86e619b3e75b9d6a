"""An image template as the mean of the subjects, each carried back to its frame."""

from typing import Any, NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.data.interpolation import is_outside, resample
from diffeo.kernels.devices import Array, to_host
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort
from diffeo.tasks.atlas.tally import Tally, tree_sum

_WEIGHT_OUTSIDE = 1e-4  # Where no subject reaches, their edges fill the mean.
_WINDOWS = 16  # Along a signal. Differences that lie further apart count as independent.


class Mean(NamedTuple):
    """`image` is NaN where no subject has a value. The variances around it are measured for signals only.

    Both are summed over the channels. `long_run_variance` is that of a window's sum, over the window's
    length: about `variance` if the differences are rough, and many times more if they are smooth.
    """

    image: Image
    variance: float = 0.0
    long_run_variance: float = 0.0


def mean_of(subjects: SharedCohort, space: Space | None = None, params: np.ndarray | None = None) -> Mean:
    """On the grid of the cohort's template. No space means no warps."""
    first: Any = subjects.cohort.template
    values, weights, *moments = subjects.tally(_sums, [] if params is None else [params], space).sums
    mean = _ratio(to_host(values), to_host(weights), np.nan).reshape(-1, *first.grid.shape)
    variances = [_variance(each, len(subjects.cohort)) for each in moments]
    return Mean(first.with_channels(mean), *variances)


def _variance(moments: np.ndarray, subjects: int) -> float:
    weights, totals, squares = moments
    spreads = squares - _ratio(totals * totals, weights, 0.0)
    return float(_ratio((spreads * weights).sum(axis=1), subjects * weights.sum(axis=1), 0.0).sum())


def _ratio(values: np.ndarray, weights: np.ndarray, unknown: float) -> np.ndarray:
    return np.divide(values, weights, out=np.full_like(values, unknown), where=weights > 0)


def _sums(cohort: Cohort, span: range, rows: tuple[Array, ...], space: Space | None) -> Tally:
    """Of the weighted values and the weights. For warped signals, also moments of samples and of windows."""
    values, weights = _carried_back(cohort, span, space, *rows)
    parts = [values * weights, weights]
    if space is not None and space.ndim == 1:
        # About the first template, so that a high level does not swamp the squares.
        offsets = to_host(values) - cohort.template.channels(np.float64)  # type: ignore[union-attr]
        shares = to_host(weights).astype(float)
        starts = np.unique(np.arange(_WINDOWS) * offsets.shape[2] // _WINDOWS)
        samples = shares, shares * offsets
        for counts, totals in samples, [np.add.reduceat(each, starts, axis=2) for each in samples]:
            parts.append(np.stack([counts, totals, _ratio(totals * totals, counts, 0.0)], axis=1))
    return Tally(sums=tuple(map(tree_sum, parts)))


def _carried_back(
    cohort: Cohort, span: range, space: Space | None, params: Array = None
) -> tuple[Array, Array]:
    """`(batch, channels, samples)` values at the template's samples, and their weights, 0 where missing."""
    xp, dtype = cohort.xp, cohort.view.dtype
    grid = cohort.template.grid  # type: ignore[union-attr]
    points = (
        grid.points(dtype, xp)[None] if space is None else space.flow(xp.asarray(params, dtype), grid).moved
    )
    parts, first = [], 0
    for own_grid, values in cohort.stacks(span):
        where = points if len(points) == 1 else points[first : first + len(values)]
        first += len(values)
        if space is not None or own_grid != grid:
            values = resample(values, own_grid, where)
        values = values.reshape(*values.shape[:2], -1)
        weights = xp.where(is_outside(own_grid, where)[:, None], dtype.type(_WEIGHT_OUTSIDE), dtype.type(1))
        is_missing = xp.isnan(values)
        parts.append((xp.where(is_missing, 0, values), xp.where(is_missing, 0, weights)))
    values, weights = zip(*parts, strict=True)
    return (values[0], weights[0]) if len(parts) == 1 else (xp.concatenate(values), xp.concatenate(weights))
