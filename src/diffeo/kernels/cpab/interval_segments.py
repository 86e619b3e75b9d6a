"""The closed forms of a path through one interval, written to stay exact as the field's slope vanishes.

A piece is an interval's two ends and the velocities there. Outside the box both ends are the nearest knot.
"""

import math
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes.choices import anywhere, clip, frexp, where
from diffeo.kernels.lanes.tables import Four
from diffeo.kernels.vectors import like

NEVER = 2.0  # Flows last one unit of time, so any longer time is as good as infinity.


@portable
def _is_single(x: Any) -> bool:
    return anywhere(like(x, 1 + 1e-10) == like(x, 1))


@portable
def travel_time(distance: Any, v: Any, exit_v: Any) -> Any:
    """distance · log(exit_v / v) / (exit_v - v), or `NEVER` if the field vanishes on the way."""
    zero, never, root_half, ratio = like(v, 0), like(v, NEVER), like(v, math.sqrt(0.5)), exit_v / v
    mantissa, exponent = frexp(ratio * root_half)
    s = (mantissa - root_half) / (mantissa + root_half)
    series = zero  # Of 2 atanh(s) / s.
    for term in range(3 if _is_single(v) else 9, -1, -1):
        series = series * (s * s) + like(v, 2 / (2 * term + 1))
    alike = exponent == zero
    top = where(alike, series, exponent * like(v, math.log(2)) + s * series)
    time = top * (distance / where(alike, exit_v + v, exit_v - v))
    return where(min(ratio, abs(v)) > zero, where(time >= zero, min(time, never), never), never)


@portable
def _growth(z: Any) -> tuple[Any, Any, Any]:
    """eᶻ, φ = (eᶻ - 1) / z, and the derivative of φ."""
    one, power = like(z, 1), exp_minus(-min(z, like(z, 44 if _is_single(z) else 300)))  # Short of overflow.
    tail = like(z, 1 / 5040) + z * like(z, 1 / 40320)  # The series of (φ - 1) / z.
    tail = like(z, 1 / 24) + z * (like(z, 1 / 120) + z * (like(z, 1 / 720) + z * tail))
    tail = like(z, 1 / 2) + z * (like(z, 1 / 6) + z * tail)
    near = abs(z) < like(z, 0.6 if _is_single(z) else 0.06)
    per_z = one / z
    phi = where(near, one + z * tail, (power - one) * per_z)
    return power, phi, where(near, phi - tail, (power - phi) * per_z)


@portable
def _field(x: Any, piece: Four) -> Four:
    """The velocity at `x`, one over the piece's width, and the weights of its two ends."""
    (low, high, low_v, high_v), zero, one = piece, like(x, 0), like(x, 1)
    per_width = where(high > low, one / (high - low), zero)
    left, right = where(high > low, (high - x) * per_width, one), (x - low) * per_width
    return left * low_v + right * high_v, per_width, left, right


@portable
def departure(x: Any, piece: Four) -> tuple[Any, Any, Any]:
    """The distance to the end that the path heads for, the velocity at `x`, and that at the end."""
    low, high, low_v, high_v = piece
    x = where(high > low, clip(x, low, high), x)  # Rounding may have chosen the piece next door.
    v = _field(x, piece)[0]
    onward = v > like(v, 0)
    return where(onward, high, low) - x, v, where(onward, high_v, low_v)


@portable
def course(x: Any, piece: Four, time: Any) -> Four:
    """For `arrival`: the shift at the first speed, the logarithm of the stretch, and the end's bounds."""
    (low, high, low_v, high_v), far = piece, like(x, math.inf)
    v, per_width, _, _ = _field(x, piece)
    least, most = where(high > low, min(low, x), -far), where(high > low, max(high, x), far)
    return v * time, (high_v - low_v) * per_width * time, least, most


@portable
def arrival(x: Any, ahead: Four) -> Any:
    shift, stretch, least, most = ahead
    end = x + shift * _growth(stretch)[1]
    return where(end < least, least, where(end > most, most, end))


@portable
def sensitivities(x: Any, piece: Four, time: Any) -> Four:
    """The derivatives of `arrival` by the two velocities, by `x` and by `time`."""
    v, per_width, left, right = _field(x, piece)
    power, phi, rise = _growth((piece[3] - piece[2]) * per_width * time)
    drift = v * time * time * rise * per_width
    return time * phi * left - drift, time * phi * right + drift, power, v * power
