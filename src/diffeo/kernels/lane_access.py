"""For lanes: points stored as `(rows, items, ndim)`, and reading an image where each lane says."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from diffeo.kernels.devices import Array
from diffeo.kernels.lanes import LANES, Lanes, call_llvm, llvm_suffix, masked_store, on_cpu, packed, shuffled
from diffeo.kernels.vectors import Vector, like, load_point, store_point

_INT = ir.IntType(32)


def _constants(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_INT, len(values)), list(values))


def _repeated(builder: Any, index: Any, count: int = LANES) -> Any:
    return packed(builder, [builder.trunc(index, _INT)], [0] * count)


def _joined(builder: Any, first: Any, second: Any, order: Any) -> Any:
    return builder.shuffle_vector(first, second, _constants(order))


def _address(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    place = [*index, context.get_constant(types.intp, 0)]
    return cgutils.get_item_pointer(
        context, builder, kind, context.make_array(kind)(context, builder, array), place
    )


def _span_of_points(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """The address, alignment and mask of a span's interleaved coordinates."""
    start, remaining = cgutils.unpack_tuple(builder, args[2], 2)
    ndim = signature.args[3].count
    owners = _constants([k // ndim for k in range(LANES * ndim)])
    mask = builder.icmp_signed("<", owners, _repeated(builder, remaining, LANES * ndim))
    return _address(context, builder, signature.args[0], args[0], args[1], start), _INT(4), mask


def _emit_read_point(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    ndim = signature.args[3].count
    wide = ir.VectorType(context.get_value_type(signature.args[0].dtype), LANES * ndim)
    place = _span_of_points(context, builder, signature, args)
    loaded = call_llvm(builder, f"llvm.masked.load.{llvm_suffix(wide)}.p0", wide, *place, wide(None))
    parts = [shuffled(builder, loaded, list(range(axis, LANES * ndim, ndim))) for axis in range(ndim)]
    return cgutils.pack_array(builder, parts + [parts[0].type(None)] * (3 - ndim))


@on_cpu(lambda points, *_: types.UniTuple(Lanes(points.dtype), 3), _emit_read_point)
def read_point(points: Array, row: int, item: Any, shape: Any) -> Vector:
    """`points[row, item]`, in `len(shape)` dimensions."""
    return load_point(points, row, item, len(shape))


def _emit_write_point(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    ndim, (x, y, z) = signature.args[3].count, cgutils.unpack_tuple(builder, args[4], 3)
    low, high = (_joined(builder, a, b, range(2 * LANES)) for a, b in ((x, y), (z, z)))
    wide = _joined(builder, low, high, [axis * LANES + k for k in range(LANES) for axis in range(ndim)])
    place = _span_of_points(context, builder, signature, args)
    masked_store(builder, wide, place, builder.extract_value(args[2], 1))
    return context.get_dummy_value()


@on_cpu(lambda *_: types.none, _emit_write_point)
def write_point(points: Array, row: int, item: Any, shape: Any, value: Vector) -> None:
    store_point(points, row, item, value, len(shape))


def _emit_floor(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return call_llvm(builder, f"llvm.floor.{llvm_suffix(args[0].type)}", args[0].type, args[0])


@on_cpu(lambda value: value, _emit_floor)
def floor(value: Any) -> Any:
    return like(value, math.floor(value))


def _emit_if_equal(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", args[0], args[1]), args[2], args[2].type(None))


@on_cpu(lambda a, b, value: value, _emit_if_equal)
def if_equal(a: Any, b: Any, value: Any) -> Any:
    """`value` where a equals b, and 0 elsewhere."""
    return value if a == b else like(value, 0)


def _emit_read_pair(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """One load of twice the width for each lane, which is faster than two gathers."""
    images, row, channel, cell, strides, last, shift = args
    offsets = _constants([0] * LANES)
    for axis, stride in enumerate(cgutils.unpack_tuple(builder, strides, 3)):
        index = builder.fptosi(builder.extract_value(cell, axis), offsets.type)
        offsets = builder.add(offsets, builder.mul(index, _repeated(builder, stride)))
    offsets = call_llvm(builder, f"llvm.umin.v{LANES}i32", offsets.type, offsets, _repeated(builder, last))
    start = builder.gep(_address(context, builder, signature.args[0], images, row, channel), [shift])
    two, parts = ir.VectorType(context.get_value_type(signature.args[0].dtype), 2), []
    for lane in range(LANES):
        address = builder.gep(start, [builder.zext(builder.extract_element(offsets, _INT(lane)), shift.type)])
        parts.append(builder.load(builder.bitcast(address, two.as_pointer()), align=4))
    while len(parts) > 1:
        order = range(2 * parts[0].type.count)
        parts = [_joined(builder, a, b, order) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return cgutils.pack_array(
        builder, [shuffled(builder, parts[0], list(range(k, 2 * LANES, 2))) for k in (0, 1)]
    )


@on_cpu(lambda images, *_: types.UniTuple(Lanes(images.dtype), 2), _emit_read_pair)
def read_pair(
    images: Array, row: int, channel: int, cell: Vector, strides: Any, last: int, shift: int
) -> Any:
    """Two neighbours in `images[row, channel]`, from min(cell · strides, last) + shift on."""
    offset = (
        min(int(cell[0]) * strides[0] + int(cell[1]) * strides[1] + int(cell[2]) * strides[2], last) + shift
    )
    return images[row, channel, offset], images[row, channel, offset + 1]
