"""A plane seen face on, or a volume as three slices side by side."""

from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.shape import Shape
from diffeo.plot.colours import BLUE, blend, intensity_colours, is_colour, ratio_colours, window
from diffeo.plot.reduce import reduced_image
from diffeo.plot.scene import Lines, Mark, Raster, Scene
from diffeo.plot.view import View
from diffeo.spaces.warp import Warp

_X, _Y, _Z = np.eye(3)
# The world's directions that point right and down in each slice. Scans are axial, coronal and sagittal.
_SCAN_SLICES = ((_X, _Y), (_X, -_Z), (_Y, -_Z))
_ARRAY_SLICES = ((_Z, _Y), (_Z, _X), (_Y, _X))
_LINE_SAMPLES = 49


class Pane(NamedTuple):
    """The scene's point p, inside `box`, shows the world's point `origin + p @ axes`."""

    origin: np.ndarray
    axes: np.ndarray
    box: np.ndarray

    def counts(self, spacing: float) -> np.ndarray:
        return np.maximum(np.ptp(self.box, axis=1) / spacing, 1).round().astype(int)

    def along(self, axis: int, count: int) -> np.ndarray:
        return np.linspace(self.box[axis, 0], self.box[axis, 1], count)

    def world(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.origin + x[..., None] * self.axes[0] + y[..., None] * self.axes[1]

    def centres(self, spacing: float) -> np.ndarray:
        """`(rows, columns, ndim)`: the centres of square pixels."""
        x, y = (self.along(k, 2 * n + 1)[1::2] for k, n in enumerate(self.counts(spacing)))
        return self.world(x, y[:, None])

    def rulings(self, spacing: float) -> np.ndarray:
        """`(lines, samples, ndim)`: the lines of a square grid."""
        x, y = (self.along(k, n + 1)[:, None] for k, n in enumerate(self.counts(spacing)))
        along_x, along_y = self.along(0, _LINE_SAMPLES), self.along(1, _LINE_SAMPLES)
        return np.concatenate([self.world(x, along_y), self.world(along_x, y)])

    def project(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ self.axes.T

    def depth(self, points: np.ndarray) -> np.ndarray:
        return (points - self.origin) @ np.cross(*self.axes)


class Sections(View):
    """`frame` is a grid's, or "chart" for x to the right and y upwards. Slices pass through `centre`."""

    def __init__(
        self, bounds: np.ndarray, resolution: int, frame: str, centre: np.ndarray | None = None
    ) -> None:
        super().__init__(bounds, resolution)
        self.y_down = frame != "chart" or len(bounds) == 3
        if len(bounds) == 2:
            order = [1, 0] if frame == "plain" else [0, 1]
            self.panes = [Pane(np.zeros(2), np.eye(2)[order], bounds[order])]
        else:
            self.panes = self._slices(frame, bounds.mean(axis=1) if centre is None else centre)
        boxes = np.array([pane.box for pane in self.panes])
        self.box = np.column_stack([boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0)])

    def _slices(self, frame: str, centre: np.ndarray) -> list[Pane]:
        panes, left = [], 0.0
        for axes in np.array(_ARRAY_SLICES if frame == "plain" else _SCAN_SLICES):
            box = np.sort(axes @ (self.bounds - centre[:, None]), axis=1)
            shift = np.array([left - box[0, 0], -box[1].mean()])
            panes.append(Pane(centre - shift @ axes, axes, box + shift[:, None]))
            left += np.ptp(box[0]) + 0.06 * self.size
        return panes

    def place(self, points: np.ndarray) -> np.ndarray:
        """A slice shows the lines that start near it."""
        if len(self.panes) == 1:
            return self.panes[0].project(points)
        near = [abs(pane.depth(points[:, 0])) <= self.size / 30 for pane in self.panes]
        return np.concatenate(
            [pane.project(points[rows]) for pane, rows in zip(self.panes, near, strict=True)]
        )

    def lattice(self, count: int) -> np.ndarray:
        centres = [pane.centres(self.size / count) for pane in self.panes]
        return np.concatenate([part.reshape(-1, len(self.bounds)) for part in centres], dtype=self.dtype)

    def data(self, thing: Data, warp: Warp | None = None, colour: str = BLUE) -> list[Mark]:
        if isinstance(thing, Image):
            return self._rasters(self._colours(thing, warp), self.resolution)
        if thing.ndim == 3 and thing.cells is not None and thing.cells.shape[1] == 3:
            return self._outlines(self.small_shape(thing), warp, colour)
        return self.shape(thing, warp, colour)

    def pair(self, first: Data, warp: Warp | None, second: Data) -> list[Mark]:
        if isinstance(first, Image) and isinstance(second, Image):
            colours = blend(self._colours(first, warp), self._colours(second, None))
            return self._rasters(colours, self.resolution)
        return super().pair(first, warp, second)

    def grid(self, warp: Warp, lines: int = 16, colour: str = BLUE) -> list[Mark]:
        rulings = [pane.rulings(self.size / lines) for pane in self.panes]
        moved = np.split(self.moved(np.concatenate(rulings), warp), np.cumsum([len(r) for r in rulings[:-1]]))
        marks: list[Mark] = []
        for pane, points in zip(self.panes, moved, strict=False):
            placed = pane.project(points)
            if len(self.panes) > 1:  # Keep each slice's lines out of its neighbours.
                placed[abs(placed[..., 0] - pane.box[0].mean()) > 0.51 * np.ptp(pane.box[0])] = np.nan
            marks.append(Lines(placed, colour, 0.8, 0.85))
        return marks

    def jacobian(self, warp: Warp) -> Scene:
        count = min(self.resolution, 128 if len(self.panes) == 1 else 64)
        colours, key = ratio_colours(self.determinants(self.lattice(count), warp))
        return self.scene(self._rasters(colours, count), key=key)

    def picture(self, image: Image) -> Image:
        """A 2D image as it is shown: one or three channels from 0 to 255, with rows running down."""
        pane = self.panes[0]
        counts = pane.counts(self.size / self.resolution)
        steps, affine = np.ptp(pane.box, axis=1) / counts, np.eye(3)
        affine[:2] = np.vstack(
            [(steps[:, None] * pane.axes)[::-1], (pane.box[:, 0] + steps / 2) @ pane.axes]
        ).T
        levels = self._colours(image, None).T[: 3 if is_colour(image) else 1].reshape(-1, *counts[::-1])
        return Image(
            np.ascontiguousarray(levels, np.float32), Grid(counts[::-1].tolist(), affine), channel_axis=0
        )

    def _colours(self, image: Image, warp: Warp | None) -> np.ndarray:
        """Only the pixels that are shown are warped, however large the image."""
        if image not in self._reduced:
            self._reduced[image] = reduced_image(image, self._pixel_in(image, warp)), window(image)
        small, (black, white) = self._reduced[image]
        origins = self.moved(self.lattice(self.resolution), warp and warp.inverse)
        values = resample(small.array[None], small.grid, origins[None], outside="auto")
        return intensity_colours(values[0], black, white)

    def _pixel_in(self, image: Image, warp: Warp | None) -> float:
        """A pixel's size in the image's world, whose units a warp may change."""
        return (self.size if warp is None else np.ptp(image.bounds, axis=1).max()) / self.resolution

    def _rasters(self, colours: np.ndarray, count: int) -> list[Mark]:
        marks: list[Mark] = []
        for pane in self.panes:
            columns, rows = pane.counts(self.size / count)
            pixels, colours = np.split(colours, [rows * columns])
            marks.append(Raster(pixels.reshape(rows, columns, 3), pane.box))
        return marks

    def _outlines(self, surface: Shape, warp: Warp | None, colour: str) -> list[Mark]:
        """Where each slice cuts the triangles."""
        starts = self.moved(surface.points, warp)[surface.cells]
        ends = np.roll(starts, 1, axis=1)
        marks: list[Mark] = []
        for pane in self.panes:
            near, far = pane.depth(starts), pane.depth(ends)
            cut = (near > 0) != (far > 0)
            points = starts[cut] + (near[cut] / (near - far)[cut])[:, None] * (ends - starts)[cut]
            marks.append(Lines(pane.project(points).reshape(-1, 2, 2), colour, 1.5))
        return marks
