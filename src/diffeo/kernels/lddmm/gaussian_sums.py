"""Sums over pairs of points with the kernel K = exp(-r²). Lengths are in kernel widths."""

from typing import Any

from numba import types
from numba.core import cgutils

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes.choices import where
from diffeo.kernels.lanes.values import LANES, call_llvm, in_lanes, llvm_suffix, on_cpu, shuffled, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.lddmm.states import load_items, store_items
from diffeo.kernels.lddmm.tiles import next_point, next_run
from diffeo.kernels.teams import in_teams, own_share, team_total
from diffeo.kernels.vectors import Vector, add_scaled, dot, like, scale, subtract

SHARES = LANES // 2  # Partial sums for each reaction: the lanes are folded once, which halves the stores.


def _emit_add_products(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    index = [*cgutils.unpack_tuple(builder, args[1]), context.get_constant(types.intp, 0)]
    place = cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, args[0]), index
    )
    halves = [[shuffled(builder, lanes, range(k, k + SHARES)) for lanes in args[2:]] for k in (0, SHARES)]
    half = halves[0][0].type
    place = builder.bitcast(place, half.as_pointer())
    total = builder.load(place, align=4)
    for factors in halves:
        total = call_llvm(builder, f"llvm.fmuladd.{llvm_suffix(half)}", half, *factors, total)
    builder.store(total, place, align=4)
    return context.get_dummy_value()


@on_cpu(lambda *_: types.none, _emit_add_products)
def add_products(sums: Array, index: tuple[int, int], a: Any, b: Any) -> None:
    """Add every lane of a × b to one of the `SHARES` entries of `sums[index]`."""
    sums[index][0] += a * b


@portable
def field_at(
    x: Vector,
    covector: Vector,
    sources: Array,
    vectors: Array,
    boxes: Array,
    at: Any,
    ndim: int,
    reactions: Any,
) -> tuple[Vector, Vector]:
    """v(x) = Σ K(x, source) vector, and the gradient of covector · v. An unused result costs nothing.

    `at` is the row, the state of the sources, and the state and first component of the vectors.
    Unless it is None, `reactions[source]` gains half the gradient for the source, then that for its vector.
    """
    row, state, vector_state, first = at
    zero = like(x[0], 0)
    velocity = moment = (zero, zero, zero)
    stop, count = 0, sources.shape[3]
    while stop < count:
        start, stop, picked, turns = next_run(boxes, sources, row, state, x, stop, ndim)
        for turn in own_share(start, start + turns):
            j, picked = next_point(picked, start, turn)
            offset = subtract(x, load_items(sources, row, state, 0, j, ndim))
            vector = load_items(vectors, row, vector_state, first, j, ndim)
            kernel = exp_minus(dot(offset, offset, ndim))
            along = kernel * dot(covector, vector, ndim)
            velocity, moment = add_scaled(velocity, kernel, vector), add_scaled(moment, along, offset)
            if reactions is not None:
                for axis in range(ndim):
                    add_products(reactions, (j, axis), along, offset[axis])
                    add_products(reactions, (j, ndim + axis), kernel, covector[axis])
    return team_total(velocity), scale(like(zero, -2), team_total(moment))


@portable
def directly(
    x: Vector, covector: Vector, states: Array, boxes: Array, row: int, state: int, axes: Any
) -> tuple[Vector, Vector]:
    """`field_at` for one state of control points and momenta."""
    return field_at(x, covector, states, states, boxes, (row, state, state, len(axes)), len(axes), None)


@in_teams
@in_lanes
@Kernel
def sum_field(
    row: int, item: Any, sums: Array, targets: Array, sources: Array, boxes: Array, axes: tuple[Any, ...]
) -> None:
    """Write the two results of `field_at` for each target's position and covector, then its squared pace.

    Where the covector is the target's own momentum, the pace says how fast a geodesic changes there. It adds
    up speed, strain, and the size of the momentum, which shows in neither if momenta cancel.
    """
    ndim = len(axes)
    x, covector = load_items(targets, row, 0, 0, item, ndim), load_items(targets, row, 0, ndim, item, ndim)
    velocity, gradient = directly(x, covector, sources, boxes, row, 0, axes)
    store_items(sums, row, 0, 0, item, velocity, ndim)
    store_items(sums, row, 0, ndim, item, gradient, ndim)
    size = dot(covector, covector, ndim)
    strain = where(size > like(size, 0), dot(gradient, gradient, ndim) / size, size)
    pace = like(size, 0.5) * dot(velocity, velocity, ndim) + like(size, 1.5) * strain + like(size, 0.2) * size
    write(sums, (row, 0, 2 * ndim, item), pace)
