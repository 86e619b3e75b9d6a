"""Smooth warps of [0, 1], and the maps that carry data into that interval."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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


class IntervalWarps:
    """Warps of `points` in [0, 1], with coordinates x in which |x|² is the velocity's roughness ∫v''²."""

    def __init__(self, cells: int) -> None:
        limits.CURVE_CELLS.check(checks.count(cells, "cells", least=2), "The fit")
        self.space = CPAB(cells=(cells,), boundary="fixed")
        knots, waves = np.linspace(0, 1, cells + 1), np.pi * np.arange(1, cells)[:, None]
        velocities = np.sqrt(2) * np.sin(waves * knots) / waves**2
        self._slopes = np.diff(velocities) * cells
        hats = self.space.velocity(np.eye(cells - 1), knots[1:-1, None])[..., 0]
        self._modes = velocities[:, 1:-1] @ np.linalg.inv(hats)
        self.identity = Fit(np.zeros(cells - 1), weight=10.0)

    def warp(self, x: np.ndarray) -> Exponential:
        return self.space.exp(x @ self._modes)

    def is_tame(self, x: np.ndarray) -> bool:
        return bool(np.abs(x @ self._slopes).max() < _STEEPEST)

    def values(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        return self.warp(x)(points[:, None])[:, 0]

    def jacobian(self, x: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `(n,)` values and their `(d, n)` derivatives. The flow is exact, so differences will do."""
        params = x @ self._modes + _NUDGE * np.eye(len(x) + 1, len(x), k=-1)
        moved = self.space.exp(params)(points[:, None])[..., 0]
        return moved[0], self._modes @ (moved[1:] - moved[0]) / _NUDGE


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

    def spanning(self, low: float, high: float) -> "Axis":
        """The same bend, with `low` at 0 and `high` at 1."""
        start, end = map(Axis(self.centre, self.knee), (low, high))
        return Axis(self.centre, self.knee, float(start), float(end - start))


def evenest_axis(
    low: float, high: float, quantiles: np.ndarray, spread: Callable[[Axis], np.ndarray], handicap: float
) -> Axis:
    """The bend under which `spread` puts the data's quantiles nearest to `LEVELS`.

    Cells are equal, so data that span orders of magnitude would share one. A bend must beat the straight
    axis by `handicap`.
    """

    def candidates() -> Iterator[tuple[float, Axis]]:
        median = float(np.median(quantiles))
        yield 0.0, Axis(median, _STRAIGHT * (high - low))
        for centre in (median, low, high):
            for halvings in range(1, 40, 2):
                yield handicap + 1e-3 * halvings, Axis(centre, (high - low) / 2**halvings)

    return min(candidates(), key=lambda entry: entry[0] + np.abs(spread(entry[1]) - LEVELS).max())[1]


def moved(warp: Warp, positions: np.ndarray) -> np.ndarray:
    """`warp` of positions of any shape, held to [0, 1]. NaN stays NaN."""
    return _at_known(lambda points: warp(points).clip(0, 1), positions)


def slopes(warp: Warp, positions: np.ndarray) -> np.ndarray:
    return _at_known(warp.jacobian, np.clip(positions, 1e-12, 1 - 1e-12))


def _at_known(function: Callable[[np.ndarray], np.ndarray], positions: np.ndarray) -> np.ndarray:
    result, known = np.full(np.shape(positions), np.nan), ~np.isnan(positions)
    if known.any():
        result[known] = function(np.asarray(positions)[known].clip(0, 1)[:, None]).ravel()
    return result


def real_values(value: Any, name: str) -> np.ndarray:
    return to_host(checks.numeric_array(value, name)).astype(np.float64)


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
