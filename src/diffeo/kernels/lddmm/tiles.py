"""Boxes around runs of points, which let a sum of Gaussians skip the runs that are out of reach.

Boxes are `(rows, states, tiles + groups, 2 * ndim + 1)`: each tile of 16 points, then each group of 16 tiles,
has its low corner, its high corner and its squared reach. Without boxes, a sum takes every point.
Within a tile, the CPU also skips the points that are out of reach of the box around its lanes.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import LANES, Span, any_below, call_llvm, on_cpu, packed, read, shuffled
from diffeo.kernels.launch import Kernel
from diffeo.kernels.teams import is_in_team
from diffeo.kernels.vectors import Vector, like

TILE = LANES
_ALL = -1  # In place of the bits that pick points from a tile.


def box_count(points: int) -> int:
    return -(-points // TILE) + -(-points // TILE**2)


@Kernel
def enclose(row: int, item: int, boxes: Array, states: Array, first: int, reach: Array) -> None:
    """Fill in the boxes, state after state from `first` on. `reach` is each row's squared cut-off."""
    state, box = first + item // boxes.shape[2], item % boxes.shape[2]
    points, ndim = states.shape[3], boxes.shape[3] // 2
    tiles = (points + TILE - 1) // TILE
    size = TILE if box < tiles else TILE * TILE
    start = size * (box if box < tiles else box - tiles)
    for axis in range(ndim):
        low = high = read(states, (row, state, axis, start))
        for point in range(start + 1, min(start + size, points)):
            x = read(states, (row, state, axis, point))
            low, high = min(low, x), max(high, x)
        boxes[row, state, box, axis], boxes[row, state, box, ndim + axis] = low, high
    boxes[row, state, box, 2 * ndim] = reach[row]


@on_cpu(lambda *_: Span(), lambda context, builder, _, args: cgutils.pack_array(builder, args))
def _run(start: int, length: int) -> Any:
    return start


def _emit_extremes(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    found = []
    for sign in "<>":
        best = args[0]
        for distance in (8, 4, 2, 1):
            other = shuffled(builder, best, [lane ^ distance for lane in range(LANES)])
            best = builder.select(builder.fcmp_ordered(sign, best, other), best, other)
        found.append(best)
    return cgutils.pack_array(builder, found)


@on_cpu(lambda x: types.UniTuple(x, 2), _emit_extremes)
def _extremes(x: Any) -> tuple[Any, Any]:
    """The least and the greatest of the lanes, in every lane."""
    return x, x


def _emit_pick(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    distance, reach, length = args
    is_near = builder.fcmp_ordered("<", distance, packed(builder, [reach], [0] * LANES))
    bits, one = builder.zext(builder.bitcast(is_near, ir.IntType(LANES)), length.type), length.type(1)
    bits = builder.and_(bits, builder.sub(builder.shl(one, length), one))
    return cgutils.pack_array(builder, [bits, builder.ctpop(bits)])


@on_cpu(lambda *_: types.UniTuple(types.intp, 2), _emit_pick)
def _pick(distance: Any, reach: Any, length: int) -> tuple[int, int]:
    """A bit for each of the first `length` lanes that is within `reach`, and how many those are."""
    return _ALL, length


def _emit_next_point(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    picked, start, turn = args
    lowest = builder.add(start, call_llvm(builder, "llvm.cttz.i64", picked.type, picked, cgutils.false_bit))
    takes_all = builder.icmp_signed("<", picked, picked.type(0))
    rest = builder.and_(picked, builder.sub(picked, picked.type(1)))
    return cgutils.pack_array(
        builder, [builder.select(takes_all, *pair) for pair in ((turn, lowest), (picked, rest))]
    )


@on_cpu(lambda *_: types.UniTuple(types.intp, 2), _emit_next_point)
def next_point(picked: int, start: int, turn: int) -> tuple[int, int]:
    """The point for this turn of a run from `next_run`, and the bits that remain."""
    return turn, picked


@portable
def next_run(boxes: Array, states: Array, row: int, state: int, x: Vector, start: int, ndim: int) -> Any:
    """The next run of points, from `start` on, that may be within reach of `x`.

    Returns its start, its stop, the bits for `next_point`, and the turns that those give.
    """
    points = states.shape[3]
    if boxes.shape[2] == 0:
        return start, points, _ALL, points - start
    tiles, tile = (points + TILE - 1) // TILE, start // TILE
    whole_group = tile % TILE == 0
    while tile < tiles:
        box = tiles + tile // TILE if whole_group else tile
        distance = like(x[0], 0)
        for axis in range(ndim):
            low, high = read(boxes, (row, state, box, axis)), read(boxes, (row, state, box, ndim + axis))
            gap = x[axis] - min(max(x[axis], low), high)
            distance += gap * gap
        if not any_below(distance, read(boxes, (row, state, box, 2 * ndim))):
            tile += TILE if whole_group else 1
            whole_group = tile % TILE == 0
        elif whole_group and not is_in_team():
            whole_group = False
        else:
            break
    if tile >= tiles:
        return points, points, _ALL, 0
    start = tile * TILE
    stop, distance = min(start + (TILE * TILE if is_in_team() else TILE), points), like(x[0], 0)
    for axis in range(ndim):
        along, (low, high) = read(states, (row, state, axis, _run(start, stop - start))), _extremes(x[axis])
        gap = along - min(max(along, low), high)
        distance += gap * gap
    picked, turns = _pick(distance, read(boxes, (row, state, tile, 2 * ndim)), stop - start)
    return start, stop, picked, turns
