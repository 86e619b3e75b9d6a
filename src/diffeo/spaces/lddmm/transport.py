"""The flow of points along a geodesic and its pullback, in bounded memory."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, kernel_ready
from diffeo.kernels.lddmm.advection import SHORT_TRAIL
from diffeo.spaces.lddmm.carriers import Carrier, Leg
from diffeo.spaces.lddmm.geodesic import Geodesic
from diffeo.spaces.lddmm.tiles import Sorting
from diffeo.spaces.space import Flow, Gradients

# A row whose steps need more floats than this is cut into legs, which the pullback does again one by one.
_FLOATS_PER_LEG = 2**24


class Transport:
    """Carries `(rows or 1, n, ndim)` points to `moved`. `units` are their origin and kernel width."""

    def __init__(self, carrier: Carrier, points: Array, units: Any, record: bool = False) -> None:
        self._carrier, self._units = carrier, units
        _, count, ndim = points.shape
        self._leg_steps = max(1, _FLOATS_PER_LEG // (4 * count * ndim + carrier.floats_per_step + 1))
        self._starts: list[Array] = []
        self._recorded: tuple[Leg, Any] | None = None
        steps = carrier.geodesic.most_steps
        for index, first_step in enumerate(range(0, steps, self._leg_steps)):
            self._starts.append(points)
            points, self._recorded = self._travel(index, record and first_step + self._leg_steps >= steps)
        self.moved = points

    def _travel(self, index: int, record: bool) -> tuple[Array, Any]:
        """Where a leg ends, and if it is recorded, the leg with what the carrier keeps of it."""
        geodesic, start, first_step = self._carrier.geodesic, self._starts[index], index * self._leg_steps
        steps, (_, count, ndim) = min(self._leg_steps, geodesic.most_steps - first_step), start.shape
        trail = geodesic.xp.empty(
            (geodesic.rows, 4 * steps + 1 if record else SHORT_TRAIL, ndim, count), geodesic.dtype
        )
        leg, end = (
            Leg(trail, first_step, steps),
            geodesic.xp.empty((geodesic.rows, count, ndim), geodesic.dtype),
        )
        kept = self._carrier.advance(leg, start, end, self._units)
        return end, (leg, kept) if record else None

    def pullback(
        self, cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
    ) -> Gradients:
        geodesic, recorded, pulls = self._carrier.geodesic, self._recorded, None
        d_points = kernel_ready(cotangent, geodesic.dtype, geodesic.xp)
        for index in reversed(range(len(self._starts))):
            leg, kept = recorded or self._travel(index, record=True)[1]
            d_moved, d_points = d_points, geodesic.xp.empty_like(d_points)
            found = self._carrier.retreat(leg, kept, d_moved, d_points, params or geometry)
            pulls = found if pulls is None else pulls + found
            leg = kept = recorded = None  # Frees their memory for the next.
        if not (params or geometry):
            return Gradients(points=d_points)
        d_params, d_geometry = geodesic.pull_back(pulls, geometry)
        return Gradients(d_params, d_points if points else None, d_geometry)


def carried(carrier: Carrier, points: Array, record: bool) -> Flow:
    """The flow of `(rows or 1, n, ndim)` world points."""
    transport = Transport(carrier, points, carrier.geodesic.layout.units(points.dtype), record)
    return Flow(transport.moved, transport.pullback)


def carried_in_order(carrier: Carrier, points: np.ndarray, record: bool) -> Flow:
    """`carried`, with neighbours next to each other on the way."""
    sorting = Sorting(points)
    moved, sorted_pullback = carried(carrier, sorting.applied(points), record)

    def pullback(cotangent: Array, **wanted: bool) -> Gradients:
        found = sorted_pullback(sorting.applied(cotangent), **wanted)
        return found if found.points is None else found._replace(points=sorting.undone(found.points))

    return Flow(sorting.undone(moved), pullback)


def own_flow(geodesic: Geodesic, points: Array, general_flow: Callable[[], Flow]) -> Flow:
    """The flow of the control points themselves. Only telling points from geometry needs `general_flow`."""
    layout, general_flow = geodesic.layout, cache(general_flow)
    shifts = (geodesic.states[geodesic.last_index] - geodesic.states[:, 0])[:, : layout.ndim]

    def pullback(
        cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
    ) -> Gradients:
        cotangents = geodesic.no_pulls()
        cotangents[(*geodesic.last_index, slice(layout.ndim))] = layout.arranged(cotangent)
        d_params, d_both = geodesic.pull_back(cotangents, points or geometry)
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
