"""An exponential that vectorises. The C library's is a call, which keeps a whole loop scalar."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from diffeo.kernels.lanes.values import Lanes, call_llvm, llvm_suffix, on_cpu

# For each precision: the polynomial's degree, the bits of the fraction, and the largest argument.
# Stopping well short of underflow keeps products of the result from being denormal, and slow.
_FORMATS = {32: (5, 23, 44.0), 64: (11, 52, 300.0)}
# Numba gives all of fast math to an instruction without flags, and (a + b) - b would then lose its rounding.
# `llvm.arithmetic.fence` would prevent that too, but it keeps a loop from being vectorised.
_IN_ORDER = ["contract"]


def _coefficients(degree: int) -> list[float]:
    """Of 2ʳ on [-½, ½], highest power first: exact at 0 and at Chebyshev's nodes."""
    nodes = 0.5 * np.cos(np.pi * (np.arange(degree) + 0.5) / degree)
    slopes = np.expm1(nodes * math.log(2)) / nodes
    return [*np.linalg.solve(np.vander(nodes), slopes).tolist(), 1.0]


def _emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    (x,), kind = args, signature.return_type
    bits = (kind.dtype if isinstance(kind, Lanes) else kind).bitwidth
    degree, fraction, largest = _FORMATS[bits]
    integer = ir.VectorType(ir.IntType(bits), x.type.count) if isinstance(kind, Lanes) else ir.IntType(bits)

    def constant(value: float, of: Any = x.type) -> Any:
        return of([value] * of.count if isinstance(kind, Lanes) else value)

    def multiply_add(*terms: Any) -> Any:
        return call_llvm(builder, f"llvm.fmuladd.{llvm_suffix(x.type)}", x.type, *terms)

    x = builder.select(builder.fcmp_ordered("<", constant(largest), x), constant(largest), x)
    # Adding this constant rounds the power of two to a whole number, which lands in the lowest bits.
    rounder, to_base_two = constant(1.5 * 2.0**fraction), constant(-1 / math.log(2))
    whole = builder.fadd(builder.fmul(x, to_base_two, flags=_IN_ORDER), rounder, flags=_IN_ORDER)
    rest = multiply_add(x, to_base_two, builder.fsub(rounder, whole, flags=_IN_ORDER))
    value, *others = (constant(coefficient) for coefficient in _coefficients(degree))
    for coefficient in others:
        value = multiply_add(value, rest, coefficient)
    exponent = builder.shl(builder.bitcast(whole, integer), constant(fraction, integer))
    return builder.bitcast(builder.add(builder.bitcast(value, integer), exponent), x.type)


@on_cpu(lambda x: x if isinstance(x, Lanes | types.Float) else None, _emit)
def exp_minus(x: Any) -> Any:
    """exp(-x) for x ≥ 0, to a few roundings. Results under 1e-19 (1e-130 in float64) are raised to that."""
    return math.exp(-x)
