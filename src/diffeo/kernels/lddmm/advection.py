"""Points carried by the field of a geodesic, and the adjoint.

Points come and go as `(rows, items, ndim)`, in the world whose origin and kernel width are the `units`.
In between, a `trail` holds their Runge-Kutta states in kernel widths. The last is a copy of the first.

`frames` and `guide` describe the field at a number of times: states of the geodesic and their boxes, or
lattices and their guide. A row of `schedule` says which frame each evaluation uses, or -1 once the row has
arrived. Then it stands still, so that all rows end in the last state.
"""

from collections.abc import Callable
from typing import Any

from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point, write_point
from diffeo.kernels.lddmm.gaussian_sums import directly
from diffeo.kernels.lddmm.mesh import on_mesh, value_on_mesh
from diffeo.kernels.lddmm.runge_kutta import advanced, rate_weight, retreated, stage_by_stage
from diffeo.kernels.lddmm.states import load_items, store_items
from diffeo.kernels.teams import in_teams, wait_for_team
from diffeo.kernels.vectors import add_scaled, like, scale, subtract

SHORT_TRAIL = 5  # The length of one step's trail. Further steps overwrite it, and then there is no adjoint.


def _advection(evaluate: Callable[..., Any]) -> Callable[..., None]:
    def advect(
        row: int,
        item: Any,
        trail: Array,
        first: int,
        last: int,
        points: Array,
        moved: Array,
        units: Any,
        frames: Array,
        guide: Any,
        schedule: Array,
        steps: Array,
        time: Any,
        axes: Any,
    ) -> None:
        ndim, length, (origin, width) = len(axes), schedule.shape[1], units
        own, copy = min(row, len(points) - 1), trail.shape[1] - 1
        wrap = 3 if trail.shape[1] == SHORT_TRAIL else -1
        if first == 0:
            start = scale(like(width, 1) / width, subtract(read_point(points, own, item, axes), origin))
            store_items(trail, row, 0, 0, item, start, ndim)
            store_items(trail, row, copy, 0, item, start, ndim)
        x = load_items(trail, row, first & wrap, 0, item, ndim)
        for state in range(first, last):
            if schedule[row, state] >= 0:
                velocity, _ = evaluate(x, x, frames, guide, row, schedule[row, state], axes)
                change = scale(rate_weight(state, time, steps[row]), velocity)
                x = advanced(trail, row, state & wrap, 0, item, change, ndim)
                wait_for_team()  # On a short trail, a step's end takes the place of its start.
            if state + 1 < length:
                store_items(trail, row, (state + 1) & wrap, 0, item, x, ndim)
        if last == length:
            shift = subtract(x, load_items(trail, row, copy, 0, item, ndim))
            write_point(moved, row, item, axes, add_scaled(read_point(points, own, item, axes), width, shift))

    return advect


def advection_adjoint(evaluate: Callable[..., Any]) -> Callable[..., None]:
    def advect_adjoint(
        row: int,
        item: Any,
        cotangents: Array,
        first: int,
        last: int,
        d_moved: Array,
        d_points: Array,
        trail: Array,
        frames: Array,
        guide: Any,
        schedule: Array,
        steps: Array,
        time: Any,
        axes: Any,
    ) -> None:
        """Fill in the trail's cotangents, and `d_points`. Evaluations count from the end."""
        ndim, length = len(axes), schedule.shape[1]
        if first == 0:
            store_items(cotangents, row, length, 0, item, read_point(d_moved, row, item, axes), ndim)
        force = load_items(cotangents, row, length - first, 0, item, ndim)
        for evaluation in range(first, last):
            state = length - 1 - evaluation
            if schedule[row, state] >= 0:
                x = load_items(trail, row, state, 0, item, ndim)
                push = scale(rate_weight(state, time, steps[row]), force)
                _, gradient = evaluate(x, push, frames, guide, row, schedule[row, state], axes)
                force = retreated(cotangents, row, state, 0, item, gradient, ndim)
            store_items(cotangents, row, state, 0, item, force, ndim)
        if last == length:
            write_point(d_points, row, item, axes, force)

    return advect_adjoint


advect = in_teams(stage_by_stage(_advection(directly), directly))
advect_adjoint = in_teams(stage_by_stage(advection_adjoint(directly), directly))
advect_on_mesh = stage_by_stage(_advection(value_on_mesh), value_on_mesh)
advect_adjoint_on_mesh = stage_by_stage(advection_adjoint(on_mesh), on_mesh)
