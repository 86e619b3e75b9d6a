"""What a flow on a line does once for each field: tabulate it, and gather its gradient.

Piece c runs from knot c - 1 to knot c; the first and the last are the two sides of the box. `tables` is
`(2, rows, 4 * pieces)`. The first holds the pieces. The second, `exits`, holds for each knot the piece in
which its path ends, the time spent there, and the times to cross the two pieces before that one.

Both kernels are running sums, so each takes a whole row as its one item.
"""

import math
from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.cpab.interval_segments import sensitivities, travel_time
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.choices import where
from diffeo.kernels.lanes.tables import Four
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import like

_FLUX_ROUNDING = 1e-14


@portable
def _crossing_time(piece: Four) -> Any:
    low, high, low_v, high_v = piece
    return travel_time(math.copysign(high - low, low_v), low_v, high_v)


@portable
def _piece(values: Array, knots: Array, time: Any, low: int, high: int) -> Four:
    return knots[low], knots[high], time * values[low], time * values[high]


@portable
def _clock_at(clock: Array, knot: Any) -> float:
    return clock[np.uintp(min(max(knot, 0), len(clock) - 1))]


@Kernel
def tabulate(
    row: int, item: int, tables: Array, clocks: Array, values: Array, knots: Array, time: Any
) -> None:
    """The field is scaled to act for one unit of time. `clocks` is float64 scratch, the size of `values`."""
    pieces, exits, clock, count = tables[0, row], tables[1, row], clocks[row], len(knots)
    for c in range(count + 1):
        piece = _piece(values[row], knots, time, max(c - 1, 0), min(c, count - 1))
        for column in range(4):
            pieces[4 * c + column] = piece[column]
    for c in range(count - 1):
        clock[c + 1] = _crossing_time(_piece(values[row], knots, time, c, c + 1))
    clock[0] = elapsed = 0.0
    for knot in range(count):
        clock[knot] = elapsed = elapsed + clock[knot]
    for knot in range(count + 1):
        own = min(knot, count - 1)
        onward = np.int64(pieces[4 * knot + 3] > 0)
        way = 2 * onward - 1
        goal, last, size = clock[np.uintp(own)] + way, 0, count + 1
        while size > 1:  # Count the knots whose clock is at most the goal.
            half = size >> 1
            last += half * (clock[np.uintp(last + half - 1)] <= goal)
            size -= half
        entry = _clock_at(clock, last - onward)
        before, earlier = _clock_at(clock, last - onward - way), _clock_at(clock, last - onward - 2 * way)
        exits[4 * knot], exits[4 * knot + 1] = last, abs(goal - entry)
        exits[4 * knot + 2], exits[4 * knot + 3] = abs(entry - before), abs(before - earlier)


@Kernel
def sum_pieces(row: int, item: int, found: Array, sums: Array, tables: Array, time: Any) -> None:
    """The gradient for the knots' velocities, from each piece's four sums, which `glide_back` describes."""
    pieces, own, count = tables[0, row], sums[row], found.shape[1]
    noise = flux = carried = 0.0
    for c in range(count + 1):
        noise += _FLUX_ROUNDING * abs(own[4 * c + 2] - own[4 * c + 3])
    for c in range(count + 1):
        at_low, at_high = own[4 * c], own[4 * c + 1]
        through = flux - own[4 * c + 3]
        flux += own[4 * c + 2] - own[4 * c + 3]
        # Where paths have all ended, their flux leaves rounding, which a slow interval would amplify.
        if abs(through) > noise:
            piece = pieces[4 * c], pieces[4 * c + 1], pieces[4 * c + 2], pieces[4 * c + 3]
            crossing = _crossing_time(piece)
            if crossing <= like(crossing, 1):
                low, high, _, exit_v = sensitivities(where(piece[2] > 0, piece[0], piece[1]), piece, crossing)
                at_low, at_high = at_low + through * (low / exit_v), at_high + through * (high / exit_v)
        if c > 0:
            found[row, c - 1] = time * (carried + at_low + (at_high if c == count else 0.0))
        carried = at_high + (at_low if c == 0 else 0.0)
