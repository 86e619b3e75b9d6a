"""Boxes in any dimension. Continuity leaves them only sums of functions of one coordinate each."""

import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from diffeo import limits
from diffeo.kernels.cpab.box_tracing import SCRATCH_ROWS, trace_boxes
from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.spaces.cpab.accuracy import margin_and_reaches, step_counts
from diffeo.spaces.cpab.algebra import kronecker, stencil
from diffeo.spaces.cpab.intervals import Intervals
from diffeo.spaces.cpab.tessellation import Back, Scheme, Tessellation, halved


class Boxes(Tessellation):
    """The nodes are the knots of each axis in turn, so their number grows with the sum of the cell counts."""

    def __init__(self, name: str, knots: tuple[np.ndarray, ...]) -> None:
        super().__init__(name, knots)
        self._starts = np.cumsum([0, *map(len, knots)])
        limits.VERTICES.check(self.size * self.ndim, f"A tessellation of {self.ndim} axes", "Use fewer.")
        self._axes = [Intervals("intervals", (axis,)) for axis in knots]

    @property
    def lattice(self) -> tuple[int, ...]:
        return (int(self._starts[-1]),)

    def chains(self) -> list[list[np.ndarray]]:
        return [list(self.knots)]

    def free(self, boundary: str) -> np.ndarray:
        """A constant could move between the axes' functions, so all but the first start from zero."""
        if boundary == "free":
            free = np.ones((self.size, self.ndim), bool)
            free[self._starts[1:-1]] = False
            return free
        free = np.repeat(np.eye(self.ndim, dtype=bool), np.diff(self._starts), axis=0)
        free[self._starts[:-1]] = free[self._starts[1:] - 1] = False
        return free & (boundary == "sliding")

    @cached_property
    def simplices(self) -> np.ndarray:
        """Each box's lowest corner, and that corner's neighbours."""
        corners = np.arange(len(self.vertices)).reshape([n + 1 for n in self.cells])
        strides = np.array([0, *corners.strides]) // corners.itemsize
        return corners[(slice(-1),) * self.ndim].reshape(-1, 1) + strides

    def edges(self) -> np.ndarray:
        return self.vertices[_lattice_pairs([n + 1 for n in self.cells])]

    def adjacent_cells(self) -> np.ndarray:
        return _lattice_pairs(self.cells)

    def weights(self, points: Array) -> tuple[Array, Array]:
        xp = namespace(points)
        found = [axis.weights(points[..., k : k + 1]) for k, axis in enumerate(self._axes)]
        nodes = [nodes + int(start) for (nodes, _), start in zip(found, self._starts, strict=False)]
        return xp.concatenate(nodes, axis=1), xp.concatenate([weights for _, weights in found], axis=1)

    def refined(self, values: Array, finer: Self) -> np.ndarray:
        runs = np.split(values.reshape(len(values), -1, self.ndim).swapaxes(0, 1), self._starts[1:-1])
        return np.concatenate([halved(run) for run in runs]).swapaxes(0, 1).reshape(len(values), -1)

    def affine_maps(self, vertices: np.ndarray | None = None) -> Any:
        return super().affine_maps(vertices) @ self.sampling(self.vertices)

    def divergence(self) -> Any:
        """Each axis stretches itself evenly, and the rates of all sum to zero."""
        from scipy import sparse

        own = np.eye(self.ndim) / self.sides
        slopes = [kronecker(stencil((-1, 1), n), own[k : k + 1]) for k, n in enumerate(self.cells)]
        bends = sparse.block_diag([rows[1:] - rows[:-1] for rows in slopes])
        return sparse.vstack([bends, sparse.hstack([rows[:1] for rows in slopes])], format="csr")

    @np.errstate(over="ignore")  # Infinity is refused like any other rate past the limit.
    def steps(self, values: Array, time: float, scheme: Scheme) -> np.ndarray:
        scaled = to_host(values).reshape(len(values), -1, self.ndim) / self.sides
        runs = np.split(scaled, self._starts[1:-1], axis=1)
        squares = sum((np.diff(run, axis=1) ** 2).sum(axis=2).max(axis=1) for run in runs)
        return step_counts(squares + 1e-6 * (scaled**2).max(axis=(1, 2)), time, draft=False)

    def integrate(
        self, values: Array, points: Array, time: float, steps: np.ndarray, scheme: Scheme, record: bool
    ) -> tuple[Array, Back]:
        xp, dtype, shape = namespace(values), values.dtype, (len(values), *points.shape[1:])
        low, high, sides = (xp.asarray(vector, dtype) for vector in (*self.bounds.T, self.sides))
        margin, *reaches = margin_and_reaches(scheme.tolerance, dtype, max(self.cells))
        accuracy, starts = xp.asarray([margin, reaches[2]], dtype), xp.asarray(self._starts)
        # Rows that need fewer slices stand still in the rest.
        durations = xp.asarray((np.arange(steps.max())[:, None] < steps) * time / steps, dtype)
        paces, fields = durations[..., None, None] / sides, values.reshape(len(values), -1, self.ndim)

        def trace(pace: Array, u: Array, adjoints: Array, size: int) -> Array:
            work = xp.empty((*shape[:2], SCRATCH_ROWS, self.ndim), dtype)
            path = fields * pace, u, adjoints, starts, work, accuracy
            return trace_boxes.sum(*shape[:2], size, dtype, *path, cost=100 * self.ndim)

        limits.TRAIL.check(len(paces) * math.prod(shape), "This flow", "Pass fewer points at a time.")
        trail = [xp.broadcast_to((points - low) / (high - low) * xp.asarray(self.cells, dtype), shape)]
        for pace in paces:
            trail.append(trail[-1].copy())
            trace(pace, trail[-1], xp.empty((*shape[:2], 0), dtype), 0)
        moved = points + (trail[-1] - trail[0]) * sides
        if scheme.closed:
            moved = xp.clip(moved, xp.minimum(points, low), xp.maximum(points, high))

        def back(cotangent: Array, wanted: bool) -> tuple[Array, Array]:
            adjoints, d_fields = cotangent * sides, xp.zeros_like(fields)
            for pace, end in zip(paces[::-1], trail[:0:-1], strict=True):
                d_fields += pace * trace(-pace, end.copy(), adjoints, values.shape[1]).reshape(fields.shape)
            return d_fields.reshape(values.shape), adjoints / sides

        return moved, back


def _lattice_pairs(shape: Any) -> np.ndarray:
    """`(m, 2)`: the flat indices of neighbours along each axis."""
    indices = np.arange(math.prod(shape)).reshape(shape)
    lines = [np.moveaxis(indices, axis, 0) for axis in range(len(shape))]
    return np.concatenate([np.stack([line[:-1].ravel(), line[1:].ravel()], axis=1) for line in lines])
