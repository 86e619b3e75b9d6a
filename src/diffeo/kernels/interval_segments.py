"""The closed forms of a path through one interval, written to stay exact as the field's slope vanishes.

A piece is an interval's two ends and the velocities there. Outside the box both ends are the nearest knot.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types

from diffeo.kernels.columns import Four
from diffeo.kernels.compiler import portable
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes import on_cpu
from diffeo.kernels.vectors import like

NEVER = 2.0  # Flows last one unit of time, so any longer time is as good as infinity.


def _emit_frexp(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    width = signature.args[0].bitwidth
    fraction, bias = {32: (23, 126), 64: (52, 1022)}[width]
    integer = ir.IntType(width)
    bits = builder.bitcast(args[0], integer)
    exponent = builder.sub(builder.lshr(bits, integer(fraction)), integer(bias))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, integer(fraction))), args[0].type)
    power = builder.sitofp(builder.trunc(exponent, ir.IntType(32)), args[0].type)
    return context.make_tuple(builder, signature.return_type, [mantissa, power])


@on_cpu(lambda x: types.UniTuple(x, 2), _emit_frexp)
def _frexp(x: Any) -> tuple[Any, Any]:
    """`math.frexp` of a positive number, in a form that vectorises."""
    mantissa, exponent = math.frexp(x)
    return mantissa, like(x, exponent)


@portable
def _is_single(x: Any) -> bool:
    return like(x, 1 + 1e-10) == like(x, 1)


@portable
def travel_time(distance: Any, v: Any, exit_v: Any) -> Any:
    """distance · log(exit_v / v) / (exit_v - v), or `NEVER` if the field vanishes on the way."""
    one, ratio = like(v, 1), exit_v / v
    mantissa, exponent = _frexp(ratio * like(v, math.sqrt(0.5)))
    s = (mantissa - like(v, math.sqrt(0.5))) / (mantissa + like(v, math.sqrt(0.5)))
    series = like(v, 0)  # Of 2 atanh(s) / s.
    for term in range(3 if _is_single(v) else 9, -1, -1):
        series = series * s * s + like(v, 2 / (2 * term + 1))
    alike = exponent == like(v, 0)
    top = series if alike else exponent * like(v, math.log(2)) + s * series
    time = distance * top / (exit_v + (one if alike else -one) * v)
    return time if (ratio > like(v, 0)) & (time >= like(v, 0)) & (time < like(v, NEVER)) else like(v, NEVER)


@portable
def growth(z: Any) -> tuple[Any, Any, Any]:
    """eᶻ, φ = (eᶻ - 1) / z, and the derivative of φ."""
    one, decay = like(z, 1), exp_minus(abs(z))
    tail = like(z, 1 / 5040) + z * like(z, 1 / 40320)  # The series of (φ - 1) / z.
    tail = like(z, 1 / 24) + z * (like(z, 1 / 120) + z * (like(z, 1 / 720) + z * tail))
    tail = like(z, 1 / 2) + z * (like(z, 1 / 6) + z * tail)
    near = abs(z) < like(z, 0.6 if _is_single(z) else 0.06)
    power, per_z = one / decay if z > like(z, 0) else decay, one / z
    phi = one + z * tail if near else (power - one) * per_z
    return one + z * phi if near else power, phi, phi - tail if near else (power - phi) * per_z


@portable
def field_in(x: Any, piece: Four) -> Four:
    """The velocity at `x`, its slope, and the weights of the piece's two ends."""
    low, high, low_v, high_v = piece
    per_width = like(x, 1) / (high - low) if high > low else like(x, 0)
    left, right = (high - x) * per_width if high > low else like(x, 1), (x - low) * per_width
    return left * low_v + right * high_v, (high_v - low_v) * per_width, left, right


@portable
def departure(x: Any, piece: Four) -> tuple[Any, Any]:
    """The velocity at `x`, and the time until the path leaves the piece."""
    v = field_in(x, piece)[0]
    onward = v > like(v, 0)
    return v, travel_time((piece[1] if onward else piece[0]) - x, v, piece[3] if onward else piece[2])


@portable
def arrival(x: Any, piece: Four, time: Any) -> Any:
    v, slope, _, _ = field_in(x, piece)
    end = x + v * time * growth(slope * time)[1]
    return min(max(end, piece[0]), piece[1]) if piece[1] > piece[0] else end


@portable
def sensitivities(x: Any, piece: Four, time: Any) -> Four:
    """The derivatives of `arrival` by the two velocities, by `x` and by `time`."""
    v, slope, left, right = field_in(x, piece)
    power, phi, rise = growth(slope * time)
    drift = v * time * time * rise / (piece[1] - piece[0]) if piece[1] > piece[0] else like(x, 0)
    return time * phi * left - drift, time * phi * right + drift, power, v * power
