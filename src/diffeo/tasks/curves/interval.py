"""Smooth warps of [0, 1], and the maps that carry data into that interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data import checks
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import to_host
from diffeo.solvers.evidence import Fit
from diffeo.spaces.cpab import CPAB
from diffeo.spaces.warp import Exponential, Warp

LEVELS = (np.arange(200) + 0.5) / 200  # The quantiles that stand for the data when an axis is chosen.
_STEEPEST = 60.0  # The largest slope of a velocity. A warp's slope is at most its exponential.
_NUDGE = 1e-7
_STRAIGHT = 1e6
_MOST_HALVINGS, _PRICE_OF_HALVING = 40, 1e-3  # Of a knee.


class IntervalWarps:
    """Warps of `points` in [0, 1], with coordinates x in which |x|² is the velocity's roughness ∫v''²."""

    def __init__(self, cells: int) -> None:
        self.space = CPAB(cells=(cells,), boundary="fixed")
        knots, waves = np.linspace(0, 1, cells + 1), np.pi * np.arange(1, cells)[:, None]
        velocities = np.sqrt(2) * np.sin(waves * knots) / waves**2
        self._slopes = np.diff(velocities) * cells
        hats = self.space.velocity(np.eye(cells - 1), knots[1:-1, None])[..., 0]
        self._modes = velocities[:, 1:-1] @ np.linalg.inv(hats)
        self._nudges = _NUDGE * waves**2
        self._nudged_modes = np.vstack([np.zeros(cells - 1), self._nudges * self._modes])
        self.identity = Fit(np.zeros(cells - 1), weight=10.0)

    def warp(self, x: np.ndarray) -> Exponential:
        return self.space.exp(x @ self._modes)

    def is_tame(self, x: np.ndarray) -> bool:
        return bool(np.abs(x @ self._slopes).max() < _STEEPEST)

    def values(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self._moved((x @ self._modes)[None], points)[0]

    def jacobian(self, x: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `(n,)` values and their `(d, n)` derivatives. The flow is exact, so differences will do."""
        moved = self._moved(x @ self._modes + self._nudged_modes, points)
        return moved[0], (moved[1:] - moved[0]) / self._nudges

    def _moved(self, params: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self.space.flow(params, points[None, :, None]).moved[..., 0]


_kept_warps = lru_cache(maxsize=4)(IntervalWarps)


def warps_with(cells: int) -> IntervalWarps:
    limits.CURVE_CELLS.check(checks.count(cells, "cells", least=2), "The fit")
    return _kept_warps(int(cells))


@dataclass(frozen=True)
class Axis(Storable, kind="axis"):
    """(asinh((x - centre) / knee) - offset) / unit: straight near `centre`, and logarithmic past `knee`."""

    centre: float
    knee: float
    offset: float = 0.0
    unit: float = 1.0

    def __call__(self, x: Any) -> Any:
        return (np.arcsinh((x - self.centre) / self.knee) - self.offset) / self.unit

    def inverse(self, position: Any) -> Any:
        return self.centre + self.knee * np.sinh(self.offset + self.unit * position)

    def slope(self, x: Any) -> Any:
        return 1 / (self.unit * np.hypot(x - self.centre, self.knee))

    def spanning(self, low: float, high: float, margin: float = 0.0) -> "Axis":
        """The same bend, with `low` at `margin` and `high` at 1 - `margin`."""
        start, end = map(Axis(self.centre, self.knee), (low, high))
        unit = float(end - start) / (1 - 2 * margin)
        return Axis(self.centre, self.knee, float(start) - margin * unit, unit)


def run_starts(values: np.ndarray) -> np.ndarray:
    """Where each distinct one of sorted values first occurs."""
    return np.flatnonzero(np.diff(values, prepend=-np.inf))


def quantiles(ordered: np.ndarray) -> np.ndarray:
    """Of sorted values, at `LEVELS`."""
    below, share = np.divmod(LEVELS * (len(ordered) - 1), 1)
    low, high = ordered[below.astype(int)], ordered[below.astype(int) + 1]
    return low + share * (high - low)


def evenest_axis(
    low: float, high: float, quantiles: np.ndarray, spread: Callable[[Axis], np.ndarray], handicap: float
) -> Axis:
    """The bend under which `spread` puts the data's quantiles nearest to `LEVELS`.

    Cells are equal, so data that span orders of magnitude would share one. A bend must beat the straight
    axis by `handicap`.
    """
    median = float(np.median(quantiles))
    best = Axis(median, _STRAIGHT * (high - low))
    least = np.abs(spread(best) - LEVELS).max()
    for halvings, centre in product(range(1, _MOST_HALVINGS, 2), (median, low, high)):
        if (price := handicap + _PRICE_OF_HALVING * halvings) >= least:
            break
        axis = Axis(centre, (high - low) / 2**halvings)
        if (score := price + np.abs(spread(axis) - LEVELS).max()) < least:
            best, least = axis, score
    return best


def moved(warp: Warp, positions: np.ndarray) -> np.ndarray:
    """`warp` of positions of any shape, held to [0, 1]. NaN stays NaN."""
    found = warp.carry(_within(positions, 0.0), positions.dtype, np).moved.reshape(positions.shape)
    return np.where(np.isnan(positions), np.nan, np.minimum(np.maximum(found, 0.0), 1.0))


def slopes(warp: Warp, positions: np.ndarray) -> np.ndarray:
    """Likewise its derivative, which at the ends is that from within."""
    found = warp.carry_volumes(_within(positions, 1e-12))[1].reshape(positions.shape)
    return np.where(np.isnan(positions), np.nan, found)


def _within(positions: np.ndarray, margin: float) -> np.ndarray:
    """As points for a flow. `fmax` also replaces NaN."""
    return np.fmin(np.fmax(positions, margin), 1 - margin).reshape(1, -1, 1)


def real_values(value: Any, name: str) -> np.ndarray:
    return to_host(checks.numeric_array(value, name)).astype(np.float64, copy=False)


def column(value: Any, name: str) -> np.ndarray:
    """A list of numbers to fit, in which NaN marks a missing one."""
    values = real_values(value, name)
    if values.size == 0:
        raise InputError(f"{name} is empty.")
    if values.size != max(values.shape, default=1):
        raise InputError(f"{name} must be a single list of numbers, but has shape {values.shape}.")
    if np.isinf(values).any():
        raise InputError(
            f"{name} holds {np.isinf(values).sum()} infinite values. Mark missing ones with NaN."
        )
    return values.ravel()


def penalty_weight(smoothness: Any) -> float | None:
    if isinstance(smoothness, str):
        checks.one_of(smoothness, ("auto",), "smoothness")
        return None
    if checks.number(smoothness, "smoothness") < 0:
        raise InputError(f"smoothness must be 'auto', or 0 or more, but is {smoothness}.")
    return float(smoothness)
