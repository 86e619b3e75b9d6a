"""For lanes: comparisons, choices in place of branches, and the arithmetic that is not polynomial."""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from diffeo.kernels.compiler import portable
from diffeo.kernels.lanes.values import (
    LANES,
    Lanes,
    call_llvm,
    define_arithmetic,
    extend,
    llvm_suffix,
    on_cpu,
)
from diffeo.kernels.vectors import like


class Mask(types.Type):
    """One truth value for each lane."""

    def __init__(self) -> None:
        super().__init__("Mask")


register_model(Mask)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, ir.VectorType(ir.IntType(1), LANES))
)


def _operation(function: Any, operands: tuple[type, ...], result: Any, instruction: Any) -> None:
    def typer(*args: Any) -> Any:
        return (result or args[0]) if tuple(map(type, args)) == operands else None

    extend(function, typer, lambda context, builder, _, args: instruction(builder, *args), operands)


def _intrinsic(name: str) -> Any:
    return lambda builder, x: call_llvm(builder, f"llvm.{name}.{llvm_suffix(x.type)}", x.type, x)


def _comparison(function: Any, sign: str) -> None:
    _operation(function, (Lanes, Lanes), Mask(), lambda builder, a, b: builder.fcmp_ordered(sign, a, b))


_comparison(operator.lt, "<")
_comparison(operator.le, "<=")
_comparison(operator.eq, "==")
_comparison(operator.ge, ">=")
_comparison(operator.gt, ">")
_operation(operator.and_, (Mask, Mask), None, lambda builder, a, b: builder.and_(a, b))
_operation(operator.neg, (Lanes,), None, lambda builder, x: builder.fneg(x))
_operation(abs, (Lanes,), None, _intrinsic("fabs"))
_operation(math.sqrt, (Lanes,), None, _intrinsic("sqrt"))
define_arithmetic(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


@on_cpu(lambda _, a, b: a if a == b else None, lambda context, builder, _, args: builder.select(*args))
def where(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def _emit_anywhere(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    bits = builder.bitcast(args[0], ir.IntType(LANES if signature.args[0] == Mask() else 1))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@on_cpu(lambda _: types.boolean, _emit_anywhere)
def anywhere(condition: Any) -> bool:
    return condition


def _emit_frexp(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (x,), kind = args, signature.args[0]
    in_lanes = isinstance(kind, Lanes)
    width = (kind.dtype if in_lanes else kind).bitwidth
    whole, short = (ir.VectorType(ir.IntType(k), LANES) if in_lanes else ir.IntType(k) for k in (width, 32))
    fraction, bias = (whole([k] * LANES if in_lanes else k) for k in {32: (23, 126), 64: (52, 1022)}[width])
    bits = builder.bitcast(x, whole)
    exponent = builder.sub(builder.lshr(bits, fraction), bias)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, fraction)), x.type)
    power = builder.sitofp(builder.trunc(exponent, short), x.type)
    return context.make_tuple(builder, signature.return_type, [mantissa, power])


@on_cpu(lambda x: types.UniTuple(x, 2), _emit_frexp)
def frexp(x: Any) -> tuple[Any, Any]:
    """The mantissa in [½, 1) and the exponent of a positive number, both as floats."""
    mantissa, exponent = math.frexp(x)
    return like(x, mantissa), like(x, exponent)


@portable
def clip(x: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so an index made from the result is always in range."""
    x = where(x > low, x, low)
    return where(x < high, x, high)
