"""Intervals on a line, of equal length or not."""

from functools import cached_property

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.intervals import (
    crossing_gradients,
    crossing_times,
    glide,
    glide_back,
    sum_pieces,
    tabulate,
)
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

    @cached_property
    def _pieces(self) -> tuple[Constant, Constant, float]:
        """The knots at each piece's ends, their positions, and one over the width if that is even."""
        ends = np.stack([np.arange(-1, self.size), np.arange(self.size + 1)]).clip(0, self.size - 1)
        even = np.array_equal(self.knots[0], np.linspace(self.knots[0][0], self.knots[0][-1], self.size))
        return Constant(ends), Constant(self.knots[0][ends]), 1 / self.sides[0] if even else 0.0

    def weights(self, points: Array) -> tuple[Array, Array]:
        xp, knots, x = namespace(points), self._knots.like(points), points[..., 0]
        before = xp.searchsorted(knots[1:-1], x, side="right")
        share = xp.clip((x - knots[before]) / (knots[before + 1] - knots[before]), 0, 1)
        return xp.stack([before, before + 1], axis=1).astype(np.int32), xp.stack([1 - share, share], axis=1)

    def integrate(
        self,
        values: Array,
        points: Array,
        time: float,
        steps: np.ndarray | None,
        scheme: Scheme,
        record: bool,
    ) -> tuple[Array, Back]:
        xp, dtype, (rows, size), count = namespace(values), values.dtype, values.shape, points.shape[1]
        knots, ends, per_width = self._pieces
        field = (values if time == 1 else values * time).take(knots.like(values), axis=1), ends.like(values)
        moved, times, tables = (
            xp.empty((rows, count), dtype),
            xp.empty((rows, size + 1), dtype),
            xp.empty((2, rows, 4 * size + 4), dtype),
        )
        crossing_times(rows, size + 1, *field, times)
        tabulate(rows, size + 1, *field, times, times.cumsum(axis=1, dtype=np.float64), tables)
        line, x = (tables, dtype.type(per_width)), points.reshape(len(points), count)
        glide(rows, count, x, moved, *line, cost=5)

        def back(cotangent: Array, wanted: bool) -> tuple[Array, Array]:
            d_points, crossings, d_values = (
                xp.empty_like(moved),
                xp.empty_like(field[0]),
                xp.empty_like(values),
            )
            path = x, cotangent.reshape(rows, count), d_points, *line
            sums = glide_back.sum(rows, count, 4 * size + 4, np.float64, *path).reshape(rows, -1, 4)
            # Where paths have all ended, their flux leaves rounding, which a slow interval would amplify.
            changes = sums[..., 2] - sums[..., 3]
            flux, noise = changes.cumsum(axis=1), 1e-14 * xp.abs(changes).sum(axis=1)
            crossing_gradients(rows, size + 1, *field, times, crossings)
            sum_pieces(rows, size, sums, flux, noise, crossings, d_values)
            return d_values if time == 1 else d_values * time, d_points[..., None]

        return moved[..., None], back
