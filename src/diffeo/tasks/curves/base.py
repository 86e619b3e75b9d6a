"""The simple distribution that a warp starts from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr, ndtri

from diffeo.data.storable import Storable
from diffeo.tasks.curves import interval
from diffeo.tasks.curves.interval import LEVELS, Axis

_FARTHEST_NORMAL = 5.0  # A value more deviations out than this rules out normal tails.
_FARTHEST_LOGISTIC = 36.0  # And this many rule out exponential ones: their CDF rounds to 1.
_TAIL_KNEE = 2.0  # Where tails then become a power law, in interquartile ranges.
_FLAT = 30.0  # A logistic this much wider than its bounds is uniform within them.


class _Standard(NamedTuple):
    cdf: Callable[..., Any]
    ppf: Callable[..., Any]
    logpdf: Callable[..., Any]
    mean_deviation: float


_STANDARDS = {
    "logistic": _Standard(expit, logit, lambda z: 2 * log_expit(abs(z)) - abs(z), np.log(4)),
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
        return np.where((x < self.bounds[0]) | (x > self.bounds[1]), -np.inf, self.continued_logpdf(x))

    def continued_logpdf(self, x: np.ndarray) -> np.ndarray:
        """Past the bounds too."""
        with np.errstate(divide="ignore"):
            stretch = np.log(self.axis.slope(x) / self._cut[1])
        return stretch + _STANDARDS[self.family].logpdf(self.axis(x))

    @cached_property
    def _cut(self) -> tuple[float, float]:
        below, above = _STANDARDS[self.family].cdf(self.axis(np.array(self.bounds)))
        return below, above - below


def nearest_base(
    quantiles: np.ndarray, ends: tuple[float, float], bounds: tuple[float, float], scatter: float
) -> Base:
    """The base that leaves the warp the least to do. Its tails are those of the result, beyond the data.

    The data run between `ends`. Differences of their CDF below `scatter` may be chance.
    """
    extent = np.array(ends)

    def along(axis: Axis, family: str = "logistic") -> Base:
        positions = axis(quantiles)
        deviation = np.abs(positions - positions.mean()).mean() or np.ptp(axis(extent)) / len(LEVELS)
        unit = float(deviation / _STANDARDS[family].mean_deviation)
        return Base(family, axis.replace(offset=float(positions.mean()), unit=unit), bounds)

    bend = interval.evenest_axis(*ends, quantiles, lambda axis: along(axis).cdf(quantiles), scatter)
    knee = _TAIL_KNEE * float(quantiles[-len(LEVELS) // 4] - quantiles[len(LEVELS) // 4])
    if 0 < knee < bend.knee and np.abs(along(bend).axis(extent)).max() > _FARTHEST_LOGISTIC:
        bend = Axis(float(np.median(quantiles)), knee)
    bases, normal = [along(bend)], along(bend, "normal")
    if bend.knee > np.ptp(extent) and np.abs(normal.axis(extent)).max() < _FARTHEST_NORMAL:
        bases.append(normal)
    if np.isfinite(bounds).all():
        even = bend.spanning(*bounds)
        bases.append(Base("logistic", even.replace(unit=_FLAT * even.unit), bounds))
    return max(bases, key=lambda base: base.logpdf(quantiles).sum())
