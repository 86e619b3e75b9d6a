"""Intervals on a line, of equal length or not."""

from functools import cached_property

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.intervals import add_crossings, crossing_times, glide, glide_back
from diffeo.spaces.cpab.algebra import Constant
from diffeo.spaces.cpab.tessellation import Back, Scheme, Tessellation


class Intervals(Tessellation):
    """Flows are in closed form, so they take no steps and have no error but rounding."""

    @cached_property
    def simplices(self) -> np.ndarray:
        return np.arange(self.cells[0])[:, None] + [0, 1]

    @cached_property
    def _knots(self) -> Constant:
        return Constant(self.knots[0])

    def weights(self, points: Array) -> tuple[Array, Array]:
        xp, knots = namespace(points), self._knots.like(points)
        before = xp.searchsorted(knots[1:-1], points, side="right")
        share = xp.clip((points - knots[before]) / (knots[before + 1] - knots[before]), 0, 1)
        nodes = xp.concatenate([before, before + 1], axis=-1).astype(np.int32)
        return nodes, xp.concatenate([1 - share, share], axis=-1)

    def integrate(
        self,
        values: Array,
        points: Array,
        time: float,
        steps: np.ndarray | None,
        scheme: Scheme,
        record: bool,
    ) -> tuple[Array, Back]:
        xp, knots, (rows, size), count = (
            namespace(values),
            self._knots.like(values),
            values.shape,
            points.shape[1],
        )
        values = values if time == 1 else values * time
        moved, times = xp.empty((rows, count, 1), values.dtype), xp.empty((rows, size))
        crossing_times(rows, size, values, knots, times)
        clock = times.cumsum(axis=1)
        glide(rows, count, values, points, moved, knots, clock, cost=6)

        def back(cotangent: Array, wanted: bool) -> tuple[Array, Array]:
            d_points = xp.empty_like(moved)
            path = values, points, cotangent, d_points, knots, clock
            sums = glide_back.sum(rows, count, 2 * size, np.float64, *path).reshape(rows, size, 2)
            # Where paths have all ended, their flux leaves rounding, which a slow interval would amplify.
            flux, noise = sums[..., 1].cumsum(axis=1), 1e-14 * xp.abs(sums[..., 1]).sum(axis=1)
            d_values = add_crossings.sum(
                rows, size, size, values.dtype, values, knots, clock, sums, flux, noise
            )
            return d_values if time == 1 else d_values * time, d_points

        return moved, back
