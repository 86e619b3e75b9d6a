"""Distributions whose CDF is a warp of a simple one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, logit, ndtr, ndtri

from diffeo.data import checks
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.threads import serial_blas
from diffeo.solvers.evidence import penalised_fit
from diffeo.spaces.warp import Warp
from diffeo.tasks.curves import interval
from diffeo.tasks.curves.interval import LEVELS, Axis

_BINS_PER_CELL = 8
_EXACT = 1e6  # Probabilities that are given, not counted, weigh as much as this many samples.
_RAREST = 1e-14
_FARTHEST_NORMAL = 5.0  # A value more deviations out than this rules out normal tails.
_FLAT = 30.0  # A logistic this much wider than its bounds is uniform within them.


class _Standard(NamedTuple):
    cdf: Callable[..., Any]
    ppf: Callable[..., Any]
    logpdf: Callable[..., Any]
    mean_deviation: float


_STANDARDS = {
    "logistic": _Standard(expit, logit, lambda z: log_expit(z) + log_expit(-z), np.log(4)),
    "normal": _Standard(ndtr, ndtri, lambda z: -(z**2 + np.log(2 * np.pi)) / 2, np.sqrt(2 / np.pi)),
}


@dataclass(frozen=True)
class Base(Storable, kind="base_distribution"):
    """A "logistic" or "normal" distribution along `axis`, cut to `bounds`."""

    family: str
    axis: Axis
    bounds: tuple[float, float]

    def cdf(self, x: Any) -> np.ndarray:
        below, mass = self._cut
        return np.minimum(np.maximum((_STANDARDS[self.family].cdf(self.axis(x)) - below) / mass, 0.0), 1.0)

    def ppf(self, q: np.ndarray) -> np.ndarray:
        below, mass = self._cut
        with np.errstate(over="ignore"):
            x = self.axis.inverse(_STANDARDS[self.family].ppf(below + mass * q))
        return np.minimum(np.maximum(x, self.bounds[0]), self.bounds[1])

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            inside = np.log(self.axis.slope(x) / self._cut[1]) + _STANDARDS[self.family].logpdf(self.axis(x))
        return np.where((x < self.bounds[0]) | (x > self.bounds[1]), -np.inf, inside)

    @cached_property
    def _cut(self) -> tuple[float, float]:
        below, above = _STANDARDS[self.family].cdf(self.axis(np.array(self.bounds)))
        return below, above - below


@dataclass(frozen=True, eq=False)
class Distribution(Storable, kind="distribution"):
    """The distribution with the CDF `warp(base.cdf(x))`. Its methods work as in `scipy.stats`.

    Attributes:
        smoothness: The weight of the roughness penalty.
        ignored: How many samples were NaN.
    """

    warp: Warp
    base: Base
    smoothness: float
    converged: bool
    ignored: int

    def cdf(self, x: ArrayLike) -> Any:
        return interval.moved(self.warp, self.base.cdf(interval.real_values(x, "x")))[()]

    def sf(self, x: ArrayLike) -> Any:
        return 1 - self.cdf(x)

    def logpdf(self, x: ArrayLike) -> Any:
        values = interval.real_values(x, "x")
        return (np.log(interval.slopes(self.warp, self.base.cdf(values))) + self.base.logpdf(values))[()]

    def pdf(self, x: ArrayLike) -> Any:
        return np.exp(self.logpdf(x))

    def ppf(self, q: ArrayLike) -> Any:
        """The inverse of `cdf`, and NaN for `q` outside [0, 1]."""
        levels = interval.real_values(q, "q")
        found = self.base.ppf(interval.moved(self._inverse_warp, levels))
        if not (inside := (levels > 0) & (levels < 1)).all():
            found = np.select([levels == 0, levels == 1, inside], [*self.support(), found], np.nan)
        return found[()]

    def rvs(self, size: Any = None, rng: Any = None, *, random_state: Any = None) -> Any:
        """Random draws. `rng` (or `random_state`) is a seed or a generator. Without one, calls differ."""
        for length in () if size is None else np.atleast_1d(size).tolist():
            checks.count(length, "size", least=0)
        return self.ppf(np.random.default_rng(random_state if rng is None else rng).random(size))

    def support(self) -> tuple[float, float]:
        return self.base.bounds

    @cached_property
    def _inverse_warp(self) -> Warp:
        return self.warp.inverse


class _Known(NamedTuple):
    """What is known of a distribution. `binned` gives the edges of bins and the count in each, for a base."""

    extent: tuple[float, float]
    quantiles: np.ndarray
    binned: Callable[[Base], tuple[np.ndarray, np.ndarray]]
    bounds: tuple[float, float]
    ignored: int = 0
    scatter: float = 0.05  # Differences of the CDF below this may be chance.


@serial_blas()
def fit_distribution(
    samples: ArrayLike | None = None,
    *,
    histogram: tuple[ArrayLike, ArrayLike] | None = None,
    cdf: Callable[[np.ndarray], ArrayLike] | None = None,
    bounds: tuple[float, float] | None = None,
    smoothness: float | str = "auto",
    cells: int = 64,
) -> Distribution:
    """Fit a smooth distribution on the real line, by penalised likelihood, to one of three things.

    Args:
        samples: Numbers. NaN is left out, and ties are taken as rounded.
        histogram: `(counts, edges)`, as from `np.histogram`. Densities and shares work too.
        cdf: A function of an array, such as `scipy.stats.norm.cdf`.
        bounds: The support; either end may be infinite. Default: a histogram's ends, or else everything.
        smoothness: The weight of the prior: "auto" chooses it by the evidence, and 0 is maximum likelihood.
        cells: Of the velocity field.
    """
    weight, warps = interval.penalty_weight(smoothness), interval.warps_with(cells)
    if sum(source is not None for source in (samples, histogram, cdf)) != 1:
        raise InputError("Give exactly one of samples, histogram and cdf.")
    edges = np.linspace(0, 1, _BINS_PER_CELL * cells + 1)
    if histogram is not None:
        known = _from_histogram(histogram, bounds)
    else:
        known = (
            _from_samples(samples, _support(bounds), edges)
            if cdf is None
            else _from_cdf(cdf, _support(bounds), edges)
        )
    base = _nearest_base(known)
    edges, counts = known.binned(base)

    def misfit(x: np.ndarray) -> float:
        return -counts @ np.log(np.diff(warps.values(x, edges)).clip(_RAREST)) if warps.is_tame(x) else np.inf

    def derivatives(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares, jacobian = map(np.diff, warps.jacobian(x, edges))
        shares = shares.clip(_RAREST)
        scaled = jacobian * np.sqrt(counts.sum() / shares)
        return -(jacobian @ (counts / shares)), scaled @ scaled.T

    fit = penalised_fit(misfit, derivatives, warps.identity, weight)
    return Distribution(warps.warp(fit.x), base, fit.weight, fit.converged, known.ignored)


def _support(bounds: Any) -> tuple[float, float]:
    ends = interval.real_values((-np.inf, np.inf) if bounds is None else bounds, "bounds")
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise InputError(f"bounds must be (low, high) with low < high, but is {bounds!r}.")
    return float(ends[0]), float(ends[1])


def _from_samples(samples: Any, bounds: tuple[float, float], edges: np.ndarray) -> _Known:
    given = interval.column(samples, "samples")
    values = np.sort(given[~np.isnan(given)])
    if len(values) == 0:
        raise InputError("Every sample is NaN, so there is nothing to fit.")
    if values[0] == values[-1]:
        raise InputError(f"Every sample is {values[0]:g}. A density needs at least two different values.")
    _check_within(bounds, values[0], values[-1], "samples")
    values = _untied(values, bounds)
    return _Known(
        (float(values[0]), float(values[-1])),
        interval.quantiles(values),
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
    half_gap, sizes = np.diff(values[firsts]).min() / 2, np.diff(firsts, append=len(values))
    shares = (np.arange(len(values)) - firsts.repeat(sizes) + 0.5) / sizes.repeat(sizes)
    low, high = np.maximum(values - half_gap, bounds[0]), np.minimum(values + half_gap, bounds[1])
    return low + shares * (high - low)


def _from_histogram(histogram: Any, bounds: Any) -> _Known:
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
    quantiles = np.interp(LEVELS, np.r_[0, counts.cumsum()] / counts.sum(), edges)
    extent = float(edges[0]), float(edges[-1])
    _check_within(support, *extent, "histogram")
    return _Known(
        extent, quantiles, lambda base: (np.r_[0, base.cdf(edges), 1], np.r_[0, counts, 0]), support
    )


def _from_cdf(cdf: Any, bounds: tuple[float, float], edges: np.ndarray) -> _Known:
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
    axis = Axis(0.0, 1e-100)
    low, high = (np.full(len(LEVELS), end) for end in axis(ends))
    for _ in range(64):
        middle = (low + high) / 2
        short = evaluate(axis.inverse(middle).clip(*ends)) < first + (last - first) * LEVELS
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    quantiles = axis.inverse(high)
    if quantiles[0] == quantiles[-1]:
        raise InputError(f"cdf jumps from 0 to 1 at {quantiles[0]:g}, so it has no density.")

    def binned(base: Base) -> tuple[np.ndarray, np.ndarray]:
        return edges, np.diff(evaluate(base.ppf(edges).clip(*ends))).clip(0) * _EXACT / (last - first)

    return _Known((quantiles[0], quantiles[-1]), quantiles, binned, bounds, scatter=0.0)


def _check_within(bounds: tuple[float, float], low: float, high: float, name: str) -> None:
    if low < bounds[0] or high > bounds[1]:
        raise InputError(f"The values of {name} run from {low:g} to {high:g}, past the bounds {bounds}.")


def _nearest_base(known: _Known) -> Base:
    """The base that leaves the warp the least to do. Its tails are those of the result, beyond the data."""
    quantiles, extent = known.quantiles, np.array(known.extent)

    def along(axis: Axis, family: str = "logistic") -> Base:
        positions = axis(quantiles)
        deviation = np.abs(positions - positions.mean()).mean() or np.ptp(axis(extent)) / len(LEVELS)
        unit = float(deviation / _STANDARDS[family].mean_deviation)
        return Base(family, axis.replace(offset=float(positions.mean()), unit=unit), known.bounds)

    bend = interval.evenest_axis(
        *known.extent, quantiles, lambda axis: along(axis).cdf(quantiles), known.scatter
    )
    bases, normal = [along(bend)], along(bend, "normal")
    if bend.knee > np.ptp(extent) and np.abs(normal.axis(extent)).max() < _FARTHEST_NORMAL:
        bases.append(normal)
    if np.isfinite(known.bounds).all():
        even = bend.spanning(*known.bounds)
        bases.append(Base("logistic", even.replace(unit=_FLAT * even.unit), known.bounds))
    return max(bases, key=lambda base: base.logpdf(quantiles).sum())
