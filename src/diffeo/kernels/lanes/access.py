"""For lanes: points stored as `(rows, items, ndim)`, and rounding down."""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import (
    LANES,
    Lanes,
    Span,
    call_llvm,
    integers,
    llvm_suffix,
    masked_store,
    mixed,
    on_cpu,
    repeated,
    shuffled,
)
from diffeo.kernels.vectors import Vector, like, load_point, store_point

_INT = ir.IntType(32)


def _span_of_points(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any]:
    """The address, alignment and mask of a span's interleaved coordinates."""
    start, remaining = cgutils.unpack_tuple(builder, args[2], 2)
    ndim = signature.args[3].count
    owners = integers([k // ndim for k in range(LANES * ndim)])
    mask = builder.icmp_signed("<", owners, repeated(builder, remaining, LANES * ndim))
    points = context.make_array(signature.args[0])(context, builder, args[0])
    place = [args[1], start, context.get_constant(types.intp, 0)]
    return cgutils.get_item_pointer(context, builder, signature.args[0], points, place), _INT(4), mask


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
    low, high = (mixed(builder, a, b, range(2 * LANES)) for a, b in ((x, y), (z, z)))
    wide = mixed(builder, low, high, [axis * LANES + k for k in range(LANES) for axis in range(ndim)])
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


def _emit_shifted(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    lane, start = args
    if isinstance(signature.return_type, Span):
        return builder.insert_value(lane, builder.add(builder.extract_value(lane, 0), start), 0)
    return builder.add(lane, start)


@on_cpu(lambda lane, start: lane, _emit_shifted)
def shifted(lane: Any, start: int) -> Any:
    return lane + start
