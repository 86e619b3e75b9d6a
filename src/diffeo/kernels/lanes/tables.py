"""For lanes: the short rows of a table, or neighbours in an image, where each lane says.

Each row is one load or store, and four of them are transposed at a time, which is faster than gathers.
Row numbers are floats, which hold them exactly. The length of the tuple `width`, 2 to 4, is that of a row.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import (
    LANES,
    Lanes,
    call_llvm,
    mixed,
    on_cpu,
    packed,
    repeated,
    shuffled,
    transposed,
)
from diffeo.kernels.launch import accumulate
from diffeo.kernels.vectors import Vector, like

Four: TypeAlias = tuple[Any, Any, Any, Any]

TWO, FOUR = (0, 0), (0, 0, 0, 0)
_INTS = ir.VectorType(ir.IntType(32), LANES)


def _addresses(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Of each lane's row, as pointers to vectors."""
    kind, width = signature.args[0], signature.args[2].count
    data = context.make_array(kind)(context, builder, args[0]).data
    starts = builder.mul(builder.fptosi(args[1], _INTS), _INTS([width] * LANES))
    row = ir.VectorType(context.get_value_type(kind.dtype), width).as_pointer()
    # Reading lanes back from memory is cheaper than extracting them. The empty statement makes LLVM do so.
    memory = cgutils.alloca_once(builder, _INTS)
    builder.store(starts, memory)
    builder.asm(ir.FunctionType(ir.VoidType(), [memory.type]), "", "r,~{memory}", [memory], side_effect=True)
    first = builder.bitcast(memory, _INTS.element.as_pointer())
    lanes = (builder.load(builder.gep(first, [_INTS.element(lane)])) for lane in range(LANES))
    return [builder.bitcast(builder.gep(data, [builder.zext(k, cgutils.intp_t)]), row) for k in lanes]


def _columns(builder: Any, addresses: list[Any]) -> Any:
    """Four vectors of lanes: the columns of the rows at `addresses`, then zeros."""
    rows = [builder.load(address, align=4) for address in addresses]
    width = rows[0].type.count
    if width == 2:
        while len(rows) > 1:
            order = range(2 * rows[0].type.count)
            rows = [mixed(builder, a, b, order) for a, b in zip(rows[::2], rows[1::2], strict=True)]
        columns = [shuffled(builder, rows[0], range(k, 2 * LANES, 2)) for k in (0, 1)]
        return cgutils.pack_array(builder, columns + [columns[0].type(None)] * 2)
    rows = [mixed(builder, row, row.type(ir.Undefined), [min(k, width) for k in range(4)]) for row in rows]
    halves = [mixed(builder, rows[k], rows[k + 4], range(8)) for k in (0, 1, 2, 3, 8, 9, 10, 11)]
    columns = transposed(builder, [mixed(builder, halves[k], halves[k + 4], range(LANES)) for k in range(4)])
    return cgutils.pack_array(builder, columns[:width] + [columns[0].type(None)] * (4 - width))


def _emit_read_row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return _columns(builder, _addresses(context, builder, signature, args))


@on_cpu(lambda table, index, width: types.UniTuple(index, 4), _emit_read_row)
def read_row(table: Array, index: Any, width: Any) -> Four:
    """A row of a flat table, with zeros after it."""
    start, zero = int(index) * len(width), like(index, 0)
    third, fourth = table[start + 2] if len(width) > 2 else zero, table[start + 3] if len(width) > 3 else zero
    return table[start], table[start + 1], third, fourth


def cell_offsets(builder: Any, cell: Any, strides: Any, last: Any) -> Any:
    """min(cell · strides, last), in integers: float32 cannot count an image's samples."""
    offsets = _INTS(None)
    for axis, stride in enumerate(cgutils.unpack_tuple(builder, strides, 3)):
        index = builder.fptosi(builder.extract_value(cell, axis), _INTS)
        offsets = builder.add(offsets, builder.mul(index, repeated(builder, stride)))
    return call_llvm(builder, f"llvm.umin.v{LANES}i32", _INTS, offsets, repeated(builder, last))


def _emit_read_run(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    image, cell, strides, last, shift, _ = args
    starts = cell_offsets(builder, cell, strides, last)
    kind, width = signature.args[0], signature.args[5].count
    data = builder.gep(context.make_array(kind)(context, builder, image).data, [shift])
    row = ir.VectorType(context.get_value_type(kind.dtype), width).as_pointer()
    offsets = (builder.extract_element(starts, _INTS.element(lane)) for lane in range(LANES))
    addresses = [builder.gep(data, [builder.zext(offset, shift.type)]) for offset in offsets]
    return _columns(builder, [builder.bitcast(address, row) for address in addresses])


@on_cpu(lambda image, *_: types.UniTuple(Lanes(image.dtype), 4), _emit_read_run)
def read_run(image: Array, cell: Vector, strides: Any, last: int, shift: int, width: Any) -> Four:
    """Two or four neighbours in a flat image, from min(cell · strides, last) + shift on."""
    start = int(cell[0]) * strides[0] + int(cell[1]) * strides[1] + int(cell[2]) * strides[2]
    start, zero = min(start, last) + shift, like(cell[0], 0)
    if len(width) == 2:
        return image[start], image[start + 1], zero, zero
    return image[start], image[start + 1], image[start + 2], image[start + 3]


def _emit_look_up(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    if not isinstance(signature.return_type, Lanes):
        return builder.load(builder.gep(data, [builder.fptosi(args[1], cgutils.intp_t)]))
    indices = builder.fptosi(args[1], _INTS)
    lanes = (builder.extract_element(indices, _INTS.element(lane)) for lane in range(LANES))
    return packed(builder, [builder.load(builder.gep(data, [k])) for k in lanes], list(range(LANES)))


@on_cpu(lambda table, index: index, _emit_look_up)
def look_up(table: Array, index: Any) -> Any:
    """`table[index]`, for lanes or for one number."""
    return table[int(index)]


def _rows_at(context: Any, builder: Any, signature: Any, args: Any) -> Iterator[tuple[Any, Any]]:
    """Each lane's address, and its part of the columns in the last argument."""
    columns = cgutils.unpack_tuple(builder, args[3])
    runs, width = transposed(builder, columns + columns[:1] * (4 - len(columns))), signature.args[2].count
    for lane, address in enumerate(_addresses(context, builder, signature, args)):
        yield address, shuffled(builder, runs[lane % 4], [lane - lane % 4 + k for k in range(width)])


def _emit_write_row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    for address, row in _rows_at(context, builder, signature, args):
        builder.store(row, address, align=4)
    return context.get_dummy_value()


@on_cpu(lambda *_: types.none, _emit_write_row)
def write_row(table: Array, index: Any, width: Any, value: tuple[Any, ...]) -> None:
    for column in range(len(width)):
        table[int(index) * len(width) + column] = value[column]


def _emit_add_to_row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    for address, row in _rows_at(context, builder, signature, args):
        before = builder.load(address, align=4)
        builder.store(builder.fadd(before, builder.fpext(row, before.type)), address, align=4)
    return context.get_dummy_value()


@on_cpu(lambda *_: types.none, _emit_add_to_row)
def add_to_row(sums: Array, index: Any, width: Any, value: tuple[Any, ...]) -> None:
    for column in range(len(width)):
        accumulate(sums, int(index) * len(width) + column, value[column])
