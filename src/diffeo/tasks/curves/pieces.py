"""A base in several pieces, for data that crowd where one base has little mass: far modes, or spikes.

The warp's cells are equal in the base's CDF, so it cannot resolve what lies within a few of them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit

from diffeo.data.storable import Storable
from diffeo.tasks.curves import interval
from diffeo.tasks.curves.base import Base, nearest_base

_CROWDED, _CROWDED_PIECE = 8.0, 3.0  # Times the base's density. A piece has only some of the cells.
_BEYOND_CHANCE = 16.0  # In log-likelihood.
_FEWEST_POINTS = 4  # In a piece.
_CUT_PLACES = expit(np.linspace(-36, 36, 289))  # Between two points, and ever closer to each.


@dataclass(frozen=True)
class Pieces(Storable, kind="base_pieces"):
    """Bases whose bounds adjoin. Part k holds the probability from `levels[k]` to `levels[k + 1]`."""

    parts: tuple[Base, ...]
    levels: tuple[float, ...]

    @property
    def bounds(self) -> tuple[float, float]:
        return self.parts[0].bounds[0], self.parts[-1].bounds[1]

    def cdf(self, x: Any) -> np.ndarray:
        return self._by_part(x, self._cuts, lambda part, low, share, x: low + share * part.cdf(x))

    def ppf(self, q: np.ndarray) -> np.ndarray:
        return self._by_part(q, self.levels[1:-1], lambda part, low, share, q: part.ppf((q - low) / share))

    def logpdf(self, x: np.ndarray) -> np.ndarray:
        return self._by_part(x, self._cuts, lambda part, _, share, x: np.log(share) + part.logpdf(x))

    @cached_property
    def _cuts(self) -> list[float]:
        return [part.bounds[0] for part in self.parts[1:]]

    def _by_part(self, given: Any, breaks: Sequence[float], function: Callable[..., Any]) -> np.ndarray:
        values = np.asarray(given, float)
        owners, found = np.searchsorted(breaks, values), np.empty(values.shape)
        for k, (low, high) in enumerate(pairwise(self.levels)):
            if (own := owners == k).any():
                found[own] = function(self.parts[k], low, high - low, values[own])
        return found


def in_pieces(whole: Base, points: np.ndarray, ends: tuple[float, float], scatter: float) -> Base | Pieces:
    """`whole`, or if sorted `points` crowd under it, a few pieces. The rest is as for `nearest_base`."""
    if not _is_crowded(whole.cdf(points), _CROWDED):
        return whole
    between = np.r_[whole.bounds[0], points[:-1] / 2 + points[1:] / 2, whole.bounds[1]].tolist()
    reaches = np.r_[ends[0], points[1:-1], ends[1]].tolist()
    bases = {(0, len(points)): whole}

    def suits(start: int, stop: int) -> bool:
        own = points[start:stop]
        if (start, stop) not in bases:
            extent, bounds = (reaches[start], reaches[stop - 1]), (between[start], between[stop])
            bases[start, stop] = nearest_base(interval.quantiles(own), extent, bounds, scatter)
        return not _is_crowded(bases[start, stop].cdf(own), _CROWDED_PIECE)

    def stops(start: int, stop: int) -> list[int]:
        cut = None if suits(start, stop) else _best_cut(points[start:stop])
        return [stop] if cut is None else stops(start, start + cut) + stops(start + cut, stop)

    # A cut on the way to a crowd may prove needless once that is set apart.
    edges = [0]
    for stop in stops(0, len(points)):
        if len(edges) > 1 and suits(edges[-2], stop):
            edges.pop()
        edges.append(stop)
    parts, levels = [bases[span] for span in pairwise(edges)], np.array(edges) / len(points)
    cuts = [
        _crossing(parts[k : k + 2], np.diff(levels[k : k + 3]), *points[edge - 1 : edge + 1])
        for k, edge in enumerate(edges[1:-1])
    ]
    spans = pairwise([whole.bounds[0], *cuts, whole.bounds[1]])
    return Pieces(
        tuple(part.replace(bounds=span) for part, span in zip(parts, spans, strict=True)),
        tuple(levels.tolist()),
    )


def _is_crowded(positions: np.ndarray, factor: float) -> bool:
    """Whether a run of sorted positions in [0, 1] is `factor` times denser than even, and not by chance."""
    for count in 2 ** np.arange(2, int(np.log2(len(positions) - 1)) + 1):
        expected = len(positions) * (positions[count:] - positions[:-count]).min()
        excess = count / max(expected, 1e-12)
        if excess > factor and count * (np.log(excess) - 1 + 1 / excess) > _BEYOND_CHANCE:
            return True
    return False


def _best_cut(points: np.ndarray) -> int | None:
    """How many points go first, so that even densities over the two runs make all most probable."""
    counts = np.arange(_FEWEST_POINTS, len(points) - _FEWEST_POINTS + 1)
    widths = np.array([points[counts - 1] - points[0], points[-1] - points[counts]])
    allowed = (widths > 0).all(axis=0) & (points[counts] > points[counts - 1])
    sizes = np.array([counts, len(points) - counts])[:, allowed]
    costs = (sizes * np.log(widths[:, allowed] / sizes)).sum(axis=0)
    return int(sizes[0, costs.argmin()]) if allowed.any() else None


def _crossing(pair: list[Base], shares: np.ndarray, low: float, high: float) -> float:
    """Where, from `low` to `high`, the second base becomes denser than the first."""
    places = low + _CUT_PLACES * (high - low)
    first, second = (
        np.log(share) + base.continued_logpdf(places) for base, share in zip(pair, shares, strict=True)
    )
    return float(places[min((first > second).sum(), len(places) - 1)])
