"""The flow of points along a geodesic and its pullback, in bounded memory."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array
from diffeo.spaces.lddmm.carriers import Carrier
from diffeo.spaces.lddmm.geodesic import Geodesic
from diffeo.spaces.lddmm.layout import interleaved
from diffeo.spaces.space import Flow, Gradients

# A row whose steps need more floats than this is cut into legs, which the pullback does again one by one.
_FLOATS_PER_LEG = 2**24


class Transport:
    """Carries `(rows, ndim, n)` positions in the kernels' units. `shifts` is how far they move."""

    def __init__(self, carrier: Carrier, position: Array) -> None:
        self.carrier, self.geodesic = carrier, carrier.geodesic
        geodesic, (_, ndim, count) = self.geodesic, position.shape
        self._leg_steps = max(1, _FLOATS_PER_LEG // (4 * count * ndim + carrier.floats_per_step + 1))
        self._starts = []
        for leg in range(-(-geodesic.most_steps // self._leg_steps)):
            self._last_leg: Any = None  # Frees its memory for the next.
            self._starts.append(position)
            self._last_leg = self._travel(leg)
            position = self._last_leg[0][:, -1].copy()
        position -= self._starts[0]
        self.shifts = position

    def _travel(self, leg: int) -> Any:
        geodesic, start, first_step = self.geodesic, self._starts[leg], leg * self._leg_steps
        steps = min(self._leg_steps, geodesic.most_steps - first_step)
        trail = geodesic.xp.empty((geodesic.rows, 4 * steps + 1, *start.shape[1:]), geodesic.dtype)
        trail[:, 0] = start
        return trail, self.carrier.advance(trail, first_step)

    def pullback(
        self, cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
    ) -> Gradients:
        xp, carrier = self.geodesic.xp, self.carrier
        pulls = xp.zeros(carrier.frames.shape, cotangent.dtype) if params or geometry else None
        force = cotangent.transpose(0, 2, 1)
        for leg in reversed(range(len(self._starts))):
            trail, kept = self._last_leg if leg == len(self._starts) - 1 else self._travel(leg)
            cotangents = xp.empty_like(trail)
            cotangents[:, -1] = force
            carrier.retreat(cotangents, trail, kept, pulls)
            force = cotangents[:, 0].copy()
            del trail, kept, cotangents
        d_points = interleaved(force) if points else None
        if pulls is None:
            return Gradients(points=d_points)
        d_geometry, d_params = self.geodesic.pull_back(carrier.state_cotangents(pulls))
        return Gradients(d_params, d_points, d_geometry)


def carried(carrier: Carrier, points: Array) -> Flow:
    """The flow of `(rows or 1, n, ndim)` world points."""
    layout = carrier.geodesic.layout
    transport = Transport(carrier, layout.placed(points))
    moved = interleaved(transport.shifts, layout.width)
    moved += points
    return Flow(moved, transport.pullback)


def own_flow(geodesic: Geodesic, points: Array, general_flow: Callable[[], Flow]) -> Flow:
    """The flow of the control points themselves. Only telling points from geometry needs `general_flow`."""
    layout, general_flow = geodesic.layout, cache(general_flow)
    shifts = (geodesic.states[geodesic.last_index] - geodesic.states[:, 0])[:, : layout.ndim]

    def pullback(
        cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
    ) -> Gradients:
        cotangents = geodesic.xp.zeros_like(geodesic.states)
        cotangents[(*geodesic.last_index, slice(layout.ndim))] = layout.arranged(cotangent)
        d_both, d_params = geodesic.pull_back(cotangents)
        if not (points or geometry):
            return Gradients(d_params)
        d_points = general_flow().pullback(cotangent, params=False, points=True).points
        return Gradients(d_params, d_points, d_both - d_points)

    return Flow(points + layout.restored(shifts, layout.width), pullback)


def in_float32(flow: Flow) -> Flow:
    """A float64 flow, for a caller that works in float32."""
    wide_pullback = flow.pullback

    def pullback(cotangent: Array, **wanted: bool) -> Gradients:
        found = wide_pullback(cotangent.astype(np.float64), **wanted)
        return Gradients(*(part if part is None else part.astype(np.float32) for part in found))

    return Flow(flow.moved.astype(np.float32), pullback)
