"""Reading and adding to the 4 × 4 × 4 nodes that a cubic spline takes from a lattice of vectors.

A lattice is flat, with the components of a node together and axis 0 the fastest, so a *run* of four nodes
along axis 0 is one vector load. The CPU takes lanes one by one, and transposes the runs to and from lanes.
A `cell` holds the indices of the first node as whole floats, and is clamped to the lattice.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import (
    LANES,
    call_llvm,
    mixed,
    on_cpu,
    packed,
    repeated,
    shuffled,
    transposed,
)
from diffeo.kernels.launch import accumulate
from diffeo.kernels.vectors import Vector, add_scaled, like, load

_FUSED = ["contract"]
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)


class _Stencil:
    """The LLVM code that the two directions share."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        lattice, offset, cell, shape = args[:4]
        self.builder, self.ndim = builder, signature.args[3].count
        self.length = 4 * self.ndim
        self.number = context.get_value_type(signature.args[0].dtype)
        self.run = ir.VectorType(self.number, self.length)
        self._data = builder.gep(
            context.make_array(signature.args[0])(context, builder, lattice).data, [offset]
        )
        self._strides, starts, stride = [], _INTS(None), offset.type(self.ndim)
        for axis, size in enumerate(cgutils.unpack_tuple(builder, shape, self.ndim)):
            index = builder.fptosi(builder.extract_value(cell, axis), _INTS)
            index = call_llvm(builder, f"llvm.smax.v{LANES}i32", _INTS, index, _INTS(None))
            last = repeated(builder, builder.sub(size, size.type(4)))
            index = call_llvm(builder, f"llvm.smin.v{LANES}i32", _INTS, index, last)
            starts = builder.add(starts, builder.mul(index, repeated(builder, stride)))
            self._strides.append(stride)
            stride = builder.mul(stride, size)
        self._starts = self.spilled([starts], _INT)

    def spilled(self, vectors: list[Any], element: Any) -> Any:
        """A pointer to a copy of `vectors` on the stack, where they can be indexed."""
        memory = cgutils.alloca_once(self.builder, vectors[0].type, size=len(vectors))
        for position, vector in enumerate(vectors):
            self.builder.store(vector, self.builder.gep(memory, [_INT(position)]))
        return self.builder.bitcast(memory, element.as_pointer())

    def spilled_weights(self, across: Any) -> list[Any]:
        axes = [self.builder.extract_value(across, axis) for axis in range(self.ndim - 1)]
        return [self.spilled(cgutils.unpack_tuple(self.builder, axis, 4), self.number) for axis in axes]

    def weights(self, axis: Any, lane: Any) -> list[Any]:
        """A lane's four weights along an axis that has been spilled, each repeated over a run."""
        builder = self.builder
        places = [builder.gep(axis, [builder.add(lane, lane.type(node * LANES))]) for node in range(4)]
        return [packed(builder, [builder.load(place)], [0] * self.length) for place in places]

    def addresses(self, lane: Any) -> Iterator[Any]:
        """Of a lane's runs, with the last axis the slowest."""
        builder = self.builder
        start = builder.gep(
            self._data, [builder.zext(builder.load(builder.gep(self._starts, [lane])), lane.type)]
        )
        for nodes in product(range(4), repeat=self.ndim - 1):
            address = start
            for node, stride in zip(nodes, self._strides[:0:-1], strict=True):
                address = builder.gep(address, [builder.mul(stride, stride.type(node))])
            yield builder.bitcast(address, self.run.as_pointer())

    def quarters(self, memory: Any, lane: Any) -> list[Any]:
        """Where each four floats of a lane's run lie, among the vectors that `transposed` takes or gives."""
        builder, number = self.builder, lane.type
        within = builder.add(
            builder.shl(builder.and_(lane, number(3)), number(2)), builder.lshr(lane, number(2))
        )
        start = builder.gep(builder.bitcast(memory, ir.VectorType(self.number, 4).as_pointer()), [within])
        return [builder.gep(start, [number(LANES * k)]) for k in range(self.ndim)]


