"""Between users' arrays and the kernels': lengths in kernel widths, components first, neighbours together."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.lddmm.tiles import TILE
from diffeo.spaces.lddmm.mesh import radius
from diffeo.spaces.lddmm.separable import Separable
from diffeo.spaces.lddmm.tiles import tile_order

PAIR_NANOSECONDS = 0.5
_MANY = 300  # Control points from which it can pay to look for structure among them.
_ORIGIN_STEP = 16  # In widths.
_USUAL_REACH = 10.0  # Squared, in widths.
_SAMPLED_PLACES = np.arange(1, 10) * 0.618 % 1  # Along the tiles: spread evenly, but in step with no lattice.
_SAMPLED_POINTS = 10_000


class Layout:
    """A space's control points as the kernels take them."""

    def __init__(self, points: np.ndarray, width: float) -> None:
        self.points, self.width = points, width
        self.count, self.ndim = points.shape
        self.axes = (0,) * self.ndim
        # A round origin near the points keeps float32 precise, and stays put when they move a little.
        self.origin = np.rint(points.sum(axis=0) / (_ORIGIN_STEP * width * self.count)) * (
            _ORIGIN_STEP * width
        )
        self.culls = self.count >= _MANY
        self._constants: dict[Any, Array] = {}

    @cached_property
    def order(self) -> np.ndarray:
        return tile_order(self.points)

    @cached_property
    def rank(self) -> np.ndarray:
        return np.argsort(self.order)

    @cached_property
    def positions(self) -> np.ndarray:
        """`(ndim, count)`, in the kernels' units and order."""
        points = self.points[self.order] if self.culls else self.points
        return np.ascontiguousarray(((points - self.origin) / self.width).T)

    @cached_property
    def _extents(self) -> list[float]:
        return (self.positions.max(axis=1) - self.positions.min(axis=1)).tolist()

    @cached_property
    def neighbours(self) -> float:
        """Roughly how many control points a sum takes for one point, from a sample of the tiles."""
        if not self.culls:
            return self.count
        tiles = self.positions[:, : self.count // TILE * TILE].reshape(self.ndim, -1, TILE)
        tiles = tiles[:, (tiles.shape[1] * _SAMPLED_PLACES).astype(int)]
        points = self.positions[:, None, :: 1 + self.count // _SAMPLED_POINTS * 2]
        gaps = points - points.clip(tiles.min(axis=2, keepdims=True), tiles.max(axis=2, keepdims=True))
        shares = (np.square(gaps).sum(axis=0) < _USUAL_REACH).mean(axis=1)
        return TILE + self.count * float(np.sort(shares)[len(shares) // 2])

    @cached_property
    def separable(self) -> Separable | None:
        return Separable.of(self.points, self.width) if self.culls else None

    @cached_property
    def radius(self) -> float:
        """How large positions are, which sets their rounding errors."""
        return 1 + float(abs(self.positions).max())

    @cached_property
    def crowding(self) -> int:
        """The most control points in a cube one width wide."""
        cells = np.floor(self.positions + 0.01)
        ordered = cells[:, np.lexsort(cells)]
        starts = np.flatnonzero(np.diff(ordered, axis=1).any(axis=0))
        return int(np.diff(starts, prepend=-1, append=self.count - 1).max())

    def lattice_floats(self, density: float, everywhere: bool) -> int:
        """About how large a `Mesh` around the control points is."""
        margin = 2 * radius(density) + 10 if everywhere else radius(density) + 2
        return int(self.ndim * math.prod(extent * density + margin for extent in self._extents))

    def constant(self, name: str, like: Array) -> Array:
        """An attribute on the device of `like`, and in its precision unless it holds indices."""
        key = name, like.dtype, type(like)
        if key not in self._constants:
            value = getattr(self, name)
            dtype = like.dtype if value.dtype.kind == "f" else value.dtype
            self._constants[key] = namespace(like).asarray(value, dtype)
        return self._constants[key]

    def units(self, dtype: np.dtype) -> tuple[Any, Any]:
        """The origin and the width, as `kernels.advection` takes them."""
        if dtype not in self._constants:
            origin = (*self.origin.tolist(), 0, 0)[:3]
            self._constants[dtype] = tuple(map(dtype.type, origin)), dtype.type(self.width)
        return self._constants[dtype]

    def is_worth_sorting(self, points: Array) -> bool:
        """Whether to put `(rows, n, ndim)` points in `tile_order`. A CPU skips only what no lane reaches."""
        return self.culls and points.shape[1] > 4 * TILE and type(points) is np.ndarray

    def arranged(self, vectors: Array) -> Array:
        """`(rows, ndim, count)` in the kernels' order, from one vector for each control point."""
        if self.culls:
            vectors = vectors.take(self.constant("order", vectors), axis=1)
        return vectors.transpose(0, 2, 1)

    def restored(self, vectors: Array, factor: float = 1.0) -> Array:
        """The inverse of `arranged`, times `factor`."""
        if self.culls:
            vectors = vectors.take(self.constant("rank", vectors), axis=2)
        return interleaved(vectors, factor)

    def states(self, momenta: Array, count: int = 1) -> Array:
        """`count` states with the control points at rest. Only the first is given its momenta."""
        xp = namespace(momenta)
        states = xp.empty((len(momenta), count, 2 * self.ndim, self.count), momenta.dtype)
        states[:, :, : self.ndim] = self.constant("positions", momenta)
        xp.multiply(self.arranged(momenta), 1 / self.width, out=states[:, 0, self.ndim :])
        return states


def interleaved(vectors: Array, factor: float = 1.0) -> Array:
    """`(rows, ndim, n)` vectors times `factor`, as a contiguous `(rows, n, ndim)`."""
    xp, (rows, ndim, count) = namespace(vectors), vectors.shape
    out = xp.empty((rows, count, ndim), vectors.dtype)
    xp.multiply(vectors, factor, out=out.transpose(0, 2, 1))
    return out
