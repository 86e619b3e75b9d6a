"""The cubic B-spline, which images, LDDMM's lattices and those of measures share."""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.vectors import like


@portable
def spline_weights(t: Any, order: int) -> Any:
    """The four weights of a cubic B-spline's derivative of `order`, at the fraction `t` of a cell."""
    s, three = like(t, 1) - t, like(t, 3)
    if order == 0:
        first, last = s * s * s * like(t, 1 / 6), t * t * t * like(t, 1 / 6)
        second, third = like(t, 2 / 3) - t * t, like(t, 2 / 3) - s * s
    elif order == 1:
        first, second, third, last = s * s * like(t, -0.5), t * like(t, -2), s + s, t * t * like(t, 0.5)
    else:
        first, second, third, last = s, like(t, -2), like(t, -2), t
    return first, second + three * last, third + three * first, last
