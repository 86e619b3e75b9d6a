"""Sixteen items at once, in the processor's vector registers.

A kernel body that gets a `Span` for its item reads `Lanes` from its arrays, does its arithmetic on those, and
writes them back. So the source that is one GPU thread is also the CPU's vectorised loop, however short the
arrays: LLVM's own vectoriser leaves a loop over 36 points mostly scalar.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from diffeo.kernels.compiler import FAST_MATH, PORTABLE_FUNCTIONS, Function
from diffeo.kernels.launch import Kernel

LANES = 16
_INT = ir.IntType(32)


class Lanes(types.Type):
    """One float for each lane."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


class Span(types.Type):
    """An index that stands for up to `LANES` consecutive ones: the first, and how many remain."""

    def __init__(self) -> None:
        super().__init__("Span")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


register_model(Span)(lambda manager, kind: models.UniTupleModel(manager, types.UniTuple(types.intp, 2)))


def extend(function: Any, typer: Callable[..., Any], emit: Any, *patterns: tuple[Any, ...]) -> None:
    """Give `function` the CPU code `emit`, for the argument types to which `typer` gives a result type."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, args: tuple[Any, ...], options: Any) -> Any:
            result = typer(*args)
            return None if result is None else result(*args)

    infer_global(function, types.Function(Template))
    for pattern in patterns:
        lower_builtin(function, *pattern)(emit)


def on_cpu(typer: Callable[..., Any], emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorates a portable function whose body only a GPU runs. The CPU runs the LLVM code of `emit`."""

    def decorate(function: Function) -> Function:
        PORTABLE_FUNCTIONS.append(function)
        extend(function, typer, emit, (types.VarArg(types.Any),))
        return function

    return decorate


def integers(values: Sequence[int]) -> Any:
    return ir.Constant(ir.VectorType(_INT, len(values)), list(values))


def mixed(builder: Any, first: Any, second: Any, order: Sequence[int]) -> Any:
    """The vector `[(first + second)[k] for k in order]`."""
    return builder.shuffle_vector(first, second, integers(order))


def shuffled(builder: Any, vector: Any, order: Sequence[int]) -> Any:
    return mixed(builder, vector, vector, order)


def packed(builder: Any, values: list[Any], order: list[int]) -> Any:
    """The vector `[values[k] for k in order]`."""
    vector = ir.Constant(ir.VectorType(values[0].type, len(values)), None)
    for position, value in enumerate(values):
        vector = builder.insert_element(vector, value, _INT(position))
    return shuffled(builder, vector, order)


