"""One dimension, seen as graphs of functions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.kernels.devices import to_host
from diffeo.plot.colours import BLUE, GREY, ORANGE, SERIES
from diffeo.plot.scene import Dots, Lines, Mark, Scene, box_around, chart, curves, spread
from diffeo.plot.view import View
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp


class Graph(View):
    """One `channel` of signals, or all, against time, in a range of values that holds `things`."""

    def __init__(
        self, bounds: np.ndarray, resolution: int, things: Sequence[Data] = (), channel: int | None = None
    ) -> None:
        super().__init__(bounds, resolution)
        self.channel = channel
        values = [self._samples(thing)[1].reshape(-1, 1) for thing in things] or [np.array([[0], [1]])]
        self.box = np.vstack([bounds, box_around(np.concatenate(values), margin=0.06)])

    def scene(self, marks: list[Mark], **extras: Any) -> Scene:
        name = "value" if self.channel is None else f"channel {self.channel + 1}"
        return super().scene(marks, labels=("time", name), **extras)

    def place(self, points: np.ndarray) -> np.ndarray:
        return curves(points[..., 0], self.box[1, 0] + 0.02 * np.ptp(self.box[1]))

    def data(self, thing: Data, warp: Warp | None = None, colour: str = BLUE) -> list[Mark]:
        times, values = self._samples(thing)
        points = curves(self.moved(times, warp)[:, 0], values)
        if isinstance(thing, Shape):
            return [Dots(points[0], colour)]
        colours = [colour] if len(points) == 1 else SERIES
        return [Lines(line[None], colours[k % len(colours)], 1.6) for k, line in enumerate(points)]

    def grid(self, warp: Warp, lines: int = 16, colour: str = BLUE) -> list[Mark]:
        return [Lines(self._uprights(self.moved(self.lattice(lines + 1), warp)), colour, 0.7, 0.35)]

    def edges(self, segments: np.ndarray, colour: str) -> list[Mark]:
        return [Lines(self._uprights(np.unique(segments)), colour, 0.8)]

    def arrows(self, points: np.ndarray, vectors: np.ndarray, colour: str = ORANGE) -> list[Mark]:
        return [Lines(self.place(np.stack([points, points + vectors], axis=1)), colour, 1.5)]

    def lattice(self, count: int) -> np.ndarray:
        return np.linspace(self.bounds[:, 0], self.bounds[:, 1], count, dtype=self.dtype)

    def warps(self, warps: Sequence[Warp], colour: str = BLUE) -> Scene:
        """The graph of each warp, beside that of the identity."""
        times = self.lattice(self.resolution)
        return self._functions([self.moved(times, w)[:, 0] for w in warps], times.T, "warped time", colour)

    def jacobian(self, warp: Warp) -> Scene:
        return self._functions([self.determinants(self.lattice(self.resolution), warp)], 1.0, "slope", BLUE)

    def velocity(self, space: Space, params: np.ndarray, count: int = 16, colour: str = ORANGE) -> Scene:
        velocities = to_host(space.velocity(params, self.lattice(self.resolution)))
        return self._functions([velocities[:, 0]], 0.0, "velocity", colour)

    def trajectories(self, paths: np.ndarray, times: np.ndarray, colour: str = BLUE) -> Scene:
        return chart([Lines(curves(paths[..., 0], times), colour)], "position", "time along the warp")

    def _functions(self, values: list[np.ndarray], neutral: Any, label: str, colour: str) -> Scene:
        times = self.lattice(self.resolution)[:, 0]
        lines = Lines(curves(times, np.array(values)), colour, 1.4, max(0.3, len(values) ** -0.3))
        return chart([Lines(curves(times, neutral), GREY), lines], "time", label)

    def _uprights(self, times: np.ndarray) -> np.ndarray:
        return curves(times.reshape(-1, 1), self.box[1])

    def _samples(self, thing: Data) -> tuple[np.ndarray, np.ndarray]:
        """`(n, 1)` times and `(channels, n)` values. A landmark's value is its number."""
        if isinstance(thing, Shape):
            shown = spread(len(thing.points), 4 * self.resolution)
            return thing.points[shown], shown[None]
        shown = spread(thing.grid.size, 4 * self.resolution)
        channels = slice(None) if self.channel is None else [self.channel]
        return thing.grid.to_world(shown[:, None]), to_host(thing.channels())[channels][:, shown]
