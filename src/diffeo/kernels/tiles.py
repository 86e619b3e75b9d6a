"""Boxes around runs of points, which let a sum of Gaussians skip the runs that are out of reach.

Boxes are `(rows, states, tiles + groups, 2 * ndim + 1)`: each tile of 16 points, then each group of 16 tiles,
has its low corner, its high corner and its squared reach. Without boxes, a sum takes every point.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes import any_below, read
from diffeo.kernels.launch import Kernel
from diffeo.kernels.teams import is_in_team
from diffeo.kernels.vectors import Vector, like

TILE = 16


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


@portable
def next_run(boxes: Array, row: int, state: int, x: Vector, start: int, points: int, ndim: int) -> Any:
    """The start and stop of the next run of points, from `start` on, that may be within reach of `x`."""
    if boxes.shape[2] == 0:
        return start, points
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
    return tile * TILE, min(tile * TILE + (TILE * TILE if is_in_team() else TILE), points)
