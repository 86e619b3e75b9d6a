"""Regression under the constraint that the curve only rises, or only falls."""

from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True, eq=False)
class MonotoneCurve(Storable, kind="monotone_curve"):
    """y = start + rise · warp(axis(x)). Beyond the data it continues with the slopes at their ends.

    Attributes:
        noise: The standard deviation of the residuals; under the robust loss, of those that are not outliers.
        smoothness: The weight of the roughness penalty.
        ignored: How many pairs had a NaN.
    """

    warp: Warp
    axis: Axis
    start: float
    rise: float
    noise: float
    smoothness: float
    converged: bool
    ignored: int

    @property
    def increasing(self) -> bool:
        return self.rise >= 0

    def __call__(self, x: ArrayLike) -> Any:
        positions = self.axis(interval.real_values(x, "x"))
        return (self.start + self.rise * _continued(self.warp, positions))[()]

    def inverse(self, y: ArrayLike) -> Any:
        """The x at which the curve has the value `y`."""
        if self.rise == 0:
            raise InputError(f"The curve is constant ({self.start:g}), so it has no inverse.")
        positions = (interval.real_values(y, "y") - self.start) / self.rise
        return self.axis.inverse(_continued(self.warp.inverse, positions))[()]

    def derivative(self, x: ArrayLike) -> Any:
        values = interval.real_values(x, "x")
        return (self.rise * interval.slopes(self.warp, self.axis(values)) * self.axis.slope(values))[()]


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
    weight, warps = interval.penalty_weight(smoothness), IntervalWarps(cells)
    inputs, outputs, ignored = _sorted_pairs(x, y)
    axis = _even_axis(inputs)
    problem = _Regression(warps, axis(inputs).clip(0, 1), outputs, _direction(increasing, inputs, outputs))
    fit = warps.identity
    residuals, freedom = _rough_residuals(outputs), 0.0
    for _ in range(_ROUNDS):
        noise = problem.noise
        problem.weigh(residuals, freedom, robust)
        if abs(problem.noise / noise - 1) < 0.005 and fit.converged:
            break
        fit = penalised_fit(problem.misfit, problem.derivatives, fit, weight)
        residuals, freedom = problem.residuals(fit.x), fit.freedom + 2
    start, rise = problem.line(warps.values(fit.x, problem.sites))
    return MonotoneCurve(
        warps.warp(fit.x), axis, start, rise, problem.noise, fit.weight, fit.converged, ignored
    )


class _Regression:
    """Weighted least squares at the distinct x. The curve's two ends are solved for at every evaluation."""

    def __init__(self, warps: IntervalWarps, positions: np.ndarray, y: np.ndarray, sign: int) -> None:
        self._warps, self._positions, self._y, self._sign = warps, positions, y, sign
        distinct, self._site_of = np.unique(positions, return_inverse=True)
        if len(distinct) > _MOST_SITES:
            self._site_of = np.unique((positions * _MOST_SITES).astype(int), return_inverse=True)[1]
        self.noise = np.inf

    def weigh(self, residuals: np.ndarray, freedom: float, robust: bool) -> None:
        """Estimate the noise from `residuals`, and with it how far to trust each pair."""
        inflation = np.sqrt(len(residuals) / max(len(residuals) - freedom, 1))
        trust, least = (
            np.ones(len(residuals)),
            _LEAST_NOISE * _deviation(self._y - np.median(self._y)) or 1e-150,
        )
        deviation = _deviation(residuals) if robust else np.sqrt(np.mean(residuals**2))
        self.noise = float(max(inflation * deviation, least))
        if robust:
            trust = (1 + (residuals / (_OUTLIER_DEVIATIONS * self.noise)) ** 2) ** -2 + 1e-100
        self._weights = np.bincount(self._site_of, trust)
        self.sites = np.bincount(self._site_of, trust * self._positions) / self._weights
        self._means = np.bincount(self._site_of, trust * (self._y - self._y[0])) / self._weights + self._y[0]

    def line(self, values: np.ndarray) -> tuple[float, float]:
        """The best start and rise for the warp's `values`. Against the trend, the best rise is 0."""
        offsets, targets = self._centred(values), self._centred(self._means - self._means[0])
        rise = (self._weights * offsets) @ targets / max(self._weights @ offsets**2, 1e-300)
        rise = float(rise) if rise * self._sign > 0 else 0.0
        return float(np.average(self._means - rise * values, weights=self._weights)), rise

    def residuals(self, x: np.ndarray) -> np.ndarray:
        start, rise = self.line(self._warps.values(x, self.sites))
        return self._y - start - rise * self._warps.values(x, self._positions)

    def misfit(self, x: np.ndarray) -> float:
        if not self._warps.is_tame(x):
            return np.inf
        values = self._warps.values(x, self.sites)
        start, rise = self.line(values)
        return float(self._weights @ ((start + rise * values - self._means) / self.noise) ** 2) / 2

    def derivatives(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = self._warps.jacobian(x, self.sites)
        start, rise = self.line(values)
        roots = np.sqrt(self._weights)
        jacobian, along = rise / self.noise * roots * self._centred(jacobian), roots * self._centred(values)
        jacobian -= np.outer(jacobian @ along / max(along @ along, 1e-300), along)
        return jacobian @ (roots * (start + rise * values - self._means) / self.noise), jacobian @ jacobian.T

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - (values @ self._weights / self._weights.sum())[..., None]


def _continued(warp: Warp, positions: np.ndarray) -> np.ndarray:
    beyond = positions - np.clip(positions, 0, 1)
    first, last = interval.slopes(warp, np.array([0.0, 1.0]))
    return interval.moved(warp, positions) + np.where(beyond < 0, first, last) * beyond


def _sorted_pairs(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray, int]:
    inputs, outputs = interval.column(x, "x"), interval.column(y, "y")
    if len(inputs) != len(outputs):
        raise InputError(f"x has {len(inputs)} values and y has {len(outputs)}. Give one y for each x.")
    known = ~np.isnan(inputs) & ~np.isnan(outputs)
    if not known.any():
        raise InputError("Every pair has a NaN in x or y, so there is nothing to fit.")
    if np.ptp(inputs[known]) == 0:
        raise InputError(f"Every x is {inputs[known][0]:g}. A curve needs at least two different x.")
    order = np.flatnonzero(known)[np.argsort(inputs[known], kind="stable")]
    return inputs[order], outputs[order], int((~known).sum())


def _even_axis(x: np.ndarray) -> Axis:
    low, high, quantiles = float(x[0]), float(x[-1]), np.quantile(np.unique(x), interval.LEVELS)
    bend = interval.evenest_axis(low, high, quantiles, lambda axis: axis.spanning(low, high)(quantiles), 0.3)
    return bend.spanning(low, high)


def _direction(increasing: Any, x: np.ndarray, y: np.ndarray) -> int:
    if isinstance(increasing, bool | np.bool_):
        return 1 if increasing else -1
    if increasing != "auto":
        raise InputError(f"increasing is {increasing!r}. Use True, False or 'auto'.")
    return 1 if _centred_ranks(x) @ _centred_ranks(y) >= 0 else -1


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
