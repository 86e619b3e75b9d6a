"""Hamilton's equations for control points c and momenta α, and their adjoint. Lengths are in kernel widths.

    dc/dt = v(c),   dα/dt = -∇(α · v)(c),   where v(x) = Σ exp(-|x - c|²) α.

`sources` and `guide` describe v: states and their boxes for direct sums, or lattices and their guide.
An evaluation needs the whole of the state before it, so one launch may do several only if a row is one piece.
"""

from collections.abc import Callable
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes.values import in_lanes, read
from diffeo.kernels.launch import Kernel
from diffeo.kernels.lddmm.gaussian_sums import directly
from diffeo.kernels.lddmm.mesh import LatticeKernel, on_mesh, sloped, spread, stencil_at
from diffeo.kernels.lddmm.runge_kutta import advanced, rate_weight, retreated, stage_by_stage, store_middle
from diffeo.kernels.lddmm.states import load_items, store_items
from diffeo.kernels.lddmm.tiles import next_point, next_run
from diffeo.kernels.teams import in_teams, own_share, team_total, wait_for_team
from diffeo.kernels.vectors import Vector, add, add_scaled, dot, like, scale, subtract


def _shooting(evaluate: Callable[..., Any]) -> Kernel:
    def shoot(
        row: int,
        item: Any,
        states: Array,
        first: int,
        last: int,
        sources: Array,
        guide: Any,
        steps: Array,
        time: Any,
        axes: Any,
    ) -> None:
        ndim = len(axes)
        for state in range(first, min(last, 4 * steps[row])):
            x = load_items(states, row, state, 0, item, ndim)
            momentum = load_items(states, row, state, ndim, item, ndim)
            velocity, gradient = evaluate(x, momentum, sources, guide, row, state, axes)
            weight = rate_weight(state, time, steps[row])
            for part in range(2):
                change = scale(-weight, gradient) if part else scale(weight, velocity)
                following = advanced(states, row, state, part * ndim, item, change, ndim)
                store_items(states, row, state + 1, part * ndim, item, following, ndim)
            if state & 3 == 3:
                store_middle(states, row, state // 4, item)

    return stage_by_stage(shoot, evaluate)


def _shooting_adjoint(rates_adjoint: Callable[..., Any]) -> Kernel:
    def shoot_adjoint(
        row: int,
        item: Any,
        cotangents: Array,
        first: int,
        last: int,
        states: Array,
        sources: Any,
        guide: Any,
        steps: Array,
        time: Any,
        axes: Any,
    ) -> None:
        """Complete `cotangents`, which start as the states' direct effects. Evaluations count backwards."""
        ndim = len(axes)
        for evaluation in range(first, min(last, 4 * steps[row])):
            state = 4 * steps[row] - 1 - evaluation
            pulls = rates_adjoint(states, cotangents, sources, guide, row, state, item, axes)
            weight = rate_weight(state, time, steps[row])
            for part in range(2):
                direct = load_items(cotangents, row, state, part * ndim, item, ndim)
                pull = add_scaled(direct, weight, pulls[1] if part else pulls[0])
                total = retreated(cotangents, row, state, part * ndim, item, pull, ndim)
                wait_for_team()  # The total takes the place of `direct`.
                store_items(cotangents, row, state, part * ndim, item, total, ndim)

    return stage_by_stage(shoot_adjoint, rates_adjoint)


@portable
def _by_pairs(
    states: Array, cotangents: Array, sources: Array, boxes: Array, row: int, state: int, item: Any, axes: Any
) -> tuple[Vector, Vector]:
    """The gradient of Σ a · dc/dt + b · dα/dt, where (a, b) is the cotangent of the next state."""
    ndim = len(axes)
    x, momentum = (
        load_items(states, row, state, 0, item, ndim),
        load_items(states, row, state, ndim, item, ndim),
    )
    a = load_items(cotangents, row, state + 1, 0, item, ndim)
    b = load_items(cotangents, row, state + 1, ndim, item, ndim)
    zero = like(x[0], 0)
    on_position = on_momentum = (zero, zero, zero)
    stop, count = 0, sources.shape[3]
    while stop < count:
        start, stop, picked, turns = next_run(boxes, sources, row, state, x, stop, ndim)
        for turn in own_share(start, start + turns):
            j, picked = next_point(picked, start, turn)
            offset = subtract(load_items(sources, row, state, 0, j, ndim), x)
            other = load_items(sources, row, state, ndim, j, ndim)
            other_a = load_items(cotangents, row, state + 1, 0, j, ndim)
            b_gap = subtract(b, load_items(cotangents, row, state + 1, ndim, j, ndim))
            kernel = exp_minus(dot(offset, offset, ndim))
            pushed = add_scaled(other_a, like(zero, -2) * dot(b_gap, offset, ndim), other)
            on_momentum = add_scaled(on_momentum, kernel, pushed)
            along = dot(a, other, ndim) + dot(momentum, pushed, ndim)
            on_position = add_scaled(on_position, kernel * along, offset)
            on_position = add_scaled(on_position, kernel * dot(momentum, other, ndim), b_gap)
    return scale(like(zero, 2), team_total(on_position)), team_total(on_momentum)


@in_lanes
@LatticeKernel
def deposit_pulls(
    row: int, item: Any, sums: Array, states: Array, cotangents: Array, state: int, guide: Any, shape: Any
) -> None:
    """Spread the cotangent of v that Σ a · v(c) - α · (b · ∇)v(c) has."""
    ndim = len(shape)
    x, momentum = (
        load_items(states, row, state, 0, item, ndim),
        load_items(states, row, state, ndim, item, ndim),
    )
    zero = like(x[0], 0)
    nothing = zero, zero, zero
    for axis in range(ndim):
        turn = scale(-guide[0] * read(cotangents, (row, state + 1, 2 * ndim - 1 - axis, item)), momentum)
        # The two terms that are not differentiated across the runs share one pass.
        vector = turn if axis else load_items(cotangents, row, state + 1, 0, item, ndim)
        spread(sums, x, vector, nothing if axis else turn, guide, shape, axis)


@portable
def _by_mesh(
    states: Array, cotangents: Array, lattices: Any, guide: Any, row: int, state: int, item: Any, shape: Any
) -> tuple[Vector, Vector]:
    """Like `_by_pairs`. `lattices` are v, and what `deposit_pulls` spread, blurred."""
    ndim, (velocities, pulled) = len(shape), lattices
    x, momentum = (
        load_items(states, row, state, 0, item, ndim),
        load_items(states, row, state, ndim, item, ndim),
    )
    a = load_items(cotangents, row, state + 1, 0, item, ndim)
    on_momentum, on_position = on_mesh(x, momentum, pulled, guide, row, state, shape)
    for axis in range(ndim):
        stencil = stencil_at(x, velocities, row * guide[4], guide, shape, axis)
        if axis == 0:
            on_position = add(on_position, sloped(stencil, a, 0, guide, ndim)[1])
        slope, gradient = sloped(stencil, momentum, int(axis == 0), guide, ndim)
        factor = -guide[0] * read(cotangents, (row, state + 1, 2 * ndim - 1 - axis, item))
        on_position = add_scaled(on_position, factor, gradient)
        on_momentum = add_scaled(on_momentum, factor, slope)
    return on_position, on_momentum


shoot, shoot_adjoint = in_teams(_shooting(directly)), in_teams(_shooting_adjoint(_by_pairs))
shoot_on_mesh, shoot_adjoint_on_mesh = _shooting(on_mesh), _shooting_adjoint(_by_mesh)
