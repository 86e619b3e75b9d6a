"""Spreading a measure on a lattice by cubic B-splines, and reading a field back at its cells.

A lattice is flat, with its channels last, so a cell's four taps along the last axis are one run of
4 · channels numbers. The CPU takes `LANES` of those at once, and a GPU thread takes them one by one.
`masks[chunk, k, lane]` is 1 where a lane holds tap k, or channel k - 4, and a lattice ends in spare zeros.
`frame` is the first node's position and the inverse of the spacing.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.cubic import spline_weights
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import shifted
from diffeo.kernels.lanes.values import LANES, read, span, write
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import like


@portable
def _taps(centres: Array, item: int, frame: Array, shape: Any, axis: int) -> Any:
    """The first node, the weights and the slopes along an axis. A negative axis is absent, with one tap."""
    zero, one = like(frame[0], 0), like(frame[0], 1)
    if axis < 0:
        return 0, (one, zero, zero, zero), (zero, zero, zero, zero)
    position = (centres[item, axis] - frame[axis]) * frame[len(shape)]
    node = max(1, min(int(position), shape[axis] - 3))
    t = position - like(one, node)
    return node - 1, spline_weights(t, 0), spline_weights(t, 1)


@portable
def _stencil(centres: Array, item: int, frame: Array, shape: Any, channels: int) -> Any:
    """The first offset, the two leading strides, and the taps of three axes."""
    ndim = len(shape)
    x, y = _taps(centres, item, frame, shape, ndim - 3), _taps(centres, item, frame, shape, ndim - 2)
    z = _taps(centres, item, frame, shape, ndim - 1)
    line = channels * shape[ndim - 1]
    plane = line * shape[max(0, ndim - 2)]
    return x[0] * plane + y[0] * line + z[0] * channels, plane, line, x, y, z


@portable
def _by_tap(masks: Array, chunk: int, lane: Any, values: Any) -> Any:
    total = values[0] * read(masks, (chunk, 0, lane))
    for k in range(1, 4):
        total += values[k] * read(masks, (chunk, k, lane))
    return total


@portable
def _by_channel(masks: Array, chunk: int, lane: Any, features: Array, item: int) -> Any:
    total = features[0, item] * read(masks, (chunk, 4, lane))
    for k in range(1, features.shape[0]):
        total += features[k, item] * read(masks, (chunk, 4 + k, lane))
    return total


@portable
def _runs(ndim: int) -> tuple[int, int]:
    return 4 if ndim > 2 else 1, 4 if ndim > 1 else 1


@SumKernel
def spread(
    row: int, item: int, sums: Array, centres: Array, features: Array, masks: Array, frame: Array, shape: Any
) -> None:
    start, plane, line, x, y, z = _stencil(centres, item, frame, shape, features.shape[0])
    planes, lines = _runs(len(shape))
    for channel in range(features.shape[0]):
        for k in range(4):
            first, value = start + k * features.shape[0] + channel, z[1][k] * features[channel, item]
            for i in range(planes):
                for j in range(lines):
                    accumulate(sums, first + i * plane + j * line, x[1][i] * y[1][j] * value)


@spread.cpu_loop
def _spread_in_lanes(
    row: int,
    first: int,
    stop: int,
    sums: Array,
    centres: Array,
    features: Array,
    masks: Array,
    frame: Array,
    shape: Any,
) -> None:
    lanes, (planes, lines) = span(0, LANES), _runs(len(shape))
    for item in range(first, stop):
        start, plane, line, x, y, z = _stencil(centres, item, frame, shape, features.shape[0])
        for chunk in range(masks.shape[0]):
            run = _by_tap(masks, chunk, lanes, z[1]) * _by_channel(masks, chunk, lanes, features, item)
            for i in range(planes):
                for j in range(lines):
                    place = (shifted(lanes, start + chunk * LANES + i * plane + j * line),)
                    write(sums, place, read(sums, place) + x[1][i] * y[1][j] * run)


@portable
def _gather(
    item: int,
    lane: Any,
    out: Array,
    field: Array,
    centres: Array,
    features: Array,
    masks: Array,
    frame: Array,
    shape: Any,
) -> None:
    start, plane, line, x, y, z = _stencil(centres, item, frame, shape, features.shape[0])
    planes, lines = _runs(len(shape))
    along_x = along_y = along_z = zero = like(read(masks, (0, 0, lane)), 0)
    for chunk in range(masks.shape[0]):
        value = by_x = by_y = zero
        for i in range(planes):
            sheet = sheet_by_y = zero
            for j in range(lines):
                run = read(field, (shifted(lane, start + chunk * LANES + i * plane + j * line),))
                sheet += y[1][j] * run
                sheet_by_y += y[2][j] * run
            value += x[1][i] * sheet
            by_x += x[2][i] * sheet
            by_y += x[1][i] * sheet_by_y
        weights, own = _by_tap(masks, chunk, lane, z[1]), _by_channel(masks, chunk, lane, features, item)
        write(out, (item, 3 + chunk, lane), weights * value)
        along_x += own * weights * by_x
        along_y += own * weights * by_y
        along_z += own * _by_tap(masks, chunk, lane, z[2]) * value
    write(out, (item, 0, lane), along_x)
    write(out, (item, 1, lane), along_y)
    write(out, (item, 2, lane), along_z)


@Kernel
def gather(
    row: int,
    item: int,
    out: Array,
    field: Array,
    centres: Array,
    features: Array,
    masks: Array,
    frame: Array,
    shape: Any,
) -> None:
    """Fill `(m, 3 + chunks, LANES)` terms, whose sums are three slopes of features · field, and the field."""
    for lane in range(LANES):
        _gather(item, lane, out, field, centres, features, masks, frame, shape)


@gather.cpu_loop
def _gather_in_lanes(
    row: int,
    first: int,
    stop: int,
    out: Array,
    field: Array,
    centres: Array,
    features: Array,
    masks: Array,
    frame: Array,
    shape: Any,
) -> None:
    for item in range(first, stop):
        _gather(item, span(0, LANES), out, field, centres, features, masks, frame, shape)
