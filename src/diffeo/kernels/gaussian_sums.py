"""Sums over pairs of points with the kernel K = exp(-r²). Lengths are in kernel widths."""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes import in_lanes
from diffeo.kernels.launch import Kernel
from diffeo.kernels.states import load_items, store_items
from diffeo.kernels.teams import in_teams, own_share, team_total
from diffeo.kernels.tiles import next_run
from diffeo.kernels.vectors import Vector, add_scaled, dot, like, scale, subtract


@portable
def field_at(
    x: Vector, covector: Vector, sources: Array, vectors: Array, boxes: Array, where: Any, ndim: int
) -> tuple[Vector, Vector]:
    """v(x) = Σ K(x, source) vector, and the gradient of covector · v. An unused result costs nothing.

    `where` is the row, the state of the sources, and the state and first component of the vectors.
    """
    row, state, vector_state, first = where
    zero = like(x[0], 0)
    velocity = moment = (zero, zero, zero)
    stop, count = 0, sources.shape[3]
    while stop < count:
        start, stop = next_run(boxes, row, state, x, stop, count, ndim)
        for j in own_share(start, stop):
            offset = subtract(x, load_items(sources, row, state, 0, j, ndim))
            vector = load_items(vectors, row, vector_state, first, j, ndim)
            kernel = exp_minus(dot(offset, offset, ndim))
            velocity = add_scaled(velocity, kernel, vector)
            moment = add_scaled(moment, kernel * dot(covector, vector, ndim), offset)
    return team_total(velocity), scale(like(zero, -2), team_total(moment))


@portable
def directly(
    x: Vector, covector: Vector, states: Array, boxes: Array, row: int, state: int, axes: Any
) -> tuple[Vector, Vector]:
    """`field_at` for one state of control points and momenta."""
    return field_at(x, covector, states, states, boxes, (row, state, state, len(axes)), len(axes))


@in_teams
@in_lanes
@Kernel
def sum_field(
    row: int, item: Any, targets: Array, sources: Array, boxes: Array, axes: tuple[Any, ...]
) -> None:
    """Replace each target's position and covector by the two results of `field_at`."""
    ndim = len(axes)
    x, covector = load_items(targets, row, 0, 0, item, ndim), load_items(targets, row, 0, ndim, item, ndim)
    velocity, gradient = directly(x, covector, sources, boxes, row, 0, axes)
    store_items(targets, row, 0, 0, item, velocity, ndim)
    store_items(targets, row, 0, ndim, item, gradient, ndim)
