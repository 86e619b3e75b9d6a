"""What every way of looking at the world provides."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.shape import Shape
from diffeo.kernels.devices import to_host
from diffeo.plot.colours import BLUE, GREEN, MAGENTA, ORANGE
from diffeo.plot.reduce import reduced_shape
from diffeo.plot.scene import Dots, Lines, Mark, Scene, arrows, spread
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp

_TRUSTED_RATIO = 0.03


class View(ABC):
    """Turns things inside `bounds` into marks, with about `resolution` pixels along the longest side."""

    box: np.ndarray
    y_down = False

    def __init__(self, bounds: np.ndarray, resolution: int) -> None:
        self.bounds, self.resolution = bounds, resolution
        self.size = float(np.ptp(bounds, axis=1).max())
        # float32 reuses the kernels that tasks have compiled, wherever it is fine enough.
        self.dtype = Grid.spanning(bounds, [resolution] * len(bounds)).precision
        self._reduced: dict[Data, Any] = {}

    def scene(self, marks: list[Mark], **extras: Any) -> Scene:
        return Scene(marks, self.box, self.y_down, **extras)

    @abstractmethod
    def place(self, points: np.ndarray) -> np.ndarray:
        """From `(lines, points, ndim)` in the world to the points of `Lines`."""

    @abstractmethod
    def data(self, thing: Data, warp: Warp | None = None, colour: str = BLUE) -> list[Mark]:
        """Data, moved by `warp`."""

    @abstractmethod
    def grid(self, warp: Warp, lines: int = 16, colour: str = BLUE) -> list[Mark]:
        """A regular grid, moved by `warp`."""

    @abstractmethod
    def jacobian(self, warp: Warp) -> Scene:
        """Where `warp` expands and where it shrinks."""

    @abstractmethod
    def lattice(self, count: int) -> np.ndarray:
        """Regularly spaced points that the view shows, `count` along its longest side."""

    def pair(self, first: Data, warp: Warp | None, second: Data) -> list[Mark]:
        """The first in magenta and the second in green."""
        under = self.data(second, None, GREEN)
        # Wider lines and dots show from under those that match them.
        under = [m._replace(width=1.7 * m.width) if isinstance(m, Lines | Dots) else m for m in under]
        return under + self.data(first, warp, MAGENTA)

    def dots(self, points: np.ndarray, colour: str = ORANGE) -> list[Mark]:
        placed = self.place(points[:, None])[:, 0]
        return [Dots(placed, colour, float(np.clip(36 / np.sqrt(len(points) + 1), 1.5, 5)))]

    def arrows(self, points: np.ndarray, vectors: np.ndarray, colour: str = ORANGE) -> list[Mark]:
        ends = self.place(np.stack([points, points + vectors], axis=1))
        return [Lines(arrows(ends[:, 0], ends[:, 1], self.size / 50), colour, 1.1)]

    def edges(self, segments: np.ndarray, colour: str) -> list[Mark]:
        return [Lines(self.place(segments), colour, 0.8)]

    def velocity(self, space: Space, params: np.ndarray, count: int = 16, colour: str = ORANGE) -> Scene:
        """Arrows to scale, or all shortened alike if they would run into each other."""
        points = self.lattice(count)
        vectors = to_host(space.velocity(params, points))
        longest = np.linalg.norm(vectors, axis=1).max()
        return self.scene(self.arrows(points, vectors / max(1.0, longest * count / self.size / 1.3), colour))

    def trajectories(self, paths: np.ndarray, times: np.ndarray, colour: str = BLUE) -> Scene:
        return self.scene([Lines(self.place(paths), colour), *self.dots(paths[:, -1], colour)])

    def moved(self, points: np.ndarray, warp: Warp | None) -> np.ndarray:
        """`(..., ndim)` points after `warp`. Missing ones stay missing."""
        if warp is None:
            return points
        flat = points.reshape(-1, points.shape[-1]).astype(self.dtype)
        return warp.apply(Shape(flat)).points.reshape(points.shape)

    def determinants(self, points: np.ndarray, warp: Warp) -> np.ndarray:
        """By differences, since the exact Jacobian's kernels take longer to compile than a report to draw.

        Where a warp squeezes hard, differences may show a fold that is not there. Those points are redone.
        """
        ndim = points.shape[1]
        probes = (points[:, None] + self.size / 1000 * np.eye(ndim + 1, ndim, -1)).astype(self.dtype)
        before, after = (np.diff(p.astype(float), axis=1) for p in (probes, self.moved(probes, warp)))
        found = np.linalg.det(after) / np.linalg.det(before)
        if (doubtful := found < _TRUSTED_RATIO * np.median(abs(found))).any():
            found[doubtful] = np.linalg.det(to_host(warp.jacobian(probes[doubtful, 0])))
        return found

    def small_shape(self, shape: Shape) -> Shape:
        if shape not in self._reduced:
            self._reduced[shape] = reduced_shape(shape, self.resolution**2 // 20)
        return self._reduced[shape]

    def shape(self, shape: Shape, warp: Warp | None, colour: str) -> list[Mark]:
        """Landmarks as dots, and cells by their edges."""
        shape = self.small_shape(shape)
        points = self.moved(shape.points, warp)
        if shape.cells is None:
            return self.dots(points, colour)
        if shape.cells.shape[1] == 2:
            return [Lines(self.place(points[shape.cells]), colour, 1.8)]
        return self.edges(points[shape.cells[:, [0, 1, 2, 0]]], colour)

    def control_points(self, points: np.ndarray, momenta: np.ndarray | None = None) -> list[Mark]:
        shown = spread(len(points), 3000)
        marks = [] if momenta is None else self.arrows(points[shown], momenta[shown])
        return marks + self.dots(points[shown])
