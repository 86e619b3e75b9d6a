"""Triangles in the plane and tetrahedra in space."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

import math
from functools import cached_property, lru_cache
from itertools import permutations, product
from typing import Any, Self

import numpy as np

from diffeo import limits
from diffeo.kernels.cpab import midpoint, simplices, tracing
from diffeo.kernels.cpab.vertex_fields import blend_vertices, find_simplices, squared_rates
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.cpab.accuracy import margin_and_reaches, step_counts
from diffeo.spaces.cpab.algebra import Constant
from diffeo.spaces.cpab.tessellation import Back, Scheme, Tessellation, lattice_points, midpoints

_KINDS = {
    "crossed": simplices.CROSSED,
    "kuhn": simplices.KUHN,
    "five": simplices.FIVE,
    "twenty-four": simplices.TWENTY_FOUR,
}
# For each further lattice of vertices, the axes along which it lies midway between the knots.
_CENTRES: dict[str, list[tuple[int, ...]]] = {
    "crossed": [(0, 1)],
    "twenty-four": [(0, 1, 2), (1, 2), (0, 2), (0, 1)],
}


class Triangulation(Tessellation):
    """Each of a lattice of equal boxes, cut in the same way."""

    def __init__(self, name: str, knots: tuple[np.ndarray, ...]) -> None:
        super().__init__(name, knots)
        self._kinds = (_KINDS[name],) * self.ndim
        self._lattices = [
            [midpoints(axis) if k in midway else axis for k, axis in enumerate(knots)]
            for midway in [(), *_CENTRES.get(name, [])]
        ]
        self._size = sum(math.prod(map(len, axes)) for axes in self._lattices)
        limits.VERTICES.check(self._size, f"A tessellation of {self.cells} cells", "Use fewer cells.")
        self._frames: dict[Any, Constant] = {}

    @property
    def size(self) -> int:
        return self._size

    @cached_property
    def vertices(self) -> np.ndarray:
        return np.concatenate([lattice_points(axes) for axes in self._lattices])

    @cached_property
    def simplices(self) -> np.ndarray:
        boxes = lattice_points([np.arange(n) for n in self.cells])[:, None]
        mirrored = np.where(boxes % 2 & (self.name == "five"), -1, 1) * _probes(self.name)
        points = self.bounds[:, 0] + (boxes + 0.5 + mirrored) * self.sides
        return self.weights(points.reshape(1, -1, self.ndim))[0][0].T.astype(np.int64, order="C")

    def weights(self, points: Array) -> tuple[Array, Array]:
        found = namespace(points).empty((2, len(points), self.ndim + 1, points.shape[1]), points.dtype)
        find_simplices(*points.shape[:2], points, found, self._frame(points), self._kinds)
        return found[0].astype(np.int32), found[1]

    def refined(self, values: Array, finer: Self) -> np.ndarray:
        found = np.empty((len(values), finer.size, self.ndim))
        fields = values.reshape(len(values), -1, self.ndim)
        blend_vertices(*found.shape[:2], fields, *self.weights(finer.vertices[None]), found)
        return found.reshape(len(values), -1)

    def parents(self) -> list[np.ndarray]:
        lattices = []
        for midway in _CENTRES.get(self.name, []):
            corners = np.arange(math.prod(self.lattice)).reshape(*self.lattice, 1)
            for axis in midway:
                before = (slice(None),) * axis
                corners = np.concatenate([corners[*before, :-1], corners[*before, 1:]], axis=-1)
            lattices.append(corners.reshape(-1, corners.shape[-1]))
        return lattices

    def steps(self, values: Array, time: float, scheme: Scheme) -> np.ndarray:
        rates = namespace(values).empty((len(values), self._size), values.dtype)
        mesh = self._frame(values), self._kinds
        squared_rates(*rates.shape, values, self._neighbours.like(values), rates, *mesh, cost=3)
        return step_counts(rates.max(axis=1), time, scheme.draft)

    def integrate(
        self, values: Array, points: Array, time: float, steps: np.ndarray, scheme: Scheme, record: bool
    ) -> tuple[Array, Back]:
        xp, dtype, rows, count = namespace(values), values.dtype, len(values), points.shape[1]
        settings = self._settings(values, time, steps, scheme)

        def run(recorded: bool) -> tuple[Array, Array]:
            shape = rows, (1 + scheme.draft) * max(steps.tolist()) if recorded else 0, count, self.ndim
            limits.TRAIL.check(math.prod(shape), "The gradient of this flow", "Pass fewer points at a time.")
            moved, trail = xp.empty((rows, count, self.ndim), dtype), xp.empty(shape, dtype)
            if scheme.draft:
                midpoint.step(rows, count, values, points, moved, trail, *settings, cost=30)
            else:
                no_dilations = xp.empty((0, 0), dtype)
                tracing.trace(rows, count, values, points, moved, trail, *settings, no_dilations, cost=30)
            return moved, trail

        moved, kept = run(record)

        def back(cotangent: Array, wanted: bool) -> tuple[Array, Array]:
            trail, d_points = kept if record else run(True)[1], xp.empty(moved.shape, dtype)
            path = values, cotangent, d_points, trail, *settings
            kernel: Any = midpoint.step_back if scheme.draft else tracing.trace_back
            return kernel.sum(rows, count, values.shape[1] * wanted, dtype, *path, cost=60), d_points

        return moved, back

    def volumes(
        self, values: Array, points: Array, time: float, scheme: Scheme
    ) -> tuple[Array, Array] | None:
        if scheme.draft:
            return None
        xp, dtype, shape = namespace(values), values.dtype, (len(values), *points.shape[1:])
        moved, dilations = xp.empty(shape, dtype), xp.empty(shape[:2], dtype)
        settings = self._settings(values, time, self.steps(values, time, scheme), scheme)
        no_trail = xp.empty((shape[0], 0, *shape[1:]), dtype)
        tracing.trace(*shape[:2], values, points, moved, no_trail, *settings, dilations, cost=30)
        return moved, xp.exp(dilations)

    def _settings(self, values: Array, time: float, steps: np.ndarray, scheme: Scheme) -> tuple[Any, ...]:
        counts = namespace(values).asarray(steps, np.int64)
        return counts, values.dtype.type(time), self._frame(values, scheme), self._kinds

    @cached_property
    def _neighbours(self) -> Constant:
        """For each vertex, `ndim` corners: the next along each axis, or some of those around a centre."""
        lattices = []
        strides = np.cumprod([1, *self.lattice[:0:-1]], dtype=np.int32)[::-1]
        for axes in self._lattices:
            indices = np.ix_(*(np.arange(len(axis), dtype=np.int32) for axis in axes))
            own = sum(index * stride for index, stride in zip(indices, strides, strict=True))
            shifts = [
                np.where(index < n, stride, -stride)
                for index, n, stride in zip(indices, self.cells, strides, strict=True)
            ]
            lattices.append(np.stack([own + shift for shift in shifts], axis=-1).reshape(-1, self.ndim))
        return Constant(np.concatenate(lattices).astype(np.uint32))

    def _frame(self, example: Array, scheme: Scheme | None = None) -> Array:
        """The box and the scheme as the kernels read them."""
        if (frame := self._frames.get((example.dtype, scheme))) is None:
            vectors = np.ones((5, 3))
            vectors[:, : self.ndim] = *self.bounds.T, self.cells, self.sides, 1 / self.sides
            entries = vectors.ravel().tolist()
            if scheme:
                entries += (
                    scheme.closed,
                    *margin_and_reaches(scheme.tolerance, example.dtype, max(self.cells)),
                )
            frame = self._frames[example.dtype, scheme] = Constant(np.array(entries))
        return frame.like(example)


@lru_cache
def _probes(name: str) -> np.ndarray:
    """A point inside each simplex of an even box, from its centre, in shares of its sides."""
    if name == "five":
        return 0.4 * np.array([(0, 0, 0), (1, -1, -1), (-1, 1, -1), (-1, -1, 1), (1, 1, 1)])
    if name == "kuhn":
        return np.array(list(permutations([-0.25, 0, 0.25])))
    sizes = [(0.4, -0.4), (0.0,)] if name == "crossed" else [(0.4, -0.4), (0.2, -0.2), (0.0,)]
    return np.array([order for signed in product(*sizes) for order in permutations(signed)])
