"""Two ways to carry points along a geodesic: by direct sums over its control points, or through lattices."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from diffeo.kernels import advection
from diffeo.kernels.devices import Array
from diffeo.kernels.mesh import pull_frames_on_mesh
from diffeo.kernels.runge_kutta import rate_weight
from diffeo.spaces.lddmm.geodesic import Geodesic
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, boxes_around
from diffeo.spaces.lddmm.mesh import SPREAD_NANOSECONDS, Mesh


class Carrier(ABC):
    """Evaluates the field of `frames`: the geodesic's half steps if `by_halves`, else its own stages."""

    floats_per_step = 0  # The memory that a row's step takes besides its trail.

    def __init__(self, geodesic: Geodesic, inverse: bool, by_halves: bool) -> None:
        self.geodesic, self._by_halves = geodesic, by_halves
        self.frames = geodesic.half_steps if by_halves else geodesic.states
        self._course = geodesic.steps.tobytes(), inverse, by_halves
        self._timing = (
            geodesic.device_steps,
            geodesic.dtype.type(-geodesic.time if inverse else geodesic.time),
        )

    @abstractmethod
    def advance(self, trail: Array, first_step: int) -> Any:
        """Fill in `trail` from its first state. Returns what `retreat` needs besides the trail."""

    @abstractmethod
    def retreat(self, cotangents: Array, trail: Array, kept: Any, pulls: Array | None) -> None:
        """Fill in the trail's `cotangents` from the last, and add those of `frames` to `pulls`."""

    def state_cotangents(self, pulls: Array) -> Array:
        return self.geodesic.from_half_steps(pulls) if self._by_halves else pulls


class DirectCarrier(Carrier):
    """Forwards it uses the geodesic's own stages, so that control points follow their paths exactly."""

    def __init__(self, geodesic: Geodesic, inverse: bool) -> None:
        super().__init__(geodesic, inverse, by_halves=inverse)
        self._boxes = (
            boxes_around(self.frames, geodesic.layout.ndim, geodesic.reach) if inverse else geodesic.boxes
        )

    def advance(self, trail: Array, first_step: int) -> Any:
        rows, states, _, count = trail.shape
        layout = self.geodesic.layout
        timing = (
            _schedule(*self._course, first_step, states - 1, self.geodesic.xp),
            *self._timing,
            layout.axes,
        )
        cost = PAIR_NANOSECONDS * layout.neighbours * (states - 1)
        advection.advect(rows, count, trail, 0, states - 1, self.frames, self._boxes, *timing, cost=cost)
        return timing, cost

    def retreat(self, cotangents: Array, trail: Array, kept: Any, pulls: Array | None) -> None:
        (rows, states, ndim, count), (timing, cost) = trail.shape, kept
        arguments = trail, self.frames, self._boxes, *timing
        advection.advect_adjoint(rows, count, cotangents, 0, states - 1, *arguments, cost=cost)
        if pulls is not None:
            sources = self.frames.shape[3]
            arguments = trail, self.frames, boxes_around(trail, ndim, self.geodesic.reach), *timing
            advection.pull_frames(
                rows, sources, pulls, cotangents, *arguments, cost=cost * (count + 1) / sources
            )


class MeshCarrier(Carrier):
    """One lattice for each half step of each row, of `density` nodes per width."""

    def __init__(self, geodesic: Geodesic, inverse: bool, density: float) -> None:
        super().__init__(geodesic, inverse, by_halves=True)
        ndim, frames = geodesic.layout.ndim, self.frames
        if geodesic.rows > 1:
            frames = frames[geodesic.xp.arange(frames.shape[1]) <= 2 * geodesic.device_steps[:, None]]
        self._mesh = Mesh(frames[..., :ndim, :], density, everywhere=True)
        self._cost = SPREAD_NANOSECONDS[ndim - 1]
        self.floats_per_step = 2 * geodesic.layout.lattice_floats(density, everywhere=True)

    def advance(self, trail: Array, first_step: int) -> Any:
        (rows, states, _, count), mesh = trail.shape, self._mesh
        jobs = _jobs(*self._course, first_step, states - 1, float(self._timing[1]), mesh.dtype, mesh.xp)
        fields = mesh.blurred(mesh.deposited(self.frames, self.frames, jobs.frames, jobs.ones))
        arguments = fields, mesh.guide, jobs.schedule, *self._timing, mesh.shape
        advection.advect_on_mesh(rows, count, trail, 0, states - 1, *arguments, cost=self._cost * states)
        return jobs, arguments

    def retreat(self, cotangents: Array, trail: Array, kept: Any, pulls: Array | None) -> None:
        (rows, states, _, count), (jobs, arguments), mesh = trail.shape, kept, self._mesh
        cost = 2 * self._cost
        advection.advect_adjoint_on_mesh(
            rows, count, cotangents, 0, states - 1, trail, *arguments, cost=cost * states
        )
        if pulls is not None:
            forces = mesh.blurred(
                mesh.deposited(trail, cotangents, jobs.forces, jobs.weights), transposed=True
            )
            arguments = self.frames, jobs.frames, forces, mesh.guide, mesh.shape
            pull_frames_on_mesh(len(jobs.frames), self.frames.shape[3], pulls, *arguments, cost=cost)


@lru_cache(maxsize=64)
def _schedule(
    step_bytes: bytes, inverse: bool, by_halves: bool, first_step: int, length: int, xp: Any
) -> Array:
    """The frame that each row uses at each evaluation, or -1."""
    steps = np.frombuffer(step_bytes, np.int64)[:, None]
    evaluation = 4 * first_step + np.arange(length, dtype=np.int64)
    frames = (evaluation + 1) // 2 if by_halves else evaluation
    return xp.asarray(np.where(evaluation < 4 * steps, 2 * steps - frames if inverse else frames, -1))


class _Jobs(NamedTuple):
    """Which lattice each evaluation reads, and what `deposit` spreads on each: momenta, or forces."""

    schedule: Array
    frames: Array
    ones: Array
    forces: Array
    weights: Array


@lru_cache(maxsize=64)
def _jobs(
    step_bytes: bytes,
    inverse: bool,
    by_halves: bool,
    first_step: int,
    length: int,
    time: float,
    dtype: Any,
    xp: Any,
) -> _Jobs:
    frames = _schedule(step_bytes, inverse, by_halves, first_step, length, np)
    rows, states = np.nonzero(frames >= 0)
    used = frames[rows, states]
    is_new = np.append(True, (used[1:] != used[:-1]) | (rows[1:] != rows[:-1]))
    lattices, slots = np.cumsum(is_new) - 1, 1 - is_new
    schedule = np.full_like(frames, -1)
    schedule[rows, states] = lattices
    forces, weights = np.zeros((lattices[-1] + 1, 2, 3), np.int64), np.zeros((lattices[-1] + 1, 2), dtype)
    forces[lattices, slots] = np.stack([rows, states, states + 1], axis=1)
    one_step = np.array([rate_weight(stage, time, 1) for stage in range(4)])
    weights[lattices, slots] = one_step[states & 3] / np.frombuffer(step_bytes, np.int64)[rows]
    momenta = np.stack([rows, used, used], axis=1)[is_new, None].copy()
    return _Jobs(*map(xp.asarray, (schedule, momenta, np.ones((len(momenta), 1), dtype), forces, weights)))
