"""Samples, histograms and CDFs, as quantiles and as counts in bins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from diffeo.data import checks
from diffeo.errors import InputError
from diffeo.tasks.curves import interval
from diffeo.tasks.curves.base import Base
from diffeo.tasks.curves.interval import LEVELS, Axis
from diffeo.tasks.curves.pieces import Pieces

_EXACT = 1e6  # Probabilities that are given, not counted, weigh as much as this many samples.
_MOST_POINTS = 5 * len(LEVELS)
_FEWEST_HEAPS = 5  # Of tied values, to show a step of rounding.


class Source(NamedTuple):
    """What is known of a distribution. `binned` gives the edges of bins and the count in each, for a base.

    `points` are sorted, stand for equal shares, and are no more than the samples.
    """

    extent: tuple[float, float]
    quantiles: np.ndarray
    points: np.ndarray
    binned: Callable[[Base | Pieces], tuple[np.ndarray, np.ndarray]]
    bounds: tuple[float, float]
    ignored: int = 0
    scatter: float = 0.05  # As for `nearest_base`.


def _point_levels(samples: float) -> np.ndarray:
    count = int(np.clip(samples, 2, _MOST_POINTS))
    return (np.arange(count) + 0.5) / count


def _support(bounds: Any) -> tuple[float, float]:
    ends = interval.real_values((-np.inf, np.inf) if bounds is None else bounds, "bounds")
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise InputError(f"bounds must be (low, high) with low < high, but is {bounds!r}.")
    return float(ends[0]), float(ends[1])


def from_samples(samples: Any, given_bounds: Any, edges: np.ndarray) -> Source:
    bounds = _support(given_bounds)
    given = interval.column(samples, "samples")
    values = np.sort(given[~np.isnan(given)])
    if len(values) == 0:
        raise InputError("Every sample is NaN, so there is nothing to fit.")
    if values[0] == values[-1]:
        raise InputError(f"Every sample is {values[0]:g}. A density needs at least two different values.")
    _check_within(bounds, values[0], values[-1], "samples")
    values = _untied(values, bounds)
    return Source(
        (float(values[0]), float(values[-1])),
        interval.quantiles(values),
        values[(_point_levels(len(values)) * len(values)).astype(int)],
        lambda base: (
            edges,
            np.diff(values.searchsorted(base.ppf(edges[1:-1])), prepend=0, append=len(values)),
        ),
        bounds,
        len(given) - len(values),
    )


def _untied(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    """Ties come from rounding, so sorted values are spread evenly over the least gap between them."""
    firsts = interval.run_starts(values)
    if len(firsts) == len(values):
        return values
    sizes = np.diff(firsts, append=len(values))
    half_gap = _rounding_step(values[firsts], sizes) / 2
    shares = (np.arange(len(values)) - firsts.repeat(sizes) + 0.5) / sizes.repeat(sizes)
    low, high = np.maximum(values - half_gap, bounds[0]), np.minimum(values + half_gap, bounds[1])
    return np.sort(low + shares * (high - low), kind="stable")


def _rounding_step(distinct: np.ndarray, sizes: np.ndarray) -> float:
    """Where most values are tied, a few finer ones, or errors in the last digit, do not set the step."""
    heaps = distinct[sizes > 1]
    gaps = np.diff(heaps)[np.diff(heaps) > 1e-12 * np.abs(heaps[1:])]
    is_heaped = len(gaps) + 1 >= _FEWEST_HEAPS and sizes[sizes > 1].sum() > sizes.sum() / 2
    return float((gaps if is_heaped else np.diff(distinct)).min())


def from_histogram(histogram: Any, bounds: Any) -> Source:
    if not isinstance(histogram, tuple | list) or len(histogram) != 2:
        raise InputError("histogram must be (counts, edges), as np.histogram returns them.")
    counts, edges = (checks.finite_array(part, "histogram").astype(float) for part in histogram)
    if counts.ndim != 1 or edges.shape != (len(counts) + 1,) or (np.diff(edges) <= 0).any():
        raise InputError(
            f"histogram needs increasing edges, one more than counts, but has {edges.size} and {counts.size}."
        )
    if not counts.any() or counts.min() < 0:
        raise InputError("The counts of histogram must be 0 or more, and not all 0.")
    if (counts % 1).any() or np.isclose(counts @ np.diff(edges), 1):
        shares = counts * np.diff(edges) if np.isclose(counts @ np.diff(edges), 1) else counts
        counts = shares * _EXACT / shares.sum()
    support = _support(edges[[0, -1]] if bounds is None else bounds)
    below = np.r_[0, counts.cumsum()] / counts.sum()
    quantiles, points = (np.interp(levels, below, edges) for levels in (LEVELS, _point_levels(counts.sum())))
    extent = float(edges[0]), float(edges[-1])
    _check_within(support, *extent, "histogram")
    return Source(
        extent, quantiles, points, lambda base: (np.r_[0, base.cdf(edges), 1], np.r_[0, counts, 0]), support
    )


def from_cdf(cdf: Any, given_bounds: Any, edges: np.ndarray) -> Source:
    bounds = _support(given_bounds)
    if not callable(cdf):
        raise InputError("cdf must be a function. For a table, pass histogram=(np.diff(values), x).")

    def evaluate(x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", under="ignore"):
            values = interval.real_values(cdf(x), "The result of cdf")
        if values.shape != x.shape or not (
            (np.diff(values) > -1e-9).all() and np.abs(values - 0.5).max() < 0.5 + 1e-9
        ):
            raise InputError("cdf must map an array to values from 0 to 1 that never fall.")
        return values

    ends = np.clip(bounds, -1e100, 1e100)
    first, last = evaluate(ends)
    if last - first < 1e-9:
        raise InputError(f"cdf does not rise within the bounds {bounds}.")
    # Bisection on a logarithmic axis finds quantiles of any size.
    axis, levels = Axis(0.0, 1e-100), _point_levels(_EXACT)
    low, high = (np.full(len(levels), end) for end in axis(ends))
    for _ in range(64):
        middle = (low + high) / 2
        short = evaluate(axis.inverse(middle).clip(*ends)) < first + (last - first) * levels
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    points = np.sort(axis.inverse(high).clip(*ends))
    quantiles = points[2::5]  # Those at LEVELS.
    if quantiles[0] == quantiles[-1]:
        raise InputError(f"cdf jumps from 0 to 1 at {quantiles[0]:g}, so it has no density.")

    def binned(base: Base | Pieces) -> tuple[np.ndarray, np.ndarray]:
        return edges, np.diff(evaluate(base.ppf(edges).clip(*ends))).clip(0) * _EXACT / (last - first)

    return Source((quantiles[0], quantiles[-1]), quantiles, points, binned, bounds, scatter=0.0)


def _check_within(bounds: tuple[float, float], low: float, high: float, name: str) -> None:
    if low < bounds[0] or high > bounds[1]:
        raise InputError(f"The values of {name} run from {low:g} to {high:g}, past the bounds {bounds}.")
