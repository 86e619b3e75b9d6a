"""How many Runge-Kutta steps each geodesic needs: an estimate, and a check of it against more steps."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.kernels.lddmm.tiles import TILE
from diffeo.limits import Limit
from diffeo.spaces.lddmm.carriers import DirectCarrier
from diffeo.spaces.lddmm.fields import summed
from diffeo.spaces.lddmm.geodesic import Geodesic
from diffeo.spaces.lddmm.layout import Layout, interleaved
from diffeo.spaces.lddmm.transport import Transport

_REMEDY = "Use smaller momenta, a wider kernel or a looser tolerance."
# A warp that needs more steps magnifies float32's rounding errors past the tolerance, so it runs in float64.
MOST_IN_FLOAT32 = 12
_FEW_POINTS, _LEAST_SHARE, _MOST_SHARE = 12, 0.3, 0.8  # A draft takes a share of the estimate.
_SAMPLED_TILES = 16
_PROBES = 128
_REACH = 6.0  # Squared, in widths: enough for an estimate.
_ERROR_SCALE = 0.1  # One step's error in widths is about this times pace⁵.
# Of 2,400 random geodesics estimated at a few steps, half needed under half of that, and none twice it.
_AMPLE, _MOST_AMPLE, _LOOSEST_AMPLE = 2.5, 8, 1e-2
_SAFETY = 3.5  # The worst point lies between the probes, and lattices need their share of the tolerance.
_SETTLED = 0.05  # Errors below this many widths fall as the fourth power of the step.


def draft_steps(layout: Layout, momenta: Array, time: float, tolerance: float) -> np.ndarray:
    """Steps for the typical point. Among many control points, the worst few decide little in a fit."""
    share = min(_MOST_SHARE, max(_LEAST_SHARE, (_FEW_POINTS / layout.count) ** 0.25))
    steps = _estimate(layout, momenta, time, tolerance, limits.DRAFT_STEPS)
    return np.array([math.ceil(share * count) or 1 for count in steps], np.int64)


def ample_steps(layout: Layout, momenta: Array, time: float, tolerance: float) -> list[int | None]:
    """Steps that hold the tolerance without a check, or None for a row that is too violent to tell."""
    steps = _estimate(layout, momenta, time, min(tolerance, _LOOSEST_AMPLE), limits.STEPS)
    return [math.ceil(_AMPLE * count) or 1 if _AMPLE * count <= _MOST_AMPLE else None for count in steps]


def _estimate(layout: Layout, momenta: Array, time: float, tolerance: float, limit: Limit) -> list[float]:
    """Each row's steps, from the largest pace of its control points, which `sum_field` defines."""
    sources = layout.states(momenta)
    paces = summed(layout, _strongest_tiles(sources, layout.ndim), sources, _REACH)[:, -1].max(axis=1)
    factor = (_ERROR_SCALE / tolerance) ** 0.25 * abs(time) ** 0.25 * abs(time)
    steps = [factor * square ** (5 / 8) for square in paces.tolist()]
    limit.check(math.inf if math.isnan(sum(steps)) else max(steps), "This warp", _REMEDY)
    return steps


