"""How step counts and the tracer's settings follow from the tolerance and the field.

A field's rate is the largest norm of its Jacobian times the duration. It bounds the logarithm of the stretch.
"""

import math

import numpy as np

from diffeo import limits
from diffeo.kernels.cpab.affine_segments import TERMS
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.cpab.tessellation import Back, Scheme, Tessellation

_RATE_PER_SLICE = 4.0  # Tracing a slice backwards amplifies errors by its stretch.
_RATE_PER_DRAFT_STEP = 1.5
_GROWTH_PER_SLICE = 7.0  # Of rounding errors. Paths stay in the fastest cells for at most half the time.
_SINGLE_ROUNDING = 2.0**-23


def step_counts(squared_rates: Array, time: float, draft: bool) -> np.ndarray:
    """For each row, from the rates for a unit of time. Plain Python is quicker than NumPy on a few rows."""
    pace, least = (abs(time) / _RATE_PER_DRAFT_STEP, 2) if draft else (abs(time) / _RATE_PER_SLICE, 1)
    limit, counts = limits.CPAB_DRAFT_STEPS if draft else limits.STEPS, []
    for square in squared_rates.tolist():
        needed = pace * math.sqrt(square)
        limit.check(needed, "This field", "Use smaller parameters or a shorter time.")
        counts.append(max(least, math.ceil(needed)))
    return np.array(counts, np.int64)


def margin_and_reaches(tolerance: float, dtype: np.dtype, cells: int) -> list[float]:
    """The margin, and the reach for fields of 1, 2, ... slices, whose stretch amplifies errors ever more.

    A segment's error is at most reach⁷/8! of its length. In float64 it is kept small whatever the tolerance,
    so that gradients agree with finite differences. Nothing is gained by going below rounding.
    """
    rounding = float(np.finfo(dtype).eps)
    margin = max(4 * rounding * max(cells, 32), min(tolerance / 10, rounding**0.5))
    errors = np.maximum(min(tolerance / 4, rounding**0.5) / 20.0 ** np.arange(6), rounding)
    return [margin, *np.minimum(errors * math.factorial(TERMS + 1), 1) ** (1 / TERMS)]


def integrate_precisely(
    mesh: Tessellation,
    values: Array,
    points: Array,
    time: float,
    steps: np.ndarray,
    scheme: Scheme,
    record: bool,
) -> tuple[Array, Back]:
    """`mesh.integrate`, in float64 for the rows that could stretch float32's rounding past the tolerance."""
    most = math.log(scheme.tolerance / _SINGLE_ROUNDING, _GROWTH_PER_SLICE)
    if scheme.draft or values.itemsize > 4 or max(steps.tolist()) <= most:
        return mesh.integrate(values, points, time, steps, scheme, record)
    xp, parts = namespace(values), []
    moved = xp.empty((len(values), *points.shape[1:]), values.dtype)
    for chosen, dtype in (steps <= most, np.float32), (steps > most, np.float64):
        if chosen.any():
            rows = xp.asarray(np.flatnonzero(chosen))
            starts = (points if len(points) == 1 else points[rows]).astype(dtype)
            moved[rows], own = mesh.integrate(
                values[rows].astype(dtype), starts, time, steps[chosen], scheme, record
            )
            parts.append((rows, dtype, own))

    def back(cotangent: Array, wanted: bool) -> tuple[Array, Array]:
        d_values, d_points = xp.empty_like(values), xp.empty_like(moved)
        for rows, dtype, own in parts:
            found, d_points[rows] = own(cotangent[rows].astype(dtype), wanted)
            if wanted:
                d_values[rows] = found
        return d_values, d_points

    return moved, back
