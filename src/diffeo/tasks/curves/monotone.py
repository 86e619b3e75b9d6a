"""Regression under the constraint that the curve only rises, or only falls."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.threads import serial_blas
from diffeo.solvers.evidence import penalised_fit
from diffeo.spaces.warp import Warp
from diffeo.tasks.curves import interval
from diffeo.tasks.curves.interval import Axis, IntervalWarps

_MOST_SITES = 1024  # More distinct x than this are pooled with their neighbours.
_OUTLIER_DEVIATIONS = 3.8  # Where Geman-McClure's loss keeps 95% of the efficiency of least squares.
_MEDIAN_DEVIATION = 0.6745  # Of a standard normal.
_LEAST_NOISE = 1e-5  # As a share of the standard deviation of y.
_ROUNDS = 8
_SETTLED_NOISE = 0.02  # The relative change from one round to the next.
_MOST_RANKED = 20_000
# Room beyond the data at each end, since the warp holds its ends still and would pull on the samples there.
_MARGIN = 1 / 64
_CHORD = 3  # In margins.


@dataclass(frozen=True, eq=False)
class MonotoneCurve(Storable, kind="monotone_curve"):
    """y = start + rise · warp(axis(x)). Beyond the data it continues with the slopes near their ends.

    Attributes:
        noise: The standard deviation of the residuals; under the robust loss, of those that are not outliers.
        smoothness: The weight of the roughness penalty.
        ignored: How many pairs had a NaN.
        margin: The data lie between this position on the axis and 1 - margin.
    """

    warp: Warp
    axis: Axis
    start: float
    rise: float
    noise: float
    smoothness: float
    converged: bool
    ignored: int
    margin: float = 0.0

    @property
    def increasing(self) -> bool:
        return self.rise >= 0

    def __call__(self, x: ArrayLike) -> Any:
        positions = self.axis(interval.real_values(x, "x"))
        return (self.start + self.rise * self._forward(positions))[()]

    def inverse(self, y: ArrayLike) -> Any:
        """The x at which the curve has the value `y`."""
        if self.rise == 0:
            raise InputError(f"The curve is constant ({self.start:g}), so it has no inverse.")
        positions = (interval.real_values(y, "y") - self.start) / self.rise
        return self.axis.inverse(self._backward(positions))[()]

    def derivative(self, x: ArrayLike) -> Any:
        values = interval.real_values(x, "x")
        return (self.rise * self._forward.slopes(self.axis(values)) * self.axis.slope(values))[()]

    @cached_property
    def _forward(self) -> "_Continued":
        # The slope at the very end follows a single sample, so that of a short chord stands in.
        ends = np.array([self.margin, 1 - self.margin])
        chords = np.array([1, -1]) * max(_CHORD * self.margin, 1e-7)
        rises = interval.moved(self.warp, ends + chords) - interval.moved(self.warp, ends)
        return _Continued(self.warp, ends, (rises / chords).clip(1e-300))

    @cached_property
    def _backward(self) -> "_Continued":
        warp, ends, slopes = self._forward
        return _Continued(warp.inverse, interval.moved(warp, ends), 1 / slopes)


class _Continued(NamedTuple):
    """A warp between two ends, and straight lines beyond."""

    warp: Warp
    ends: np.ndarray
    end_slopes: np.ndarray

    def __call__(self, positions: np.ndarray) -> np.ndarray:
        beyond = positions - (inside := np.minimum(np.maximum(positions, self.ends[0]), self.ends[1]))
        return interval.moved(self.warp, inside) + beyond * np.where(
            beyond < 0, self.end_slopes[0], self.end_slopes[1]
        )

    def slopes(self, positions: np.ndarray) -> np.ndarray:
        found = np.where(positions < self.ends[0], self.end_slopes[0], interval.slopes(self.warp, positions))
        return np.where(positions > self.ends[1], self.end_slopes[1], found)


@serial_blas()
def fit_monotone(
    x: ArrayLike,
    y: ArrayLike,
    loss: str = "ssd",
    *,
    increasing: bool | str = "auto",
    smoothness: float | str = "auto",
    cells: int = 64,
) -> MonotoneCurve:
    """Fit a smooth curve that only rises or only falls.

    Args:
        x, y: The pairs, in any order. Ties in x are fine, and pairs with NaN are left out.
        loss: "ssd", or "robust" (Geman-McClure) if there are outliers.
        increasing: True, False, or "auto" for the direction of the data's ranks.
        smoothness: The weight of the prior: "auto" chooses it by the evidence, and 0 is maximum likelihood.
        cells: Of the velocity field.
    """
    robust = checks.one_of(loss, ("ssd", "robust"), "loss") == "robust"
    weight, warps = interval.penalty_weight(smoothness), interval.warps_with(cells)
    inputs, outputs, ignored = _sorted_pairs(x, y)
    axis = _even_axis(inputs)
    problem = _Regression(warps, axis(inputs), outputs, _direction(increasing, inputs, outputs))
    fit = warps.identity
    residuals, freedom = _rough_residuals(outputs), 0.0
    for _ in range(_ROUNDS):
        noise = problem.noise
        problem.weigh(residuals, freedom, robust)
        if abs(problem.noise / noise - 1) < _SETTLED_NOISE and fit.converged:
            break
        fit = penalised_fit(problem.misfit, problem.derivatives, fit, weight)
        residuals, freedom = problem.residuals(fit.x), fit.freedom + 2
    start, rise = problem.line(warps.values(fit.x, problem.sites))
    return MonotoneCurve(
        warps.warp(fit.x), axis, start, rise, problem.noise, fit.weight, fit.converged, ignored, _MARGIN
    )


class _Regression:
    """Weighted least squares at the distinct x. The curve's two ends are solved for at every evaluation."""

    def __init__(self, warps: IntervalWarps, positions: np.ndarray, y: np.ndarray, sign: int) -> None:
        self._warps, self._positions, self._y, self._sign = warps, positions, y, sign
        self._firsts = interval.run_starts(positions)
        if len(self._firsts) > _MOST_SITES:
            self._firsts = interval.run_starts(np.floor(positions * _MOST_SITES))
        self._least_noise = _LEAST_NOISE * _deviation(y - np.median(y)) or 1e-150
        self.noise = np.inf

    def weigh(self, residuals: np.ndarray, freedom: float, robust: bool) -> None:
        """Estimate the noise from `residuals`, and with it how far to trust each pair."""
        inflation = np.sqrt(len(residuals) / max(len(residuals) - freedom, 1))
        deviation = _deviation(residuals) if robust else np.sqrt(np.mean(residuals**2))
        self.noise, trust = float(max(inflation * deviation, self._least_noise)), np.ones(len(residuals))
        if robust:
            trust = 1 / (1 + (residuals / (_OUTLIER_DEVIATIONS * self.noise)) ** 2) ** 2 + 1e-100
        weights = np.add.reduceat(trust, self._firsts)
        self.sites = np.add.reduceat(trust * self._positions, self._firsts) / weights
        means = np.add.reduceat(trust * (self._y - self._y[0]), self._firsts) / weights
        self._shares, self._roots = weights / weights.sum(), np.sqrt(weights)
        self._level, self._targets = self._y[0] + means @ self._shares, self._weighed(means)

    def line(self, values: np.ndarray) -> tuple[float, float]:
        """The best start and rise for the warp's `values`."""
        rise = self._rise(self._weighed(values))
        return float(self._level - rise * (values @ self._shares)), rise

    def residuals(self, x: np.ndarray) -> np.ndarray:
        start, rise = self.line(self._warps.values(x, self.sites))
        return self._y - start - rise * self._warps.values(x, self._positions)

    def misfit(self, x: np.ndarray) -> float:
        if not self._warps.is_tame(x):
            return np.inf
        shape = self._weighed(self._warps.values(x, self.sites))
        errors = (self._rise(shape) * shape - self._targets) / self.noise
        return float(errors @ errors) / 2

    def derivatives(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shape, jacobian = map(self._weighed, self._warps.jacobian(x, self.sites))
        rise, length = self._rise(shape), max(shape @ shape, 1e-300)
        along, gain = jacobian @ shape, rise / self.noise
        # Changes along the shape are taken up by the rise.
        hessian = gain**2 * (jacobian @ jacobian.T - np.outer(along, along / length))
        return gain * (jacobian @ ((rise * shape - self._targets) / self.noise)), hessian

    def _rise(self, shape: np.ndarray) -> float:
        """Against the trend, the best rise is 0."""
        rise = float(shape @ self._targets / max(shape @ shape, 1e-300))
        return rise if rise * self._sign > 0 else 0.0

    def _weighed(self, values: np.ndarray) -> np.ndarray:
        """Values at the sites, centred and scaled so that plain least squares applies."""
        return (values - (values @ self._shares)[..., None]) * self._roots


def _sorted_pairs(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, int]:
    inputs, outputs = interval.column(x, "x"), interval.column(y, "y")
    if len(inputs) != len(outputs):
        raise InputError(f"x has {len(inputs)} values and y has {len(outputs)}. Give one y for each x.")
    known = ~np.isnan(inputs) & ~np.isnan(outputs)
    if not known.any():
        raise InputError("Every pair has a NaN in x or y, so there is nothing to fit.")
    if np.ptp(inputs[known]) == 0:
        raise InputError(f"Every x is {inputs[known][0]:g}. A curve needs at least two different x.")
    order = np.flatnonzero(known)[np.argsort(inputs[known])]
    return inputs[order], outputs[order], int((~known).sum())


def _even_axis(x: np.ndarray) -> Axis:
    low, high, quantiles = float(x[0]), float(x[-1]), interval.quantiles(x[interval.run_starts(x)])
    bend = interval.evenest_axis(low, high, quantiles, lambda axis: axis.spanning(low, high)(quantiles), 0.3)
    return bend.spanning(low, high, _MARGIN)


def _direction(increasing: Any, x: np.ndarray, y: np.ndarray) -> int:
    if isinstance(increasing, bool | np.bool_):
        return 1 if increasing else -1
    if increasing != "auto":
        raise InputError(f"increasing is {increasing!r}. Use True, False or 'auto'.")
    stride = 1 + len(x) // _MOST_RANKED
    return 1 if _centred_ranks(x[::stride]) @ _centred_ranks(y[::stride]) >= 0 else -1


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    _, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(sizes) - sizes / 2)[group] - len(values) / 2


def _rough_residuals(y: np.ndarray) -> np.ndarray:
    """From a running median, which follows steep parts that a first line would take for outliers."""
    from scipy.ndimage import median_filter

    return y - median_filter(y, size=2 * int(np.clip(len(y) // 50, 2, 25)) + 1, mode="mirror")


def _deviation(residuals: np.ndarray) -> float:
    """A standard deviation that ignores outliers. Where most residuals are 0, it takes the others in."""
    sizes = np.abs(residuals)
    return float(np.median(sizes) / _MEDIAN_DEVIATION or sizes.mean())
