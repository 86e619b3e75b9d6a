"""Distributions whose CDF is a warp of a simple one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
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
from diffeo.tasks.curves.base import Base, nearest_base
from diffeo.tasks.curves.pieces import Pieces, in_pieces
from diffeo.tasks.curves.sources import from_cdf, from_histogram, from_samples

_BINS_PER_CELL = 8
_RAREST = 1e-14


@dataclass(frozen=True, eq=False)
class Distribution(Storable, kind="distribution"):
    """The distribution with the CDF `warp(base.cdf(x))`. Its methods work as in `scipy.stats`.

    Attributes:
        smoothness: The weight of the roughness penalty.
        ignored: How many samples were NaN.
    """

    warp: Warp
    base: Base | Pieces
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
        for length in () if size is None else size if np.iterable(size) else (size,):
            checks.count(length, "size", least=0)
        return self.ppf(np.random.default_rng(random_state if rng is None else rng).random(size))

    def support(self) -> tuple[float, float]:
        return self.base.bounds

    @cached_property
    def _inverse_warp(self) -> Warp:
        return self.warp.inverse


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
        source = from_histogram(histogram, bounds)
    else:
        source = from_samples(samples, bounds, edges) if cdf is None else from_cdf(cdf, bounds, edges)
    whole = nearest_base(source.quantiles, source.extent, source.bounds, source.scatter)
    base = in_pieces(whole, source.points, source.extent, source.scatter)
    edges, counts = source.binned(base)

    def misfit(x: np.ndarray) -> float:
        return -counts @ np.log(np.diff(warps.values(x, edges)).clip(_RAREST)) if warps.is_tame(x) else np.inf

    def derivatives(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares, jacobian = map(np.diff, warps.jacobian(x, edges))
        shares = shares.clip(_RAREST)
        scaled = jacobian * np.sqrt(counts.sum() / shares)
        return -(jacobian @ (counts / shares)), scaled @ scaled.T

    fit = penalised_fit(misfit, derivatives, warps.identity, weight)
    return Distribution(warps.warp(fit.x), base, fit.weight, fit.converged, source.ignored)
