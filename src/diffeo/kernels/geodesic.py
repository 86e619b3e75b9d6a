"""Hamilton's equations for control points c and momenta α, and their adjoint. Lengths are in kernel widths.

    dc/dt = v(c),   dα/dt = -∇(α · v)(c),   where v(x) = Σ exp(-|x - c|²) α.

An evaluation needs the whole of the state before it, so one launch may do several only if a row is one piece.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.gaussian_sums import field_at
from diffeo.kernels.launch import Kernel
from diffeo.kernels.runge_kutta import advance, rate_weight, retreat, stage_by_stage
from diffeo.kernels.states import load_items
from diffeo.kernels.tiles import next_run
from diffeo.kernels.vectors import Vector, add_scaled, dot, like, scale, subtract


@stage_by_stage
@Kernel
def shoot(
    row: int,
    item: Any,
    states: Array,
    first: int,
    last: int,
    boxes: Array,
    steps: Array,
    time: Any,
    axes: Any,
) -> None:
    ndim = len(axes)
    for state in range(first, min(last, 4 * steps[row])):
        x, momentum = (
            load_items(states, row, state, 0, item, ndim),
            load_items(states, row, state, ndim, item, ndim),
        )
        velocity, gradient = field_at(x, momentum, states, states, boxes, (row, state, state, ndim), ndim)
        weight = rate_weight(state, time, steps[row])
        advance(states, row, state, 0, item, scale(weight, velocity), ndim)
        advance(states, row, state, ndim, item, scale(-weight, gradient), ndim)


@stage_by_stage
@Kernel
def shoot_adjoint(
    row: int,
    item: Any,
    cotangents: Array,
    first: int,
    last: int,
    states: Array,
    boxes: Array,
    steps: Array,
    time: Any,
    axes: Any,
) -> None:
    """Complete `cotangents`, which start as each state's direct effect. Evaluations count from the end."""
    ndim = len(axes)
    for evaluation in range(first, min(last, 4 * steps[row])):
        state = 4 * steps[row] - 1 - evaluation
        on_position, on_momentum = _rates_adjoint(states, cotangents, boxes, row, state, item, ndim)
        weight = rate_weight(state, time, steps[row])
        for component, pull in ((0, on_position), (ndim, on_momentum)):
            direct = load_items(cotangents, row, state, component, item, ndim)
            retreat(cotangents, row, state, component, item, add_scaled(direct, weight, pull), ndim)


@portable
def _rates_adjoint(
    states: Array, cotangents: Array, boxes: Array, row: int, state: int, item: Any, ndim: int
) -> tuple[Vector, Vector]:
    """The gradient of Σ a · dc/dt + b · dα/dt, where (a, b) is the cotangent of the next state."""
    x, momentum = (
        load_items(states, row, state, 0, item, ndim),
        load_items(states, row, state, ndim, item, ndim),
    )
    a = load_items(cotangents, row, state + 1, 0, item, ndim)
    b = load_items(cotangents, row, state + 1, ndim, item, ndim)
    zero = like(x[0], 0)
    on_position = on_momentum = (zero, zero, zero)
    stop, count = 0, states.shape[3]
    while stop < count:
        start, stop = next_run(boxes, row, state, x, stop, count, ndim)
        for j in range(start, stop):
            offset = subtract(load_items(states, row, state, 0, j, ndim), x)
            other = load_items(states, row, state, ndim, j, ndim)
            other_a = load_items(cotangents, row, state + 1, 0, j, ndim)
            b_gap = subtract(b, load_items(cotangents, row, state + 1, ndim, j, ndim))
            kernel = exp_minus(dot(offset, offset, ndim))
            pushed = add_scaled(other_a, like(zero, -2) * dot(b_gap, offset, ndim), other)
            on_momentum = add_scaled(on_momentum, kernel, pushed)
            along = dot(a, other, ndim) + dot(momentum, pushed, ndim)
            on_position = add_scaled(on_position, kernel * along, offset)
            on_position = add_scaled(on_position, kernel * dot(momentum, other, ndim), b_gap)
    return scale(like(zero, 2), on_position), on_momentum