def _emit_gather(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """For `gather_runs`, and with one more argument for `gather_slopes`, whose results share their loads."""
    stencil = _Stencil(context, builder, signature, args)
    lanes, ndim = ir.VectorType(stencil.number, LANES), stencil.ndim
    across, *slopes = (stencil.spilled_weights(weights) for weights in args[4:])
    memories = [
        cgutils.alloca_once(builder, lanes, size=stencil.length) for _ in range(ndim if slopes else 1)
    ]
    with cgutils.for_range(builder, args[1].type(LANES)) as loop:
        weights = [[stencil.weights(axis, loop.index) for axis in kind] for kind in (across, *slopes)]
        results = _contracted(builder, stencil.addresses(loop.index), weights, ndim - 1)
        for run, memory in zip(results, memories, strict=True):
            for k, address in enumerate(stencil.quarters(memory, loop.index)):
                builder.store(shuffled(builder, run, range(4 * k, 4 * k + 4)), address)
    outputs = []
    for memory in memories:
        stored = [builder.load(builder.gep(memory, [_INT(k)])) for k in range(stencil.length)]
        floats = transposed(builder, stored)
        nodes = [floats[k * ndim : (k + 1) * ndim] + [lanes(None)] * (3 - ndim) for k in range(4)]
        outputs.append(cgutils.pack_array(builder, [cgutils.pack_array(builder, node) for node in nodes]))
    return cgutils.pack_array(builder, (outputs * 3)[:3]) if slopes else outputs[0]


def _contracted(builder: Any, addresses: Iterator[Any], weights: list[Any], axes: int) -> list[Any]:
    """The next runs, summed over `axes` with `weights[0]`, then with any `weights[1]` for each axis in turn.

    Each run is used as soon as it is loaded, or the registers would not suffice.
    """
    if axes == 0:
        return [builder.load(next(addresses), align=4)]
    totals: list[Any] = []
    for node in range(4):
        parts = _contracted(builder, addresses, weights, axes - 1)
        pairs = [(weights[0], part) for part in parts] + [(slopes, parts[0]) for slopes in weights[1:]]
        terms = [builder.fmul(kind[axes - 1][node], part, flags=_FUSED) for kind, part in pairs]
        totals = (
            [builder.fadd(a, b, flags=_FUSED) for a, b in zip(totals, terms, strict=True)] if node else terms
        )
    return totals


def _emit_scatter(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    stencil = _Stencil(context, builder, signature, args)
    floats = [builder.extract_value(args[5], [k, axis]) for k in range(4) for axis in range(stencil.ndim)]
    memory = stencil.spilled(transposed(builder, floats), stencil.number)
    across = stencil.spilled_weights(args[4])
    with cgutils.for_range(builder, args[1].type(LANES)) as loop:
        # Neighbouring lanes' runs overlap, and a load waits for a store that it overlaps. So take them apart.
        lane = builder.and_(builder.mul(loop.index, loop.index.type(7)), loop.index.type(LANES - 1))
        a, b, c, *_ = [builder.load(address) for address in stencil.quarters(memory, lane)] * 3
        runs = [
            mixed(
                builder, mixed(builder, a, b, range(8)), mixed(builder, c, c, range(8)), range(stencil.length)
            )
        ]
        for weights in (stencil.weights(axis, lane) for axis in reversed(across)):
            runs = [builder.fmul(weight, run, flags=_FUSED) for run in runs for weight in weights]
        for run, address in zip(runs, stencil.addresses(lane), strict=True):
            builder.store(builder.fadd(builder.load(address, align=4), run, flags=_FUSED), address, align=4)
    return context.get_dummy_value()


@portable
def _run_at(cell: Vector, shape: Any, across: Any, run: int) -> tuple[int, Any]:
    """The start and the weight of a stencil's `run`, for one item."""
    start, stride, weight = 0, len(shape), like(cell[0], 1)
    for axis in range(len(shape)):
        index = min(max(int(cell[axis]), 0), shape[axis] - 4)
        if axis > 0:
            node = run >> 2 * (axis - 1) & 3
            index, weight = index + node, weight * across[axis - 1][node]
        start, stride = start + index * stride, stride * shape[axis]
    return start, weight


@on_cpu(lambda lattice, offset, cell, *_: types.UniTuple(cell, 4), _emit_gather)
def gather_runs(lattice: Array, offset: int, cell: Vector, shape: Any, across: Any) -> Any:
    """Four vectors: the stencil at `lattice[offset:]`, summed over axes 1 and 2 with the weights `across`."""
    ndim, zero = len(shape), like(cell[0], 0)
    a = b = c = d = (zero, zero, zero)
    for run in range(1 << 2 * (ndim - 1)):
        start, weight = _run_at(cell, shape, across, run)
        a = add_scaled(a, weight, load(lattice, offset + start, ndim))
        b = add_scaled(b, weight, load(lattice, offset + start + ndim, ndim))
        c = add_scaled(c, weight, load(lattice, offset + start + 2 * ndim, ndim))
        d = add_scaled(d, weight, load(lattice, offset + start + 3 * ndim, ndim))
    return a, b, c, d


@on_cpu(lambda lattice, offset, cell, *_: types.UniTuple(types.UniTuple(cell, 4), 3), _emit_gather)
def gather_slopes(lattice: Array, offset: int, cell: Vector, shape: Any, across: Any, slopes: Any) -> Any:
    """`gather_runs` three times: as it is, and with `slopes` for the weights of axis 1, then of axis 2."""
    return (
        gather_runs(lattice, offset, cell, shape, across),
        gather_runs(lattice, offset, cell, shape, (slopes[0], across[1])),
        gather_runs(lattice, offset, cell, shape, (across[0], slopes[1])),
    )


@on_cpu(lambda *_: types.none, _emit_scatter)
def scatter_runs(lattice: Array, offset: int, cell: Vector, shape: Any, across: Any, vectors: Any) -> None:
    """The transpose of `gather_runs`, for a `SumKernel`."""
    ndim = len(shape)
    for run in range(1 << 2 * (ndim - 1)):
        start, weight = _run_at(cell, shape, across, run)
        for node in range(4):
            for axis in range(ndim):
                accumulate(lattice, offset + start + node * ndim + axis, weight * vectors[node][axis])
