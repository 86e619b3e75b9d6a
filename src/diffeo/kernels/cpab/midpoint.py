"""Fixed midpoint steps straight from the vertex velocities, and their exact derivative.

The arguments are those of `tracing`, but `trail` keeps where each half step read the field.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.cpab.simplices import (
    COUNTS,
    PER_SIDE,
    SIDES,
    blend,
    combine,
    edges_of,
    gather,
    locate,
    multiply,
    scatter,
    setting,
    times,
    to_cells,
    to_world,
)
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point, write_point
from diffeo.kernels.lanes.values import in_lanes
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.vectors import Vector, add, like, scale, subtract


@portable
def _pace(example: Any, frame: Array, time: Any, steps: int, stage: int) -> Vector:
    """What turns a velocity into a shift in cells: even stages go half a step, and odd ones a whole one."""
    duration = time / like(time, 2 * steps) * like(time, 1 + (stage & 1))
    return scale(like(example, duration), setting(example, frame, PER_SIDE))


@in_lanes
@Kernel
def step(
    row: int,
    item: Any,
    values: Array,
    points: Array,
    moved: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    x = read_point(points, min(row, len(points) - 1), item, kinds)
    start = base = u = to_cells(x, frame)
    for stage in range(2 * steps[row]):
        if trail.shape[1] > 0:
            write_point(trail[row], stage, item, kinds, u)
        numbers, weights, _ = locate(u, setting(u[0], frame, COUNTS), kinds)
        velocity = blend(weights, gather(values[row], numbers, kinds), len(kinds))
        u = add(base, times(_pace(u[0], frame, time, steps[row], stage), velocity))
        base = u if stage & 1 else base
    write_point(moved, row, item, kinds, to_world(subtract(u, start), x, frame))


@in_lanes
@SumKernel
def step_back(
    row: int,
    item: Any,
    sums: Array,
    values: Array,
    cotangent: Array,
    d_points: Array,
    trail: Array,
    steps: Array,
    time: Any,
    frame: Array,
    kinds: tuple[int, ...],
) -> None:
    ndim, seed = len(kinds), read_point(cotangent, row, item, kinds)
    base = adjoint = times(seed, setting(seed[0], frame, SIDES))
    for stage in range(2 * steps[row] - 1, -1, -1):
        u = read_point(trail[row], stage, item, kinds)
        numbers, (a, b, c, d), slopes = locate(u, setting(u[0], frame, COUNTS), kinds)
        force = times(_pace(u[0], frame, time, steps[row], stage), adjoint)
        own = combine(multiply(edges_of(gather(values[row], numbers, kinds)), force, ndim), slopes, ndim)
        base = add(base, own)
        adjoint = own if stage & 1 else base
        if len(sums) > 0:
            scatter(
                sums, numbers, (scale(a, force), scale(b, force), scale(c, force), scale(d, force)), kinds
            )
    write_point(d_points, row, item, kinds, times(base, setting(seed[0], frame, PER_SIDE)))
