"""How carried points pull on a geodesic: the cotangents of the frames that `advection` has read.

`pulls` has an entry for each state of the geodesic but the middles, which pass their pull on to their steps.
"""

from typing import Any

from diffeo.kernels.compiler import cpu_function, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import LANES, in_lanes, read, span, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.lddmm.advection import advection_adjoint
from diffeo.kernels.lddmm.gaussian_sums import SHARES, field_at
from diffeo.kernels.lddmm.mesh import on_mesh
from diffeo.kernels.lddmm.runge_kutta import middle_share, rate_weight
from diffeo.kernels.lddmm.states import load_items
from diffeo.kernels.teams import in_teams, is_team_leader
from diffeo.kernels.vectors import Vector, like


@portable
def _pull(pulls: Array, row: int, frame: int, component: int, item: Any, amount: Any) -> None:
    step = frame - pulls.shape[1]
    for stage in range(1, 2 if step < 0 else 5):
        at = row, frame if step < 0 else 4 * step + stage, component, item
        write(pulls, at, read(pulls, at) + like(amount, 1.0 if step < 0 else middle_share(stage)) * amount)


@in_lanes
@Kernel
def pull_on_mesh(
    row: int,
    item: Any,
    pulls: Array,
    frames: Array,
    schedule: Array,
    jobs: Array,
    forces: Array,
    guide: Any,
    shape: Any,
) -> None:
    """From lattices of blurred `forces`, whose frames `jobs` names. An item is a control point."""
    ndim, done = len(shape), -1
    for state in range(schedule.shape[1]):
        lattice = schedule[row, state]
        if lattice > done:
            done, frame = lattice, jobs[lattice, 0, 1]
            x = load_items(frames, row, frame, 0, item, ndim)
            momentum = load_items(frames, row, frame, ndim, item, ndim)
            force, gradient = on_mesh(x, momentum, forces, guide, 0, lattice, shape)
            for axis in range(ndim):
                _pull(pulls, row, frame, axis, item, gradient[axis])
                _pull(pulls, row, frame, ndim + axis, item, force[axis])


@in_teams
@in_lanes
@Kernel
def pull_by_pairs(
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
    """An item is a control point. A GPU meets each pair again here, as its threads share sums slowly."""
    ndim = len(axes)
    for state in range(schedule.shape[1]):
        frame = schedule[row, state]
        if frame < 0:
            break
        x = load_items(frames, row, frame, 0, item, ndim)
        momentum = load_items(frames, row, frame, ndim, item, ndim)
        at = row, state, state + 1, 0
        force, gradient = field_at(x, momentum, trail, cotangents, trail_boxes, at, ndim, None)
        weight = rate_weight(state, time, steps[row])
        if is_team_leader():
            for axis in range(ndim):
                _pull(pulls, row, frame, axis, item, weight * gradient[axis])
                _pull(pulls, row, frame, ndim + axis, item, weight * force[axis])


@portable
def _reacting(
    x: Vector, covector: Vector, states: Array, guide: Any, row: int, state: int, axes: Any
) -> tuple[Vector, Vector]:
    boxes, reactions = guide
    return field_at(x, covector, states, states, boxes, (row, state, state, len(axes)), len(axes), reactions)


_advect_adjoint = portable(advection_adjoint(_reacting))


@cpu_function
def retreat_and_pull(
    first: int,
    last: int,
    piece: int,
    pulls: Array,
    reactions: Array,
    cotangents: Array,
    d_moved: Array,
    d_points: Array,
    trail: Array,
    frames: Array,
    boxes: Array,
    schedule: Array,
    steps: Array,
    time: Any,
    axes: Any,
) -> None:
    """`advect_adjoint` and `pull_by_pairs` in one pass over the pairs, for the pieces from `first` to `last`.

    Each piece of each row has its own row of `pulls`. `reactions` is scratch space, and starts at zero.
    """
    ndim, length, count = len(axes), schedule.shape[1], trail.shape[3]
    pieces, guide = len(pulls) // len(trail), (boxes, reactions)
    for index in range(first, last):
        row, start = index // pieces, index % pieces * piece
        stop = min(start + piece, count)
        for done in range(length):
            for item in range(start, stop, LANES):
                _advect_adjoint(
                    row,
                    span(item, stop - item),
                    cotangents,
                    done,
                    done + 1,
                    d_moved,
                    d_points,
                    trail,
                    frames,
                    guide,
                    schedule,
                    steps,
                    time,
                    axes,
                )
            state = length - 1 - done
            frame = schedule[row, state]
            if frame >= 0 and (state == 0 or schedule[row, state - 1] != frame):
                _collect(pulls, index, frame, reactions, ndim)


@portable
def _collect(pulls: Array, row: int, frame: int, reactions: Array, ndim: int) -> None:
    """Move the `reactions` of `field_at` to `pulls`."""
    zero = like(read(reactions, (0, 0, 0)), 0)
    for source in range(len(reactions)):
        for component in range(2 * ndim):
            total = zero
            for share in range(SHARES):
                total += read(reactions, (source, component, share))
                write(reactions, (source, component, share), zero)
            _pull(pulls, row, frame, component, source, total + total if component < ndim else total)