def repeated(builder: Any, index: Any, count: int = LANES) -> Any:
    """A vector of `count` 32-bit copies of an integer."""
    return packed(builder, [builder.trunc(index, _INT)], [0] * count)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def llvm_suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def _widened(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    return packed(builder, [context.cast(builder, value, kind, lanes.dtype)], [0] * LANES)


def define_arithmetic(function: Any, instruction: Callable[..., Any]) -> None:
    """Let a function of two numbers take lanes, for one of them or both."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return instruction(builder, *(_widened(context, builder, *p, signature.return_type) for p in pairs))

    def typer(*args: Any) -> Any:
        return next((arg for arg in args if isinstance(arg, Lanes)), None)

    extend(function, typer, emit, (Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes))


_FLAGS = sorted(FAST_MATH - {"reassoc"})
define_arithmetic(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
define_arithmetic(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FLAGS))
define_arithmetic(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FLAGS))
define_arithmetic(operator.iadd, lambda builder, a, b: builder.fadd(a, b, flags=_FLAGS))
define_arithmetic(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
define_arithmetic(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _constructor(lanes: Lanes) -> Any:
    def construct(typing: Any, value: Any) -> Any:
        return lanes(value), lambda context, builder, _, args: _widened(
            context, builder, args[0], value, lanes
        )

    return intrinsic(construct)


_CONSTRUCTORS = {dtype: _constructor(Lanes(dtype)) for dtype in (types.float32, types.float64)}


@infer_getattr
class _LanesAttributes(AttributeTemplate):
    """Makes `type(lanes)(value)` work, and with it `vectors.like`."""

    key = Lanes

    def resolve___class__(self, lanes: Lanes) -> Any:
        return self.context.resolve_value_type(_CONSTRUCTORS[lanes.dtype])


@intrinsic
def span(typing: Any, start: Any, remaining: Any) -> Any:
    return Span()(types.intp, types.intp), lambda context, builder, _, args: cgutils.pack_array(builder, args)


def _element(array: Any, index: Any, *_: Any) -> Any:
    return Lanes(array.dtype) if index[-1] == Span() else array.dtype


def masked_store(builder: Any, vector: Any, place: tuple[Any, ...], remaining: Any) -> None:
    """`place` is the address, alignment and mask. Without AVX-512 masks are slow, so whole spans use none."""
    with builder.if_else(builder.icmp_signed(">=", remaining, remaining.type(LANES)), True) as (whole, part):
        with whole:
            builder.store(vector, builder.bitcast(place[0], vector.type.as_pointer()), align=4)
        with part:
            call_llvm(
                builder, f"llvm.masked.store.{llvm_suffix(vector.type)}.p0", ir.VoidType(), vector, *place
            )


def _emit_access(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """A load, or a store if there is a third argument. Lanes past the end of a span are masked."""
    kind, index_kinds = signature.args[:2]
    index, is_span = cgutils.unpack_tuple(builder, args[1]), index_kinds[-1] == Span()
    if is_span:
        index[-1], remaining = cgutils.unpack_tuple(builder, index[-1], 2)
    array = context.make_array(kind)(context, builder, args[0])
    address = cgutils.get_item_pointer(context, builder, kind, array, index)
    if is_span:
        vector = context.get_value_type(Lanes(kind.dtype))
        mask = builder.icmp_signed("<", integers(range(LANES)), repeated(builder, remaining))
        place = address, _INT(4), mask
        if len(args) == 2:
            return call_llvm(
                builder, f"llvm.masked.load.{llvm_suffix(vector)}.p0", vector, *place, vector(None)
            )
        masked_store(builder, args[2], place, remaining)
    elif len(args) == 2:
        return builder.load(address)
    else:
        builder.store(args[2], address)
    return context.get_dummy_value()


@on_cpu(_element, _emit_access)
def read(array: Any, index: tuple[Any, ...]) -> Any:
    """`array[index]` for a contiguous array and indices that are not negative. The last may be a span."""
    return array[index]


@on_cpu(lambda array, index, value: types.none if value == _element(array, index) else None, _emit_access)
def write(array: Any, index: tuple[Any, ...], value: Any) -> None:
    array[index] = value


def _emit_any_below(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    limit = _widened(context, builder, args[1], signature.args[1], signature.args[0])
    bits = builder.bitcast(builder.fcmp_ordered("<", args[0], limit), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@on_cpu(lambda value, limit: types.boolean, _emit_any_below)
def any_below(value: Any, limit: Any) -> bool:
    return value < limit


def in_lanes(kernel: Kernel) -> Kernel:
    """Decorates a kernel whose body has no branch on its item's values, to run it span by span."""
    body = kernel.body

    @kernel.cpu_loop
    def loop(row: int, start: int, stop: int, *args: Any) -> None:
        for item in range(start, stop, LANES):
            body(row, span(item, stop - item), *args)

    return kernel


def transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Of each four vectors, each 4 × 4 block transposed. Shuffles within 128 bits are the fastest."""

    def woven(first: Any, second: Any, pattern: tuple[int, ...]) -> Any:
        return mixed(builder, first, second, [block + k for block in range(0, LANES, 4) for k in pattern])

    results = []
    for start in range(0, len(vectors), 4):
        a, b, c, d = vectors[start : start + 4]
        for k in (0, 2):
            pairs = [woven(*two, (k, LANES + k, k + 1, LANES + k + 1)) for two in ((a, b), (c, d))]
            results += [woven(pairs[0], pairs[1], (j, j + 1, LANES + j, LANES + j + 1)) for j in (0, 2)]
    return results
