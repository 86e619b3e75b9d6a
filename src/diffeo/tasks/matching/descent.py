"""Minimising the objective by L-BFGS, with each row of parameters a problem of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diffeo.errors import LimitError
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.solvers.lbfgs import Minimum, minimize
from diffeo.spaces.space import Space
from diffeo.tasks.matching.objective import Term, evaluate

# Gains are judged against this share of the first value too, or a perfect match would never seem to converge.
_BASELINE = 0.3
_WEAKENING = 0.7


def descend(
    space: Space,
    params: Array,
    terms: Sequence[Term],
    *,
    iterations: int,
    tolerance: float,
    first_step: float,
    memory: int = 5,
    move_points: bool = False,
    template: Array | None = None,
    steps: np.ndarray | None = None,
    callback: Callable[[int, np.ndarray], None] | None = None,
) -> tuple[Space, Array, Minimum]:
    """Minimise the terms plus the prior's energy in `space.draft()`, from each row of `params`.

    A trial that needs more steps than the limit is rejected for its row alone.
    With `move_points` there is one row, and the space's geometry is optimised with it.
    `template` and `steps` are as for a `Matching`. The other options are those of `minimize`.
    """
    xp, rows, dim = namespace(params), len(params), space.dim
    smooth = space.preconditioner()
    start = (params if steps is not None else within_step_limit(space, params)).reshape(rows, dim)
    geometry: Any = space.geometry
    if move_points:
        start = xp.concatenate([start, xp.zeros((1, geometry.size), params.dtype)], axis=1)
    baseline: Any = None

    def unpacked(x: Array) -> tuple[Space, Array]:
        if not move_points:
            return space, x.reshape(params.shape)
        shifts = to_host(x[0, dim:]).reshape(geometry.shape)
        return space.with_geometry(geometry + shifts), x[:, :dim].reshape(params.shape)

    def objective(x: Array) -> tuple[np.ndarray, Array]:
        nonlocal baseline
        moved, trial = unpacked(x)
        try:
            found = evaluate(
                moved.draft(), trial, terms, template=template, steps=steps, geometry=move_points
            )
        except LimitError:
            if baseline is None:
                raise
            return without_far_rows(x, _past_step_limit(moved.draft(), trial))
        values, gradient = to_host(found.values), found.d_params.reshape(rows, dim)
        if move_points:
            gradient = xp.concatenate([gradient, found.d_geometry.reshape(1, -1).astype(x.dtype)], axis=1)
        if baseline is None:
            baseline = _BASELINE * values
        return values + baseline, gradient

    def without_far_rows(x: Array, far: np.ndarray) -> tuple[np.ndarray, Array]:
        if far.all() or not far.any():
            return np.full(rows, np.inf), xp.zeros_like(x)
        values, gradient = objective(xp.where(xp.asarray(far)[:, None], start, x))
        return np.where(far, np.inf, values), gradient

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
        memory=memory,
        callback=(lambda done, state: callback(done, state.values - baseline)) if callback else None,
    )
    return *unpacked(found.x), replace(
        found, values=found.values - baseline, history=found.history - baseline
    )


def within_step_limit(space: Space, params: Array) -> Array:
    """`params`, with each row weakened until a descent can start from it. A refit may have overshot."""
    xp, draft = namespace(params), space.draft()
    while True:
        try:
            draft.steps(params)
        except LimitError:
            far = _past_step_limit(draft, params)
            if not far.any() or not xp.isfinite(params).all():
                raise
            factors = xp.asarray(np.where(far, _WEAKENING, 1.0), params.dtype)
            params = params * factors.reshape(-1, *[1] * len(space.shape))
        else:
            return params


def _past_step_limit(space: Space, params: Array) -> np.ndarray:
    far = np.zeros(len(params), bool)
    for row in range(len(params)):
        try:
            space.steps(params[row : row + 1])
        except LimitError:
            far[row] = True
    return far
