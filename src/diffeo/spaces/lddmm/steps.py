"""How many Runge-Kutta steps each geodesic needs."""

import numpy as np

from diffeo import limits
from diffeo.kernels.devices import Array, to_host
from diffeo.spaces.lddmm.fields import own_sums
from diffeo.spaces.lddmm.layout import Layout


def estimated_steps(layout: Layout, momenta: Array, time: float, tolerance: float) -> np.ndarray:
    speeds = to_host(abs(own_sums(layout, momenta)[:, : layout.ndim]).max(axis=(1, 2)))
    steps = np.ceil(0.8 * (speeds.astype(float) * abs(time) / layout.width) ** 1.25 / tolerance**0.25)
    limits.STEPS.check(steps.max(), "This warp", "Use smaller momenta, a wider kernel or a looser tolerance.")
    return np.maximum(steps, 1).astype(np.int64)
