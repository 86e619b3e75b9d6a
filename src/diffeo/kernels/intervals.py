"""Flows on a line in closed form, at a cost that hardly grows with the number of intervals crossed.

Piece c runs from knot c - 1 to knot c; the first and the last are the two sides of the box. A table says in
which piece each knot's path ends, and how long it spends there. A point that comes to a knot late ends that
much earlier on the same path. So it needs one logarithm to reach the knot, and one exponential to end.

`tables` is `(2, rows, 4 * pieces)`. The first holds the pieces. The second, `exits`, holds for each knot the
last piece, the time spent there, and the times to cross the two pieces before that one.
`per_width` is zero if the knots are uneven.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.interval_segments import arrival, departure, sensitivities, travel_time
from diffeo.kernels.lane_access import floor
from diffeo.kernels.lane_choices import anywhere, clip, where
from diffeo.kernels.lane_tables import FOUR, Four, add_to_row, read_row
from diffeo.kernels.lanes import LANES, in_lanes, read, span, write
from diffeo.kernels.launch import BLOCK, Kernel, SumKernel
from diffeo.kernels.vectors import like

_FIRST, _DISTANCE, _V, _EXIT_V, _LEAVES, _LAST, _REST, _COPY, _COLUMNS = range(9)
_COPIES = 4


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
    row, item = max(row, 0), max(item, 0)  # Spares every index a test of its sign.
    for end in range(2):
        tables[0, row, 4 * item + end] = ends[end, item]
        tables[0, row, 4 * item + 2 + end] = values[row, end, item]
    knots, onward = ends.shape[1] - 1, values[row, 1, item] > 0
    goal, last, size = clock[row, item] + (1.0 if onward else -1.0), 0, knots + 1
    while size > 1:  # Count the knots whose clock is at most the goal.
        half = size >> 1
        last += half if clock[row, np.uint32(last + half - 1)] <= goal else 0
        size -= half
    way, exits = 1 if onward else -1, tables[1, row]
    exits[4 * item], exits[4 * item + 1] = last, abs(goal - clock[row, last - 1 if onward else last])
    for back in range(1, 3):
        exits[4 * item + 1 + back] = times[row, min(max(last - back * way, 0), knots)]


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
def _step_back(ahead: Any, rest: Any, crossing: Any) -> tuple[Any, Any]:
    """If the time left is negative, go one piece less far `ahead`, but at least one."""
    one = like(rest, 1)
    early = max(rest, one - ahead) < like(rest, 0)
    return where(early, ahead - one, ahead), where(early, rest + crossing, rest)


@portable
def _ending(c: Any, v: Any, leaves: Any, pieces: Array, exits: Array) -> tuple[Any, Any]:
    """For a path that `leaves` piece `c` at that time, the last piece and the time it spends there."""
    zero, one = like(c, 0), like(c, 1)
    left, way = leaves < one, where(v > zero, one, -one)
    last, rest, before, before_that = read_row(exits, max(c + min(way, zero), zero), FOUR)
    ahead, rest = _step_back(where(left, way * (last - c), zero), where(left, rest - leaves, one), before)
    ahead, rest = _step_back(ahead, rest, before_that)
    while anywhere(max(rest, one - ahead) < zero):
        low, high, low_v, high_v = read_row(pieces, c + way * max(ahead - one, zero), FOUR)
        ahead, rest = _step_back(ahead, rest, travel_time(way * (high - low), low_v, high_v))
    return clip(c + way * ahead, zero, like(c, len(pieces) // 4 - 1)), rest


@portable
def _path(x: Any, pieces: Array, exits: Array, per_width: Any) -> Four:
    """The first piece and the time until it is left; the last piece and the time spent there."""
    c = _piece_at(x, pieces, per_width)
    distance, v, exit_v = departure(x, read_row(pieces, c, FOUR))
    leaves = travel_time(distance, v, exit_v)
    last, rest = _ending(c, v, leaves, pieces, exits)
    return c, leaves, last, rest


@portable
def _last_leg(x: Any, path: Four, pieces: Array) -> tuple[Any, Four, Any]:
    """Where the path starts in its last piece, that piece, and the time spent there."""
    c, _, last, rest = path
    piece = read_row(pieces, last, FOUR)
    return where(last > c, piece[0], where(last < c, piece[1], x)), piece, rest


@portable
def _pull_back(x: Any, seed: Any, path: Four, pieces: Array, sums: Array, copy: Any) -> Any:
    """The gradient for `x`. Each piece has four sums: its ends' gradients, and two changes of flux.

    A path's flux is the gradient for the time, and acts on the pieces that the path crosses whole. The third
    sum is the flux that starts after the piece, the fourth that which ends before. Sums start at row `copy`.
    """
    (c, leaves, last, _), zero, one = path, like(x, 0), like(x, 1)
    start, piece, rest = _last_leg(x, path, pieces)
    low, high, by_start, end_v = sensitivities(start, piece, rest)
    flux, stays, d_x = seed * end_v, last == c, seed * by_start
    up, down = where(last > c + one, flux, zero), where(last < c - one, flux, zero)
    add_to_row(sums, copy + last, FOUR, (seed * low, seed * high, down, up))
    if anywhere(leaves < one):
        low, high, by_x, exit_v = sensitivities(x, read_row(pieces, c, FOUR), leaves)
        at_exit = flux / exit_v
        add_to_row(
            sums,
            copy + c,
            FOUR,
            (where(stays, zero, at_exit * low), where(stays, zero, at_exit * high), up, down),
        )
        d_x = where(stays, d_x, at_exit * by_x)
    return d_x


@Kernel
def glide(row: int, item: Any, points: Array, moved: Array, tables: Array, per_width: Any) -> None:
    x, pieces = points[min(row, len(points) - 1), item], tables[0, row]
    start, piece, rest = _last_leg(x, _path(x, pieces, tables[1, row], per_width), pieces)
    moved[row, item] = arrival(start, piece, rest)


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
    x, pieces = points[min(row, len(points) - 1), item], tables[0, row]
    path = _path(x, pieces, tables[1, row], per_width)
    d_points[row, item] = _pull_back(x, cotangent[row, item], path, pieces, sums, like(x, 0))


@portable
def _get(work: Array, column: int, k: int) -> Any:
    return read(work, (column, span(k, LANES)))


@portable
def _put(work: Array, column: int, k: int, value: Any) -> None:
    write(work, (column, span(k, LANES)), value)


@cpu_helper
def _find_paths(xs: Array, pieces: Array, exits: Array, per_width: Any, work: Array) -> None:
    """`_path` for a block. It is one long chain of divisions; in short passes, the spans overlap in time."""
    for k in range(0, len(xs), LANES):
        _put(work, _FIRST, k, _piece_at(read(xs, (span(k, len(xs) - k),)), pieces, per_width))
    for k in range(0, len(xs), LANES):
        distance, v, exit_v = departure(
            read(xs, (span(k, len(xs) - k),)), read_row(pieces, _get(work, _FIRST, k), FOUR)
        )
        _put(work, _DISTANCE, k, distance)
        _put(work, _V, k, v)
        _put(work, _EXIT_V, k, exit_v)
    for k in range(0, len(xs), LANES):
        _put(
            work, _LEAVES, k, travel_time(_get(work, _DISTANCE, k), _get(work, _V, k), _get(work, _EXIT_V, k))
        )
    for k in range(0, len(xs), LANES):
        last, rest = _ending(_get(work, _FIRST, k), _get(work, _V, k), _get(work, _LEAVES, k), pieces, exits)
        _put(work, _LAST, k, last)
        _put(work, _REST, k, rest)


@portable
def _found_path(work: Array, k: int) -> Four:
    return _get(work, _FIRST, k), _get(work, _LEAVES, k), _get(work, _LAST, k), _get(work, _REST, k)


@glide.cpu_loop
def _glide_in_passes(
    row: int, start: int, stop: int, points: Array, moved: Array, tables: Array, per_width: Any
) -> None:
    work, xs, pieces = (
        np.empty((_COLUMNS, BLOCK), points.dtype),
        points[min(row, len(points) - 1)],
        tables[0, row],
    )
    for first in range(start, stop, BLOCK):
        end = min(first + BLOCK, stop)
        _find_paths(xs[first:end], pieces, tables[1, row], per_width, work)
        for k in range(first, end, LANES):
            item = span(k, end - k)
            x, piece, rest = _last_leg(read(xs, (item,)), _found_path(work, k - first), pieces)
            write(moved, (row, item), arrival(x, piece, rest))


@glide_back.cpu_loop
def _glide_back_in_passes(
    row: int,
    start: int,
    stop: int,
    sums: Array,
    points: Array,
    cotangent: Array,
    d_points: Array,
    tables: Array,
    per_width: Any,
) -> None:
    work, xs, pieces = (
        np.empty((_COLUMNS, BLOCK), points.dtype),
        points[min(row, len(points) - 1)],
        tables[0, row],
    )
    # Neighbours add to the same sums, and would wait for each other. So lanes take turns at copies of those.
    copies = _COPIES if len(sums) < stop - start else 1
    spread = np.zeros(copies * len(sums))
    for lane in range(LANES):
        work[_COPY, lane] = lane % copies * (len(sums) // 4)
    for first in range(start, stop, BLOCK):
        end = min(first + BLOCK, stop)
        _find_paths(xs[first:end], pieces, tables[1, row], per_width, work)
        for k in range(first, end, LANES):
            item = span(k, end - k)
            x, seed = read(xs, (item,)), read(cotangent, (row, item))
            d_x = _pull_back(x, seed, _found_path(work, k - first), pieces, spread, _get(work, _COPY, 0))
            write(d_points, (row, item), d_x)
    for copy in range(copies):
        for k in range(len(sums)):
            sums[k] += spread[np.uint32(copy * len(sums) + k)]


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
