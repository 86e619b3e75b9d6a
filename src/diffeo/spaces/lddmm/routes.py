"""Which way to evaluate a row's sums: directly, or on a lattice, and how fine. Never a matter of the batch.

A density is a number of lattice nodes per kernel width, and 0 stands for direct sums.
"""

import numpy as np

from diffeo.kernels.devices import Array, to_host
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, Layout
from diffeo.spaces.lddmm.mesh import MOST_FLOATS, SPREAD_NANOSECONDS, blur_nanoseconds

LEAST_DENSITY = 2.0
DRAFT_DENSITIES = (3.0, 2.0, 1.5)  # In 1, 2 and 3 dimensions, where the cost grows ever faster with it.
# A lattice must save this factor, to make up for its error and for the compiling of more kernels.
_WORTHWHILE = 1.5
_PAIR_NANOSECONDS = 3 * PAIR_NANOSECONDS  # Like the other costs here, with the adjoint.
# The least time of direct sums for which points may go through a lattice. With few control points it gains
# little, and only a large job repays its compiling.
_FEW_POINTS, _LEAST_NANOSECONDS, _LEAST_NANOSECONDS_FOR_FEW = 40, 20_000, 2_000_000
_SHOOTING_NANOSECONDS = (35.0, 80.0, 250.0)  # For one control point on a lattice.
_LAUNCH_NANOSECONDS = 100_000
_GPU_LAUNCH_NANOSECONDS = 0.7e8  # A core's time for the pairs that a GPU sums while a lattice is set up.
# A lattice's error is at most factor × size × (steps at a tolerance of 1%)^power / density⁴, as measured on
# random geodesics. These factors and powers leave it about a fifth of the tolerance.
_CARRYING_ERROR, _SHOOTING_ERROR = (0.35, 0.5), (0.6, 1.5)


def needed_densities(
    layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float, shooting: bool
) -> np.ndarray:
    """Each row's density for the tolerance. The steps that a row needs show how much it magnifies errors."""
    sizes = to_host(abs(momenta).max(axis=(1, 2))).astype(float) * abs(time) / layout.width
    factor, power = _SHOOTING_ERROR if shooting else _CARRYING_ERROR
    errors = factor * sizes * layout.crowding**0.5 * np.maximum(steps * (100 * tolerance) ** 0.25, 1) ** power
    return np.clip(np.ceil(2 * (errors / tolerance) ** 0.25) / 2, LEAST_DENSITY, 1e4)


def shoots_on_mesh(layout: Layout, density: float, on_gpu: bool) -> bool:
    directly = _PAIR_NANOSECONDS * layout.neighbours * layout.count
    floats = layout.lattice_floats(density, everywhere=False)
    on_mesh = 2 * blur_nanoseconds(floats, layout.ndim, density)
    on_mesh += _GPU_LAUNCH_NANOSECONDS if on_gpu else _LAUNCH_NANOSECONDS
    on_mesh += _SHOOTING_NANOSECONDS[layout.ndim - 1] * layout.count
    return 4 * floats < MOST_FLOATS and _WORTHWHILE * on_mesh < directly


def carries_on_mesh(layout: Layout, points: int, density: float) -> bool:
    directly = _PAIR_NANOSECONDS * layout.neighbours * points
    if directly < (_LEAST_NANOSECONDS_FOR_FEW if layout.count <= _FEW_POINTS else _LEAST_NANOSECONDS):
        return False
    floats = layout.lattice_floats(density, everywhere=True)
    on_mesh = blur_nanoseconds(floats, layout.ndim, density)
    on_mesh += SPREAD_NANOSECONDS[layout.ndim - 1] * (4 * points + 2 * layout.count)
    return 2 * floats < MOST_FLOATS and _WORTHWHILE * on_mesh < directly
