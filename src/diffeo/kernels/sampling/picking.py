"""Reading images without making new values. The arguments are as in `interpolation`.

Samples are only compared and copied, so unsigned integers stand in for every type of their size.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point
from diffeo.kernels.lanes.choices import where
from diffeo.kernels.lanes.tables import cell_offsets
from diffeo.kernels.lanes.values import LANES, call_llvm, in_lanes, on_cpu
from diffeo.kernels.launch import Kernel
from diffeo.kernels.sampling.placement import layout_of, place_of, start_of
from diffeo.kernels.vectors import Vector, like, load_point


@portable
def _corner(image: Array, start: int, strides: Any, corner: int) -> Any:
    """Bit 0 of `corner` stands for the last axis."""
    return image[np.uintp(start + (corner & 1) + (corner >> 1 & 1) * strides[1] + (corner >> 2) * strides[0])]


@portable
def _weight(t: Vector, corner: int) -> Any:
    one = like(t[0], 1)
    across = (t[0] if corner & 4 else one - t[0]) * (t[1] if corner & 2 else one - t[1])
    return across * (t[2] if corner & 1 else one - t[2])


@portable
def _support(label: Any, image: Array, start: int, strides: Any, t: Vector, corners: int) -> Any:
    """The linear weight of the corners that hold `label`."""
    total = like(t[0], 0)
    for corner in range(corners):
        total += _weight(t, corner) * like(total, _corner(image, start, strides, corner) == label)
    return total


@portable
def _is_uniform(image: Array, start: int, strides: Any, corners: int) -> bool:
    same = True
    for corner in range(1, corners):
        same &= _corner(image, start, strides, corner) == _corner(image, start, strides, 0)
    return same


@portable
def _majority(image: Array, start: int, strides: Any, t: Vector, corners: int) -> Any:
    """The nearest corner mostly wins outright."""
    found = _corner(image, start, strides, 4 * (t[0] >= 0.5) + 2 * (t[1] >= 0.5) + (t[2] >= 0.5))
    most = _support(found, image, start, strides, t, corners)
    for corner in range(corners if most < 0.5 else 0):
        rival = _corner(image, start, strides, corner)
        support = _support(rival, image, start, strides, t, corners)
        found, most = (rival, support) if support > most else (found, most)
    return found


@Kernel
def pick_majority(
    row: int, item: int, out: Array, images: Array, points: Array, frame: Any, shape: Any, knots: Any
) -> None:
    """The value with the greatest linear weight."""
    place, layout = (
        place_of(load_point(points, row, item, len(shape)), frame, shape, knots),
        layout_of(shape, 2),
    )
    start, strides, t, corners = start_of(place, layout), layout[0], place[1], 1 << len(shape)
    for channel in range(images.shape[1]):
        image = images[min(row, len(images) - 1), channel]
        if _is_uniform(image, start, strides, corners):
            out[row, channel, np.uintp(item)] = _corner(image, start, strides, 0)
        else:
            out[row, channel, np.uintp(item)] = _majority(image, start, strides, t, corners)


def _emit_copy(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    out, image = (context.make_array(signature.args[k])(context, builder, args[k]) for k in (0, 2))
    first, remaining = cgutils.unpack_tuple(builder, args[1], 2)
    offsets = cell_offsets(builder, args[3], args[4], builder.sub(image.nitems, first.type(1)))
    memory = builder.bitcast(cgutils.alloca_once_value(builder, offsets), offsets.type.element.as_pointer())
    count = call_llvm(builder, "llvm.smin.i64", first.type, remaining, first.type(LANES))
    with cgutils.for_range(builder, count) as lane:
        offset = builder.zext(builder.load(builder.gep(memory, [lane.index])), first.type)
        value = builder.load(builder.gep(image.data, [offset]))
        builder.store(value, builder.gep(out.data, [builder.add(first, lane.index)]))
    return context.get_dummy_value()


@on_cpu(lambda *_: types.none, _emit_copy)
def _copy_sample(out: Array, item: Any, image: Array, index: Vector, strides: Any) -> None:
    offset = int(index[0]) * strides[0] + int(index[1]) * strides[1] + int(index[2])
    out[item] = image[min(offset, len(image) - 1)]


@portable
def _rounded(cell: Any, share: Any) -> Any:
    return where(share >= like(share, 0.5), cell + like(cell, 1), cell)


@in_lanes
@Kernel
def pick_nearest(
    row: int, item: Any, out: Array, images: Array, points: Array, frame: Any, shape: Any, knots: Any
) -> None:
    cell, t, _ = place_of(read_point(points, min(row, len(points) - 1), item, shape), frame, shape, knots)
    index = _rounded(cell[0], t[0]), _rounded(cell[1], t[1]), _rounded(cell[2], t[2])
    for channel in range(images.shape[1]):
        image = images[min(row, len(images) - 1), channel]
        _copy_sample(out[row, channel], item, image, index, layout_of(shape, 2)[0])