def _strongest_tiles(states: Array, ndim: int) -> Array:
    xp, (rows, _, _, count) = namespace(states), states.shape
    if count <= 2 * TILE * _SAMPLED_TILES:
        return states
    tiles = abs(states[:, 0, ndim:, : count // TILE * TILE]).max(axis=1).reshape(rows, -1, TILE)
    chosen = xp.argsort(tiles.max(axis=2), axis=1)[:, -_SAMPLED_TILES:, None] * TILE + xp.arange(TILE)
    return xp.ascontiguousarray(xp.take_along_axis(states, chosen.reshape(rows, 1, 1, -1), axis=3))


def _whole(steps: np.ndarray) -> np.ndarray:
    limits.STEPS.check(steps.max(), "This warp", _REMEDY)
    return np.maximum(np.ceil(steps), 1).astype(np.int64)


def checked_steps(
    layout: Layout, momenta: Array, time: float, tolerance: float, shoot: Callable[..., Geodesic]
) -> np.ndarray:
    """Steps that hold the tolerance in both directions. `shoot(momenta, time, steps)` gives geodesics.

    The difference between some steps and half as many again gives the error of the fewer (Richardson).
    """
    steps = np.maximum(_whole(np.array(_estimate(layout, momenta, time, tolerance, limits.STEPS))) // 2, 1)
    is_pending = np.ones(len(steps), bool)
    while is_pending.any():
        if steps[is_pending].min() > MOST_IN_FLOAT32:
            momenta = momenta.astype(np.float64, copy=False)
        pending = np.flatnonzero(is_pending & ((steps <= MOST_IN_FLOAT32) | (momenta.dtype == np.float64)))
        rows, few = momenta[namespace(momenta).asarray(pending)], steps[pending]
        with np.errstate(over="ignore", invalid="ignore"):
            errors, rounding = _errors(shoot(rows, time, few), shoot(rows, time, (3 * few + 1) // 2))
            ratios = (_SAFETY * errors / np.fmax(tolerance, rounding)) ** 0.25
        is_known = (ratios <= 2) | ((errors < _SETTLED) & (ratios <= 4))
        retry = np.fmin(ratios / 2, np.where(errors < _SETTLED, 100, 2))
        steps[pending] = _whole(few * np.where(is_known, np.maximum(ratios, 1), retry))
        is_pending[pending] = ~is_known
    return steps


def _errors(coarse: Geodesic, fine: Geodesic) -> tuple[np.ndarray, np.ndarray]:
    """Each row's largest error in widths with the `coarse` steps, and how much rounding may explain."""
    xp, ndim = fine.xp, fine.layout.ndim
    starts, ends = fine.states[:, 0, :ndim], fine.states[fine.last_index][:, :ndim]
    gaps = [_lengths(coarse.states[coarse.last_index][:, :ndim] - ends)]
    paths = ends - starts
    probes, zero = interleaved(_probes(starts, paths, gaps[0])), fine.dtype.type(0)
    units = (zero, zero, zero), zero + 1
    for inverse in (False, True):
        rough, probes = (
            Transport(DirectCarrier(geodesic, inverse), start, units).moved
            for geodesic, start in ((coarse, probes), (fine, probes))
        )
        gaps.append(_lengths((rough - probes).transpose(0, 2, 1)))
    errors = to_host(xp.concatenate(gaps, axis=1).max(axis=1)) / (1 - (coarse.steps / fine.steps) ** 4)
    return errors, 100 * float(np.finfo(fine.dtype).eps) * fine.layout.radius * np.sqrt(fine.steps)


def _lengths(vectors: Array) -> Array:
    return namespace(vectors).sqrt((vectors * vectors).sum(axis=1))


def _probes(starts: Array, paths: Array, errors: Array) -> Array:
    """`(rows, ndim, probes)` points around the paths that are longest or least certain."""
    xp, (_, ndim, count) = namespace(starts), starts.shape
    offsets, shares, ranks = _pattern(ndim, min(count, _PROBES // 8), starts.dtype, xp)
    ranking = xp.concatenate(
        [xp.argsort(-score, axis=1)[:, ranks] for score in (_lengths(paths), errors)], axis=1
    )
    rows, axes, chosen = xp.arange(len(starts))[:, None, None], xp.arange(ndim)[:, None], ranking[:, None]
    return starts[rows, axes, chosen] + shares * paths[rows, axes, chosen] + offsets


@cache
def _pattern(ndim: int, centres: int, dtype: np.dtype, xp: Any) -> tuple[Array, Array, Array]:
    """Fixed offsets, shares of a path, and ranks of control points, which favour the first."""
    rng = np.random.default_rng(0)
    offsets, shares = rng.normal(0, 0.9 / ndim**0.5, (ndim, _PROBES)), rng.uniform(0, 1, _PROBES)
    ranks = (centres * np.linspace(0, 1, _PROBES // 2, endpoint=False) ** 1.5).astype(np.int64)
    return xp.asarray(offsets, dtype), xp.asarray(shares, dtype), xp.asarray(ranks)
