"""Minimising data terms plus the prior's energy."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffeo.errors import LimitError
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.solvers.lbfgs import Minimum, minimize
from diffeo.spaces.space import Space
from diffeo.tasks.matching.mismatch import Matching

_MEMORY = 5
_BASELINE = 0.3


class Term(NamedTuple):
    """A mismatch, and the factor that makes it a negative log-likelihood."""

    match: Matching
    factor: float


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
