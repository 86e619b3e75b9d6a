"""Points carried by the field of a geodesic, and the adjoint. Lengths are in kernel widths.

A `trail` holds the points' Runge-Kutta states. `frames` and `guide` describe the field at a number of times:
states of the geodesic and their boxes, or lattices and their guide. A row of `schedule` says which frame each
evaluation uses, or -1 once the row has arrived. Then it stands still, so that all rows end in the last state.
"""

from collections.abc import Callable
from typing import Any

from diffeo.kernels.devices import Array
from diffeo.kernels.gaussian_sums import directly, field_at
from diffeo.kernels.lanes import in_lanes
from diffeo.kernels.launch import Kernel
from diffeo.kernels.mesh import on_mesh, value_on_mesh
from diffeo.kernels.runge_kutta import advance, rate_weight, retreat, stage_by_stage
from diffeo.kernels.states import load_items, store_items
from diffeo.kernels.teams import in_teams
from diffeo.kernels.vectors import add_scaled, scale


def _advection(evaluate: Callable[..., Any]) -> Kernel:
    def advect(
        row: int,
        item: Any,
        trail: Array,
        first: int,
        last: int,
        frames: Array,
        guide: Any,
        schedule: Array,
        steps: Array,
        time: Any,
        axes: Any,
    ) -> None:
        ndim = len(axes)
        for state in range(first, last):
            x, frame = load_items(trail, row, state, 0, item, ndim), schedule[row, state]
            if frame < 0:
                store_items(trail, row, state + 1, 0, item, x, ndim)
                continue
            velocity, _ = evaluate(x, x, frames, guide, row, frame, axes)
            advance(trail, row, state, 0, item, scale(rate_weight(state, time, steps[row]), velocity), ndim)

    return stage_by_stage(advect, evaluate)


def _advection_adjoint(evaluate: Callable[..., Any]) -> Kernel:
    def advect_adjoint(
        row: int,
        item: Any,
        cotangents: Array,
        first: int,
        last: int,
        trail: Array,
        frames: Array,
        guide: Any,
        schedule: Array,
        steps: Array,
        time: Any,
        axes: Any,
    ) -> None:
        """Fill in the trail's cotangents from the last one. Evaluations count from the end."""
        ndim = len(axes)
        for evaluation in range(first, last):
            state = trail.shape[1] - 2 - evaluation
            force, frame = load_items(cotangents, row, state + 1, 0, item, ndim), schedule[row, state]
            if frame < 0:
                store_items(cotangents, row, state, 0, item, force, ndim)
                continue
            x = load_items(trail, row, state, 0, item, ndim)
            _, gradient = evaluate(x, force, frames, guide, row, frame, axes)
            retreat(
                cotangents, row, state, 0, item, scale(rate_weight(state, time, steps[row]), gradient), ndim
            )

    return stage_by_stage(advect_adjoint, evaluate)


advect, advect_adjoint = in_teams(_advection(directly)), in_teams(_advection_adjoint(directly))
advect_on_mesh, advect_adjoint_on_mesh = _advection(value_on_mesh), _advection_adjoint(on_mesh)


@in_teams
@in_lanes
@Kernel
def pull_frames(
    row: int,
    item: Any,
    pulls: Array,
    cotangents: Array,
    trail: Array,
    frames: Array,
    trail_boxes: Array,
    schedule: Array,
    steps: Array,
    time: Any,
    axes: Any,
) -> None:
    """Add to `pulls` the cotangents of the frames. An item is a control point."""
    ndim = len(axes)
    for state in range(trail.shape[1] - 1):
        frame = schedule[row, state]
        if frame < 0:
            break
        x, momentum = (
            load_items(frames, row, frame, 0, item, ndim),
            load_items(frames, row, frame, ndim, item, ndim),
        )
        force, gradient = field_at(
            x, momentum, trail, cotangents, trail_boxes, (row, state, state + 1, 0), ndim
        )
        weight = rate_weight(state, time, steps[row])
        for component, pull in ((0, gradient), (ndim, force)):
            total = add_scaled(load_items(pulls, row, frame, component, item, ndim), weight, pull)
            store_items(pulls, row, frame, component, item, total, ndim)
