"""Flows on a line in closed form, at a cost that does not grow with the number of intervals crossed.

`clock` holds, for each knot, the sum of the times it takes to cross the intervals before it. A path needs one
logarithm to reach a knot, a search of the clock to find its last interval, and one exponential to end there.
Piece c runs from knot c - 1 to knot c; the first and the last are the two sides of the box.
"""

from typing import Any

import numpy as np

from diffeo.kernels.columns import LANES, Four, get, get_four, new_lanes, padded, put, put_four
from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.interval_segments import arrival, departure, sensitivities, travel_time
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import like

_X, _FIRST, _V, _LEAVES, _START, _LAST, _REST, _SHARES, _FLUX, _COLUMNS = 0, 1, 5, 6, 7, 8, 12, 13, 17, 18
_FIRST_PIECE, _LAST_PIECE = 0, 1


@portable
def _ends(c: Any, knots: Array) -> tuple[Any, Any]:
    return np.uint32(max(c - 1, 0)), np.uint32(min(c, len(knots) - 1))


@portable
def _piece(c: Any, knots: Array, values: Array) -> Four:
    low, high = _ends(c, knots)
    return knots[low], knots[high], values[low], values[high]


@portable
def _count_below(ordered: Array, x: Any, guess: int) -> int:
    """How many entries are at most `x`."""
    low, high = _ends(guess, ordered)
    if (ordered[low] <= x) & (x < ordered[high]):
        return guess
    count, size = 0, len(ordered)
    while size > 1:
        half = size >> 1
        count += half if ordered[np.uint32(count + half - 1)] <= x else 0
        size -= half
    return count + (1 if ordered[np.uint32(count)] <= x else 0)


@portable
def _piece_at(x: Any, knots: Array, guess: int) -> int:
    c = _count_below(knots, x, guess)
    return c - 1 if x == knots[len(knots) - 1] else c


@portable
def _last_piece(c: int, v: Any, leaves: Any, clock: Array, guess: int) -> tuple[int, Any, Any]:
    """For a path that leaves piece `c`: where it ends, the knot by which it enters there, and the time left."""
    if v > 0:
        end = clock[_ends(c, clock)[1]] + (1.0 - leaves)
        last = _count_below(clock, end, guess)
        entry = _ends(last, clock)[0]
    else:
        gate = _ends(c, clock)[0]
        end = clock[gate] - (1.0 - leaves)
        last = min(_count_below(clock, end, guess), np.int64(gate))
        entry = _ends(last, clock)[1]
    return last, entry, like(v, abs(end - clock[entry]))


@portable
def _path(x: Any, knots: Array, values: Array, clock: Array) -> tuple[Any, ...]:
    """The first piece and the time until it is left; the last piece, with the position and time left there."""
    c = _piece_at(x, knots, 0)
    v, leaves = departure(x, _piece(c, knots, values))
    if leaves < 1:
        last, entry, rest = _last_piece(c, v, leaves, clock, c)
        return c, v, leaves, last, knots[entry], rest
    return c, v, leaves, c, x, like(x, 1)


@portable
def _adjoints(
    seed: Any, x: Any, first: Four, leaves: Any, start: Any, last: Four, rest: Any
) -> tuple[Four, Any, Any]:
    """The gradients for the ends of both pieces and for `x`, and the flux: the gradient for the time."""
    low, high, by_start, end_v = sensitivities(start, last, rest)
    first_low, first_high, by_x, exit_v = sensitivities(x, first, min(leaves, like(x, 1)))
    at_exit = seed * end_v / exit_v
    shares = at_exit * first_low, at_exit * first_high, seed * low, seed * high
    return shares, at_exit * by_x if leaves < 1 else seed * by_start, seed * end_v


@portable
def _add_path(
    sums: Array, knots: Array, c: Any, last: Any, v: Any, left: bool, shares: Four, flux: Any
) -> None:
    """Each knot has two sums: its gradient, and the change there in the flux through whole intervals."""
    low, high = _ends(last, knots)
    accumulate(sums, 2 * low, shares[2])
    accumulate(sums, 2 * high, shares[3])
    if left:
        first_low, first_high = _ends(c, knots)
        accumulate(sums, 2 * first_low, shares[0])
        accumulate(sums, 2 * first_high, shares[1])
        accumulate(sums, 2 * (first_high if v > 0 else first_low) + 1, flux)
        accumulate(sums, 2 * (low if v > 0 else high) + 1, -flux)


@Kernel
def crossing_times(row: int, item: int, values: Array, knots: Array, times: Array) -> None:
    low, high, low_v, high_v = _piece(item, knots, values[row])
    times[row, item] = travel_time(high - low if low_v > 0 else low - high, low_v, high_v) if item else 0.0


@Kernel
def glide(
    row: int, item: int, values: Array, points: Array, moved: Array, knots: Array, clock: Array
) -> None:
    x = points[min(row, len(points) - 1), item, 0]
    _, _, _, last, start, rest = _path(x, knots, values[row], clock[row])
    moved[row, item, 0] = arrival(start, _piece(last, knots, values[row]), rest)


