"""Intervals on a line, of equal length or not."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

from functools import cached_property
from typing import Self

import numpy as np

from diffeo.kernels.cpab.interval_tables import sum_pieces, tabulate
from diffeo.kernels.cpab.intervals import glide, glide_back
from diffeo.kernels.cpab.vertex_fields import find_intervals
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.cpab.algebra import Constant
from diffeo.spaces.cpab.tessellation import Back, Scheme, Tessellation, halved


class Intervals(Tessellation):
    """Flows are in closed form, so they take no steps and have no error but rounding."""

    @cached_property
    def simplices(self) -> np.ndarray:
        return np.arange(self.cells[0])[:, None] + [0, 1]

    @cached_property
    def _knots(self) -> Constant:
        return Constant(self.knots[0])

    @cached_property
    def _per_width(self) -> float:
        """One over the width of the intervals, or zero if they are unequal."""
        even = np.array_equal(self.knots[0], np.linspace(self.knots[0][0], self.knots[0][-1], self.size))
        return 1 / float(self.sides[0]) if even else 0.0

    def weights(self, points: Array) -> tuple[Array, Array]:
        xp, (rows, count, _) = namespace(points), points.shape
        nodes, weights = xp.empty((rows, 2, count), np.int32), xp.empty((rows, 2, count), points.dtype)
        find_intervals(rows, count, xp.ascontiguousarray(points), nodes, weights, self._knots.like(points))
        return nodes, weights

    def refined(self, values: Array, finer: Self) -> np.ndarray:
        return halved(values.T).T

    def integrate(
        self, values: Array, points: Array, time: float, steps: np.ndarray, scheme: Scheme, record: bool
    ) -> tuple[Array, Back]:
        xp, dtype, (rows, size), count = namespace(values), values.dtype, values.shape, points.shape[1]
        duration, per_width, width = dtype.type(time), dtype.type(self._per_width), 4 * (size + 1)
        tables, clocks = xp.empty((2, rows, width), dtype), xp.empty((rows, size))
        tabulate(rows, 1, tables, clocks, values, self._knots.like(values), duration, cost=15 * size)

        def run(recorded: bool) -> tuple[Array, Array]:
            moved, paths = xp.empty((rows, count, 1), dtype), xp.empty((rows, 3 * recorded, count), dtype)
            glide(rows, count, points, moved, paths, tables, per_width, cost=5)
            return moved, paths

        moved, kept = run(record)

        def back(cotangent: Array, wanted: bool) -> tuple[Array, Array]:
            d_values, d_points = xp.empty((rows, size), dtype), xp.empty(moved.shape, dtype)
            arrays = points, cotangent, d_points, kept if record else run(True)[1], tables
            sums = glide_back.sum(rows, count, width * wanted, np.float64, *arrays, per_width)
            if wanted:
                sum_pieces(rows, 1, d_values, sums, tables, duration, cost=15 * size)
            return d_values, d_points

        return moved, back
