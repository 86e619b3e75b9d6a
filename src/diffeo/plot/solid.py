"""Points, curves and surfaces in three dimensions, seen from outside."""

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.plot.colours import BLUE, ratio_colours, rgb
from diffeo.plot.scene import Mark, Scene, Surface, box_around
from diffeo.plot.sections import Sections
from diffeo.plot.view import View
from diffeo.spaces.warp import Warp

_TURN, _TILT = np.radians([32, 20])


class Solid(View):
    """A camera that looks at `points` (default: the box) from a little aside of their broadest side."""

    def __init__(self, bounds: np.ndarray, resolution: int, points: np.ndarray | None = None) -> None:
        super().__init__(bounds, resolution)
        self.centre, self.rotation = bounds.mean(axis=1), _camera(np.ptp(bounds, axis=1))
        points = Grid.spanning(bounds, (2, 2, 2)).points() if points is None else points
        self.box = box_around(self.place(points)) + 0.07 * self.size * np.array([-1, 1])

    def place(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.rotation.T

    def lattice(self, count: int) -> np.ndarray:
        return Grid.spanning(self.bounds, [max(count // 2, 2)] * 3).points(self.dtype)

    def data(self, thing: Data, warp: Warp | None = None, colour: str = BLUE) -> list[Mark]:
        if not isinstance(thing, Shape):
            raise InputError("A volume cannot be drawn over a shape. Pass the volume as over=.")
        small = self.small_shape(thing)
        if small.cells is None or small.cells.shape[1] == 2:
            return self.shape(thing, warp, colour)
        tint = np.rint(0.7 * rgb(colour) + 0.3 * 255).astype(np.uint8)
        colours = np.broadcast_to(tint, small.points.shape)
        return [Surface(self.place(self.moved(small.points, warp)), small.cells, colours)]

    def painted(self, surface: Shape, warp: Warp) -> Scene:
        """A surface, coloured by the Jacobian determinant of `warp`."""
        small = self.small_shape(surface)
        if small.cells is None or small.cells.shape[1] == 2:
            return self.jacobian(warp)
        colours, key = ratio_colours(self.determinants(np.nan_to_num(small.points), warp))
        return self.scene([Surface(self.place(small.points), small.cells, colours)], key=key)

    def grid(self, warp: Warp, lines: int = 16, colour: str = BLUE) -> list[Mark]:
        """The grids of the three middle planes."""
        rulings = [pane.rulings(2 * self.size / lines) for pane in self.sections().panes]
        return self.edges(self.moved(np.concatenate(rulings), warp), colour)

    def jacobian(self, warp: Warp) -> Scene:
        return self.sections().jacobian(warp)

    def sections(self) -> Sections:
        return Sections(self.bounds, self.resolution, "chart")


def _camera(sides: np.ndarray) -> np.ndarray:
    """The rotation into a scene's axes. z is upright, unless the box is flat along it."""
    depth = int(np.argmin(sides * [1.0, 0.99, 1.3]))
    up = 1 if depth == 2 else 2
    upright, towards = np.eye(3)[up], np.eye(3)[depth] * (-1 if depth == 1 else 1)
    towards = np.cos(_TURN) * towards + np.sin(_TURN) * np.cross(upright, towards)
    right = np.cross(upright, towards)
    towards = np.cos(_TILT) * towards + np.sin(_TILT) * upright
    return np.array([right, np.cross(towards, right), towards])