@SumKernel
def glide_back(
    row: int,
    item: int,
    sums: Array,
    values: Array,
    points: Array,
    cotangent: Array,
    d_points: Array,
    knots: Array,
    clock: Array,
) -> None:
    x = points[min(row, len(points) - 1), item, 0]
    c, v, leaves, last, start, rest = _path(x, knots, values[row], clock[row])
    first_piece, last_piece = _piece(c, knots, values[row]), _piece(last, knots, values[row])
    shares, d_x, flux = _adjoints(cotangent[row, item, 0], x, first_piece, leaves, start, last_piece, rest)
    d_points[row, item, 0] = d_x
    _add_path(sums, knots, c, last, v, leaves < 1, shares, flux)


@SumKernel
def add_crossings(
    row: int,
    item: int,
    sums: Array,
    values: Array,
    knots: Array,
    clock: Array,
    direct: Array,
    flux: Array,
    noise: Array,
) -> None:
    """A knot's own sum, and the gradient from all the paths that cross the whole interval after it."""
    accumulate(sums, item, direct[row, item, 0])
    if item + 1 < len(knots) and abs(flux[row, item]) > noise[row]:
        piece, time = _piece(item + 1, knots, values[row]), clock[row, item + 1] - clock[row, item]
        if time <= 1:
            low, high, _, exit_v = sensitivities(
                piece[0] if piece[2] > 0 else piece[1], piece, like(piece[0], time)
            )
            accumulate(sums, item, flux[row, item] * low / abs(exit_v))
            accumulate(sums, item + 1, flux[row, item] * high / abs(exit_v))


@cpu_helper
def _path_lanes(
    lanes: Array, pieces: Array, points: Array, knots: Array, values: Array, clock: Array
) -> None:
    """`_path` for all lanes. Each search first tries its neighbour's answer, which suits sorted samples."""
    c = last = 0
    for k in range(len(points)):
        c = _piece_at(points[k, 0], knots, c)
        put(pieces, _FIRST_PIECE, k, c)
        put(lanes, _X, k, points[k, 0])
        put_four(lanes, _FIRST, k, _piece(c, knots, values), 3)
    for k in range(padded(len(points))):
        v, leaves = departure(get(lanes, _X, k), get_four(lanes, _FIRST, k))
        put(lanes, _V, k, v)
        put(lanes, _LEAVES, k, leaves)
    for k in range(len(points)):
        c, start, leaves = np.int64(get(pieces, _FIRST_PIECE, k)), get(lanes, _X, k), get(lanes, _LEAVES, k)
        if leaves < 1:
            last, entry, rest = _last_piece(c, get(lanes, _V, k), leaves, clock, last)
            start = knots[entry]
        else:
            last, rest = c, like(start, 1)
        put(pieces, _LAST_PIECE, k, last)
        put(lanes, _START, k, start)
        put(lanes, _REST, k, rest)
        put_four(lanes, _LAST, k, _piece(last, knots, values), 3)


@glide.cpu_loop
def _glide_lanes(
    row: int, start: int, stop: int, values: Array, points: Array, moved: Array, knots: Array, clock: Array
) -> None:
    lanes, pieces = new_lanes(values, _COLUMNS)
    for first in range(start, stop, LANES):
        given, found = (
            points[min(row, len(points) - 1), first : min(first + LANES, stop)],
            moved[row, first:].reshape(-1),
        )
        _path_lanes(lanes, pieces, given, knots, values[row], clock[row])
        for k in range(padded(len(given))):
            put(lanes, _X, k, arrival(get(lanes, _START, k), get_four(lanes, _LAST, k), get(lanes, _REST, k)))
        for k in range(len(given)):
            found[k] = get(lanes, _X, k)


@glide_back.cpu_loop
def _glide_lanes_back(
    row: int,
    start: int,
    stop: int,
    sums: Array,
    values: Array,
    points: Array,
    cotangent: Array,
    d_points: Array,
    knots: Array,
    clock: Array,
) -> None:
    lanes, pieces = new_lanes(values, _COLUMNS)
    for first in range(start, stop, LANES):
        given = points[min(row, len(points) - 1), first : min(first + LANES, stop)]
        seeds, found = cotangent[row, first:].reshape(-1), d_points[row, first:].reshape(-1)
        _path_lanes(lanes, pieces, given, knots, values[row], clock[row])
        for k in range(len(given)):
            put(lanes, _FLUX, k, seeds[k])
        for k in range(padded(len(given))):
            early = get(lanes, _X, k), get_four(lanes, _FIRST, k), get(lanes, _LEAVES, k)
            late = get(lanes, _START, k), get_four(lanes, _LAST, k), get(lanes, _REST, k)
            shares, d_x, flux = _adjoints(
                get(lanes, _FLUX, k), early[0], early[1], early[2], late[0], late[1], late[2]
            )
            put_four(lanes, _SHARES, k, shares, 3)
            put(lanes, _X, k, d_x)
            put(lanes, _FLUX, k, flux)
        for k in range(len(given)):
            found[k] = get(lanes, _X, k)
            c, last, v = get(pieces, _FIRST_PIECE, k), get(pieces, _LAST_PIECE, k), get(lanes, _V, k)
            _add_path(
                sums,
                knots,
                c,
                last,
                v,
                get(lanes, _LEAVES, k) < 1,
                get_four(lanes, _SHARES, k),
                get(lanes, _FLUX, k),
            )
