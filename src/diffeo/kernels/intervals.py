"""Flows on a line in closed form, at a cost that hardly grows with the number of intervals crossed.

Piece c runs from knot c - 1 to knot c; the first and the last are the two sides of the box. A table says in
which piece each knot's path ends, and how long it spends there. A point that comes to a knot late ends that
much earlier on the same path. So it needs one logarithm to reach the knot, and one exponential to end.

`tables` is `(2, rows, 4 * pieces)`. The first holds the pieces. The second, `exits`, holds pairs: each knot's
last piece and time, and then each piece's crossing time. `per_width` is zero if the knots are uneven.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.interval_segments import arrival, departure, sensitivities, travel_time
from diffeo.kernels.lane_access import floor
from diffeo.kernels.lane_choices import anywhere, clip, where
from diffeo.kernels.lane_tables import FOUR, Four, add_to_row, read_row
from diffeo.kernels.lanes import in_lanes, read, write
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.vectors import like

_TWO = (0, 0)


@portable
def _read_pieces(row: int, item: Any, values: Array, ends: Array) -> Four:
    low, high = read(ends, (0, item)), read(ends, (1, item))
    return low, high, read(values, (row, 0, item)), read(values, (row, 1, item))


@in_lanes
@Kernel
def crossing_times(row: int, item: Any, values: Array, ends: Array, times: Array) -> None:
    """`ends` is `(2, pieces)`, and `values` `(rows, 2, pieces)`."""
    low, high, low_v, high_v = _read_pieces(row, item, values, ends)
    write(times, (row, item), travel_time(where(low_v > like(low, 0), high - low, low - high), low_v, high_v))


@Kernel
def tabulate(
    row: int, item: int, values: Array, ends: Array, times: Array, clock: Array, tables: Array
) -> None:
    """`clock` is the running sum of `times`, in float64. Its entry k belongs to knot k."""
    for end in range(2):
        tables[0, row, 4 * item + end], tables[0, row, 4 * item + 2 + end] = (
            ends[end, item],
            values[row, end, item],
        )
    knots, onward = ends.shape[1] - 1, values[row, 1, item] > 0
    goal, last, size = clock[row, item] + (1.0 if onward else -1.0), 0, knots + 1
    while size > 1:  # Count the knots whose clock is at most the goal.
        half = size >> 1
        last += half if clock[row, last + half - 1] <= goal else 0
        size -= half
    tables[1, row, 2 * item], tables[1, row, 2 * item + 1] = (
        last,
        abs(goal - clock[row, last - 1 if onward else last]),
    )
    tables[1, row, 2 * (knots + 1 + item)] = times[row, item]


@portable
def _piece_at(x: Any, pieces: Array, per_width: Any) -> Any:
    zero, one, count = like(x, 0), like(x, 1), len(pieces) // 4 - 2
    low, high = like(x, pieces[0]), like(x, pieces[4 * count + 4])
    if per_width > 0:
        c = floor(clip((x - low) * per_width, zero, like(x, count - 1))) + one
    else:
        c, size = one, count
        while size > 1:
            further = c + like(x, size >> 1)
            c = where(read_row(pieces, further, FOUR)[0] <= x, further, c)
            size -= size >> 1
    return where(x < low, zero, where(x > high, like(x, count + 1), c))


@portable
def _path(x: Any, pieces: Array, exits: Array, per_width: Any) -> tuple[Any, ...]:
    """The first piece's number, data and duration; and the same for the last, with the position there."""
    zero, one, count = like(x, 0), like(x, 1), like(x, len(pieces) // 4)
    c = _piece_at(x, pieces, per_width)
    piece = read_row(pieces, c, FOUR)
    v, leaves = departure(x, piece)
    onward, left = v > zero, leaves < one
    way = where(onward, one, -one)
    last, rest, _, _ = read_row(exits, max(c + min(way, zero), zero), _TWO)
    last, rest = where(left, last, c), where(left, rest - leaves, one)
    while anywhere((rest < zero) & (way * (last - c) > one)):
        early = (rest < zero) & (way * (last - c) > one)
        last = where(early, last - way, last)
        rest = where(early, rest + read_row(exits, count + last, _TWO)[0], rest)
    final = read_row(pieces, last, FOUR)
    return c, piece, min(leaves, one), last, final, rest, where(left, where(onward, final[0], final[1]), x)


@in_lanes
@Kernel
def glide(row: int, item: Any, points: Array, moved: Array, tables: Array, per_width: Any) -> None:
    x = read(points, (min(row, len(points) - 1), item))
    _, _, _, _, final, rest, start = _path(x, tables[0, row], tables[1, row], per_width)
    write(moved, (row, item), arrival(start, final, rest))


@in_lanes
@SumKernel
def glide_back(
    row: int,
    item: Any,
    sums: Array,
    points: Array,
    cotangent: Array,
    d_points: Array,
    tables: Array,
    per_width: Any,
) -> None:
    """Each piece has four sums: the gradients for its ends, and the flux that starts after it or ends before.

    A path's flux is the gradient for the time. It acts on the pieces that the path crosses whole.
    """
    x, seed = read(points, (min(row, len(points) - 1), item)), read(cotangent, (row, item))
    c, piece, leaves, last, final, rest, start = _path(x, tables[0, row], tables[1, row], per_width)
    low, high, by_start, end_v = sensitivities(start, final, rest)
    first_low, first_high, by_x, exit_v = sensitivities(x, piece, leaves)
    zero, flux, stays = like(x, 0), seed * end_v, last == c
    at_exit = where(stays, zero, flux / exit_v)
    write(d_points, (row, item), where(stays, seed * by_start, at_exit * by_x))
    up, down = where(last > c + like(x, 1), flux, zero), where(last < c - like(x, 1), flux, zero)
    add_to_row(sums, last, FOUR, (seed * low, seed * high, down, up))
    if anywhere(leaves < like(x, 1)):
        add_to_row(sums, c, FOUR, (at_exit * first_low, at_exit * first_high, up, down))


@in_lanes
@Kernel
def crossing_gradients(row: int, item: Any, values: Array, ends: Array, times: Array, found: Array) -> None:
    """`(rows, 2, pieces)`: the gradient for each end of a piece, for a unit of flux across all of it."""
    piece, time = _read_pieces(row, item, values, ends), read(times, (row, item))
    zero = like(time, 0)
    low, high, _, exit_v = sensitivities(where(piece[2] > zero, piece[0], piece[1]), piece, time)
    crossed = time <= like(time, 1)
    write(found, (row, 0, item), where(crossed, low / exit_v, zero))
    write(found, (row, 1, item), where(crossed, high / exit_v, zero))


@Kernel
def sum_pieces(
    row: int, item: int, sums: Array, flux: Array, noise: Array, crossings: Array, found: Array
) -> None:
    """The gradient for a knot, from the pieces on its two sides. `flux` is a running sum."""
    total = 0.0
    for end in range(2):
        c = item + 1 - end
        total += sums[row, c, end] + (sums[row, c, 1 - end] if c == 0 or c == found.shape[1] else 0.0)
        through = flux[row, c] - sums[row, c, 2]
        total += through * crossings[row, end, c] if abs(through) > noise[row] else 0.0
    found[row, item] = total
