"""One level of a coarse-to-fine registration: its data terms, and the descent on them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import is_outside, resample
from diffeo.data.pyramid import background, shrink
from diffeo.errors import InputError, LimitError
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.losses import Loss, WeightedSum
from diffeo.solvers.lbfgs import Minimum, minimize
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp
from diffeo.tasks.choices import sample_spacing
from diffeo.tasks.matching import Matching, matching
from diffeo.tasks.pairs import Pair
from diffeo.tasks.region import corners
from diffeo.tasks.schedule import Level

# When an image is balanced against the warp: the weight of ∫|∇v|², and that of strained cells beside it.
_ROUGHNESS = 0.3
_RIGIDITY = 15.0
_LEAST_TO_THIN = 5000  # Samples. Smaller grids are flowed whole.
_MEMORY = 5
_BASELINE = 0.3


class Term(NamedTuple):
    """A mismatch, and the factor that makes it a negative log-likelihood."""

    match: Matching
    factor: float


def loss_for(loss: Loss, pair: Pair) -> Loss:
    return loss.part_for(pair.moving) if isinstance(loss, WeightedSum) else loss


def level_term(
    pair: Pair, loss: Loss, level: Level, space: Space, params: Array, variance: float | None, balance: bool
) -> Term:
    """The data term of a posed pair, at a level that begins from `params`.

    With `balance`, an image weighs the same against the warp's roughness in every space and at every
    resolution. Otherwise the term is the loss over twice the noise variance.
    """
    xp, dtype, loss = namespace(params), params.dtype, loss_for(loss, pair)
    own_variance = loss.noise_variance([pair.moving, pair.fixed])
    factor = 0.5 / (variance or own_variance)
    if not isinstance(pair.moving, Image):
        wide = loss.blurred(level.blur)
        slack = max(wide.noise_variance([pair.moving, pair.fixed]) / own_variance, level.blur**2)
        return Term(matching(pair.moving, [pair.fixed], wide, None, dtype, xp), factor / slack)
    small = shrunk(pair, level.spacing, level.spacing)
    weights = sample_weights(small, space.exp(params[0]), dtype)
    grid, rigidity = small.fixed.grid, 0.0
    detail = space.scale / sample_spacing(small.fixed)
    stride = max(1.0, min(detail, 2.0), detail / 3) if grid.size > _LEAST_TO_THIN else 1.0
    if balance:
        factor *= level.economy.trust / _ROUGHNESS
        # The harder the image pulls, the firmer the cells must be.
        rigidity = _RIGIDITY * max(1.0, level.economy.trust) ** 3 * stride**grid.ndim / factor
        factor *= _stiffness(space, dtype) * float(math.prod(grid.spacing))
    return Term(matching(small.moving, [small.fixed], loss, weights, dtype, xp, stride, rigidity), factor)


def _stiffness(space: Space, dtype: Any) -> float:
    """The prior's energy for each unit of ∫|∇v|², measured on a bump of the space's finest size."""
    centre, ndim, step = space.bounds.mean(axis=1), space.ndim, 0.4 * space.scale
    if space.geometry is not None:
        centre = space.geometry[np.linalg.norm(space.geometry - centre, axis=1).argmin()]
    nearby = Grid((13,) * ndim, spacing=step, origin=centre - 6 * step)
    points = nearby.points(dtype)[None]
    bell = np.exp(-np.sum(((nearby.points() - centre) / space.scale) ** 2, axis=1))
    bump = space.field_adjoint(np.outer(space.scale * bell, np.ones(ndim)).astype(dtype)[None], points)
    velocities = space.field(bump, points).reshape(*nearby.shape, ndim).astype(float)
    squares = sum(np.sum(np.diff(velocities, axis=axis) ** 2) for axis in range(ndim))
    return float(space.energy(bump[0]) / (squares * step ** (ndim - 2)))


def shrunk(pair: Pair, moving_spacing: float, fixed_spacing: float) -> Pair:
    """What the mask leaves out becomes missing, so that blurring cannot spread it."""
    fixed, mask = pair.fixed, pair.mask
    if mask is not None:
        values = fixed.channels(np.result_type(fixed.array.dtype, np.float32))
        fixed = fixed.with_channels(namespace(values).where(mask.channels() > 0, values, np.nan))
        mask = shrink(mask, fixed_spacing)
    return Pair(shrink(pair.moving, moving_spacing), shrink(fixed, fixed_spacing), mask)


def sample_weights(pair: Pair, warp: Warp | None, dtype: Any) -> Array | None:
    """`(1, *shape)`: the mask, less the fixed samples that the moving image says nothing about.

    Those lie beyond its border, unless that shows background, or come from its missing values under `warp`.
    Weights stay as they are during a level, or the warp would gain by hiding samples.
    """
    moving, grid = pair.moving, pair.fixed.grid
    channels = moving.channels()
    xp, weights = namespace(channels), None if pair.mask is None else pair.mask.channels(dtype)
    known = []
    reach = moving.grid.to_index(corners(grid))
    around = background(moving)
    if (reach < -0.5).any() or (reach > np.subtract(moving.grid.shape, 0.5)).any():
        points = grid.points(dtype, xp)[None]
        beyond = is_outside(moving.grid, points)
        if around is not None and beyond.any():
            edge = resample(channels[None], moving.grid, points[beyond][None], "nearest")[0]
            beyond[beyond.copy()] = (edge != xp.asarray(around)[:, None]).any(axis=0)
        known.append(~beyond)
    if channels.dtype.kind == "f" and not (present := xp.isfinite(channels).all(axis=0)).all():
        origins = warp.inverse.carry(grid, dtype, xp).moved if warp else grid.points(dtype, xp)[None]
        known.append(resample(present[None, None], moving.grid, origins)[0] > 0.9)
    for part in known:
        weights = part.reshape(1, *grid.shape).astype(dtype) * (1 if weights is None else weights)
    if weights is not None and not weights.any():
        raise InputError("The images have no known samples in common. Check their masks, NaNs and origins.")
    return weights


def descend(
    space: Space,
    params: Array,
    terms: Sequence[Term],
    *,
    iterations: int,
    tolerance: float,
    first_step: float,
    move_points: bool = False,
    steps: np.ndarray | None = None,
    callback: Callable[[int, np.ndarray], None] | None = None,
) -> tuple[Space, Array, Minimum]:
    """Minimise the terms plus the prior's energy, for each row of `params`.

    With `move_points` there is one row, and the space's geometry is optimised with it.
    `steps` freezes the flows' step counts.
    """
    xp, rows, dim = namespace(params), len(params), space.dim
    smooth = space.preconditioner()
    start = params.reshape(rows, dim)
    geometry: Any = space.geometry
    if move_points:
        start = xp.concatenate([start, xp.zeros((1, geometry.size), params.dtype)], axis=1)

    def unpacked(x: Array) -> tuple[Space, Array]:
        if not move_points:
            return space, x.reshape(params.shape)
        shifts = to_host(x[0, dim:]).reshape(geometry.shape)
        return space.with_geometry(geometry + shifts), x[:, :dim].reshape(params.shape)

    baselines: list[np.ndarray] = []

    def objective(x: Array) -> tuple[Array, Array]:
        try:
            values, gradient = _value_and_gradient(*unpacked(x), terms, move_points, steps)
        except LimitError:
            if not baselines:
                raise
            return np.full(rows, math.inf), xp.zeros_like(x)
        if not baselines:
            # Gains are judged against the first value too, or a perfect match would never seem to converge.
            baselines.append(_BASELINE * to_host(values))
        return to_host(values) + baselines[0], gradient

    def precondition(gradient: Array) -> Array:
        own = kernel_ready(gradient[:, :dim], params.dtype, xp).reshape(params.shape)
        smoothed = smooth(own).reshape(rows, dim)
        return xp.concatenate([smoothed, gradient[:, dim:]], axis=1) if move_points else smoothed

    found = minimize(
        objective,
        start,
        iterations=iterations,
        tolerance=tolerance,
        precondition=precondition,
        first_step=first_step,
        memory=_MEMORY,
        callback=(lambda done, state: callback(done, state.values - baselines[0])) if callback else None,
    )
    values, history = found.values - baselines[0], found.history - baselines[0]
    return *unpacked(found.x), replace(found, values=values, history=history)


def _value_and_gradient(
    space: Space, params: Array, terms: Sequence[Term], geometry: bool, steps: np.ndarray | None
) -> tuple[Array, Array]:
    xp, rows, draft = namespace(params), len(params), space.draft()
    pull = space.precision(params)
    values = (params * pull).reshape(rows, -1).sum(axis=1, dtype=np.float64)
    d_params = 2 * pull
    d_geometry = space.energy_geometry_gradient(params) if geometry else None
    for match, factor in terms:
        found = match(draft, params, geometry=geometry, steps=steps)
        values += factor * found.values
        d_params += factor * found.d_params
        if geometry:
            d_geometry = d_geometry + factor * found.d_geometry
    gradient = d_params.reshape(rows, -1)
    if d_geometry is not None:
        gradient = xp.concatenate([gradient, d_geometry.reshape(rows, -1).astype(gradient.dtype)], axis=1)
    return values, gradient
