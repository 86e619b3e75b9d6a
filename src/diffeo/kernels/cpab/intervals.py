"""Flows on a line in closed form, at a cost that hardly grows with the number of intervals crossed.

`interval_tables` says in which piece each knot's path ends, and how long it spends there. A point that comes
to a knot late ends that much earlier on the same path. So it needs one logarithm to reach the knot, and one
exponential to end.

`per_width` is zero if the knots are uneven. `paths` is `(rows, 3, n)`, or empty. It keeps for the gradient
when each point leaves its first piece, how many pieces further it ends, and the time that it spends there.
Spare lanes read zeros from it, which mean a point that stays.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.cpab.interval_segments import arrival, course, departure, sensitivities, travel_time
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import floor, read_point, write_point
from diffeo.kernels.lanes.choices import anywhere, clip, where
from diffeo.kernels.lanes.tables import FOUR, Four, add_to_row, read_row
from diffeo.kernels.lanes.values import LANES, read, span, write
from diffeo.kernels.launch import BLOCK, Kernel, SumKernel
from diffeo.kernels.vectors import like

_FIRST, _LEAVES, _LAST, _REST, _START, _SCRATCH = range(6)
_COLUMNS = _SCRATCH + 4
_COPIES = 4
_LINE = (0,)  # One axis.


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
def _entry(x: Any, c: Any, last: Any, piece: Four) -> Any:
    """Where a path from `x` in piece `c` starts in its `last` piece."""
    return where(last > c, piece[0], where(last < c, piece[1], x))


@portable
def _record(paths: Array, row: int, item: Any, leaves: Any, onward: Any, rest: Any) -> None:
    if paths.shape[1] > 0:
        write(paths, (row, 0, item), leaves)
        write(paths, (row, 1, item), onward)
        write(paths, (row, 2, item), rest)


@Kernel
def glide(
    row: int, item: Any, points: Array, moved: Array, paths: Array, tables: Array, per_width: Any
) -> None:
    x, pieces = points[min(row, len(points) - 1), item, 0], tables[0, row]
    c = _piece_at(x, pieces, per_width)
    distance, v, exit_v = departure(x, read_row(pieces, c, FOUR))
    leaves = travel_time(distance, v, exit_v)
    last, rest = _ending(c, v, leaves, pieces, tables[1, row])
    _record(paths, row, item, leaves, last - c, rest)
    piece = read_row(pieces, last, FOUR)
    start = _entry(x, c, last, piece)
    moved[row, item, 0] = arrival(start, course(start, piece, rest))


@portable
def _get(work: Array, column: int, k: int) -> Any:
    return read(work, (column, span(k, LANES)))


@portable
def _put(work: Array, column: int, k: int, values: Any) -> None:
    """Fill the columns from `column` on."""
    for offset in range(len(values)):
        write(work, (column + offset, span(k, LANES)), values[offset])


@portable
def _scratch(work: Array, k: int) -> Four:
    return (
        _get(work, _SCRATCH, k),
        _get(work, _SCRATCH + 1, k),
        _get(work, _SCRATCH + 2, k),
        _get(work, _SCRATCH + 3, k),
    )


@glide.cpu_loop
def _glide_in_passes(
    row: int, start: int, stop: int, points: Array, moved: Array, paths: Array, tables: Array, per_width: Any
) -> None:
    """The body is one long chain of divisions. In short passes over a block, the spans overlap in time."""
    work, pieces, source = (
        np.empty((_COLUMNS, BLOCK), points.dtype),
        tables[0, row],
        min(row, len(points) - 1),
    )
    for first in range(start, stop, BLOCK):
        size = min(BLOCK, stop - first)
        for k in range(0, size, LANES):
            x = read_point(points, source, span(first + k, size - k), _LINE)[0]
            _put(work, _START, k, (x,))
            _put(work, _FIRST, k, (_piece_at(x, pieces, per_width),))
        for k in range(0, size, LANES):
            _put(
                work,
                _SCRATCH,
                k,
                departure(_get(work, _START, k), read_row(pieces, _get(work, _FIRST, k), FOUR)),
            )
        for k in range(0, size, LANES):
            distance, v, exit_v, _ = _scratch(work, k)
            _put(work, _LEAVES, k, (travel_time(distance, v, exit_v),))
        for k in range(0, size, LANES):
            c, leaves = _get(work, _FIRST, k), _get(work, _LEAVES, k)
            last, rest = _ending(c, _scratch(work, k)[1], leaves, pieces, tables[1, row])
            _put(work, _LAST, k, (last, rest))
            _record(paths, row, span(first + k, size - k), leaves, last - c, rest)
        for k in range(0, size, LANES):
            piece = read_row(pieces, _get(work, _LAST, k), FOUR)
            x = _entry(_get(work, _START, k), _get(work, _FIRST, k), _get(work, _LAST, k), piece)
            _put(work, _START, k, (x,))
            _put(work, _SCRATCH, k, course(x, piece, _get(work, _REST, k)))
        for k in range(0, size, LANES):
            x = arrival(_get(work, _START, k), _scratch(work, k))
            write_point(moved, row, span(first + k, size - k), _LINE, (x, x, x))


@portable
def _pull_back(row: int, item: Any, sums: Array, copy: Any, args: Any) -> None:
    """Sums start at row `copy`."""
    points, cotangent, d_points, paths, tables, per_width = args
    x, pieces = read_point(points, min(row, len(points) - 1), item, _LINE)[0], tables[0, row]
    seed, zero, one = read_point(cotangent, row, item, _LINE)[0], like(x, 0), like(x, 1)
    c, leaves = _piece_at(x, pieces, per_width), read(paths, (row, 0, item))
    last, rest = c + read(paths, (row, 1, item)), read(paths, (row, 2, item))
    piece = read_row(pieces, last, FOUR)
    low, high, by_start, end_v = sensitivities(_entry(x, c, last, piece), piece, rest)
    flux, stays, d_x = seed * end_v, last == c, seed * by_start
    up, down = where(last > c + one, flux, zero), where(last < c - one, flux, zero)
    if len(sums) > 0:
        add_to_row(sums, copy + last, FOUR, (seed * low, seed * high, down, up))
    if anywhere(abs(last - c) > zero):
        low, high, by_x, exit_v = sensitivities(x, read_row(pieces, c, FOUR), leaves)
        at_exit = flux / exit_v
        low, high = where(stays, zero, at_exit * low), where(stays, zero, at_exit * high)
        if len(sums) > 0:
            add_to_row(sums, copy + c, FOUR, (low, high, up, down))
        d_x = where(stays, d_x, at_exit * by_x)
    write_point(d_points, row, item, _LINE, (d_x, d_x, d_x))


@SumKernel
def glide_back(
    row: int,
    item: Any,
    sums: Array,
    points: Array,
    cotangent: Array,
    d_points: Array,
    paths: Array,
    tables: Array,
    per_width: Any,
) -> None:
    """Each piece has four sums, unless `sums` is empty: its ends' gradients, and two changes of flux.

    A path's flux is the gradient for the time, and acts on the pieces that the path crosses whole. The third
    sum is the flux that starts after the piece, the fourth that which ends before.
    """
    _pull_back(row, item, sums, like(per_width, 0), (points, cotangent, d_points, paths, tables, per_width))


@glide_back.cpu_loop
def _glide_back_in_copies(row: int, start: int, stop: int, sums: Array, *args: Any) -> None:
    """Neighbours add to the same sums, and would wait for each other. So lanes take turns at copies."""
    copies = _COPIES if len(sums) < stop - start else 1
    spread, offsets = np.zeros(copies * len(sums)), np.empty(LANES, args[0].dtype)
    for lane in range(LANES):
        offsets[lane] = (lane & copies - 1) * (len(sums) // 4)
    copy = read(offsets, (span(0, LANES),))
    for k in range(start, stop, LANES):
        _pull_back(row, span(k, stop - k), spread, copy, args)
    for own in range(copies):
        for k in range(len(sums)):
            sums[k] += spread[np.uint32(own * len(sums) + k)]
