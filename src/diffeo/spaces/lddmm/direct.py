"""Carrying points along a geodesic by direct sums over its control points."""

from functools import lru_cache
from typing import Any

import numpy as np

from diffeo.kernels.advection import advect, advect_adjoint, pull_frames
from diffeo.kernels.devices import Array
from diffeo.spaces.lddmm.geodesic import Geodesic
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, boxes_around


class DirectCarrier:
    """Forwards it uses the geodesic's own stages, so that control points follow their paths exactly."""

    floats_per_step = 0

    def __init__(self, geodesic: Geodesic, inverse: bool) -> None:
        self.geodesic, self.inverse = geodesic, inverse
        self.frames = geodesic.half_steps if inverse else geodesic.states
        self.boxes = (
            boxes_around(self.frames, geodesic.layout.ndim, geodesic.reach) if inverse else geodesic.boxes
        )
        time = geodesic.dtype.type(-geodesic.time if inverse else geodesic.time)
        self._timing = geodesic.device_steps, time, geodesic.layout.axes

    def advance(self, trail: Array, first_step: int) -> Any:
        """Fill in `trail` from its first state. Returns what `retreat` needs besides the trail."""
        rows, states, _, count = trail.shape
        geodesic = self.geodesic
        schedule = _schedule(geodesic.steps.tobytes(), first_step, states - 1, self.inverse, geodesic.xp)
        cost = PAIR_NANOSECONDS * geodesic.layout.neighbours * (states - 1)
        advect(rows, count, trail, 0, states - 1, self.frames, self.boxes, schedule, *self._timing, cost=cost)
        return schedule

    def retreat(self, cotangents: Array, trail: Array, schedule: Any, pulls: Array | None) -> None:
        """Fill in the trail's `cotangents` from the last, and add those of `frames` to `pulls`."""
        rows, states, ndim, count = trail.shape
        layout, timing = self.geodesic.layout, (schedule, *self._timing)
        cost = PAIR_NANOSECONDS * layout.neighbours * (states - 1)
        advect_adjoint(
            rows, count, cotangents, 0, states - 1, trail, self.frames, self.boxes, *timing, cost=cost
        )
        if pulls is not None:
            boxes = boxes_around(trail, ndim, self.geodesic.reach)
            cost *= max(count, 1) / layout.count
            pull_frames(rows, layout.count, pulls, cotangents, trail, self.frames, boxes, *timing, cost=cost)

    def state_cotangents(self, pulls: Array) -> Array:
        return self.geodesic.from_half_steps(pulls) if self.inverse else pulls


@lru_cache(maxsize=64)
def _schedule(step_bytes: bytes, first_step: int, evaluations: int, inverse: bool, xp: Any) -> Array:
    """The frame that each row uses at each evaluation, or -1."""
    steps = np.frombuffer(step_bytes, np.int64)[:, None]
    evaluation = 4 * first_step + np.arange(evaluations)
    frames = 2 * steps - (evaluation + 1) // 2 if inverse else evaluation
    return xp.asarray(np.where(evaluation < 4 * steps, frames, -1))
