"""Two ways to carry points along a geodesic: by direct sums over its control points, or through lattices."""

from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import LANES
from diffeo.kernels.lddmm import advection
from diffeo.kernels.lddmm.gaussian_sums import SHARES
from diffeo.kernels.lddmm.pulls import pull_by_pairs, pull_on_mesh, retreat_and_pull
from diffeo.kernels.lddmm.runge_kutta import rate_weight
from diffeo.kernels.threads import parallel_map, thread_count
from diffeo.spaces.lddmm.geodesic import Geodesic
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS
from diffeo.spaces.lddmm.mesh import SPREAD_NANOSECONDS, Mesh
from diffeo.spaces.lddmm.tiles import boxes_around

_PAIRS_PER_PIECE = 100_000  # In each evaluation. Fewer are not worth a thread.
_FEWEST_POINTS_PER_PIECE = 512
_MOST_PIECES = 8


class Leg(NamedTuple):
    """Some consecutive steps of the points, as `kernels.advection` records them."""

    trail: Array
    first_step: int
    steps: int


class Carrier(ABC):
    """Evaluates the field at the geodesic's steps and their middles if `by_halves`, else at its stages."""

    floats_per_step = 0  # The memory that a row's step takes besides its trail.

    def __init__(self, geodesic: Geodesic, inverse: bool, by_halves: bool) -> None:
        self.geodesic = geodesic
        self._course = geodesic.steps.tobytes(), inverse, by_halves
        self._timing = (
            geodesic.device_steps,
            geodesic.dtype.type(-geodesic.time if inverse else geodesic.time),
        )

    @abstractmethod
    def advance(self, leg: Leg, points: Array, moved: Array, units: Any) -> Any:
        """Fill in the trail and `moved`. Returns what `retreat` needs besides the trail."""

    @abstractmethod
    def retreat(self, leg: Leg, kept: Any, d_moved: Array, d_points: Array, pull: bool) -> Array | None:
        """Fill in `d_points`. Returns the pulls on the geodesic, which may be None unless `pull`."""


class DirectCarrier(Carrier):
    """Forwards it uses the geodesic's own stages, so that control points follow their paths exactly."""

    def __init__(self, geodesic: Geodesic, inverse: bool) -> None:
        super().__init__(geodesic, inverse, by_halves=inverse)

    def advance(self, leg: Leg, points: Array, moved: Array, units: Any) -> Any:
        geodesic, (rows, count, _), length = self.geodesic, moved.shape, 4 * leg.steps
        schedule = _schedule(*self._course, leg.first_step, length, geodesic.xp)
        field = geodesic.states, geodesic.boxes, schedule, *self._timing, geodesic.layout.axes
        cost = PAIR_NANOSECONDS * geodesic.layout.neighbours * length
        advection.advect(rows, count, leg.trail, 0, length, points, moved, units, *field, cost=cost)
        return field

    def retreat(self, leg: Leg, kept: Any, d_moved: Array, d_points: Array, pull: bool) -> Array | None:
        geodesic, (rows, count, ndim) = self.geodesic, d_moved.shape
        cotangents, arguments = geodesic.xp.empty_like(leg.trail), (d_moved, d_points, leg.trail, *kept)
        if geodesic.xp is np:
            return self._retreat_on_cpu(cotangents, arguments)
        advection.advect_adjoint(rows, count, cotangents, 0, 4 * leg.steps, *arguments)
        if not pull:
            return None
        pulls, boxes = geodesic.no_pulls(), boxes_around(leg.trail, ndim, geodesic.reach)
        pull_by_pairs(
            rows, geodesic.layout.count, pulls, cotangents, leg.trail, geodesic.states, boxes, *kept[2:]
        )
        return pulls

    def _retreat_on_cpu(self, cotangents: Array, arguments: tuple[Any, ...]) -> Array:
        """The pieces of a row, whose pulls are added up, depend on neither the batch nor the threads."""
        geodesic, layout, (rows, _, ndim, count) = self.geodesic, self.geodesic.layout, cotangents.shape
        worth = int(count * layout.neighbours) / _PAIRS_PER_PIECE
        pieces = max(1, min(int(worth), count // _FEWEST_POINTS_PER_PIECE, _MOST_PIECES))
        piece, pulls = LANES * -(-count // (pieces * LANES)), geodesic.no_pulls(pieces)
        shares = min(len(pulls), thread_count()) if rows * worth > 1 else 1

        def share(index: int) -> None:
            first, last = len(pulls) * index // shares, len(pulls) * (index + 1) // shares
            reactions = np.zeros((layout.count, 2 * ndim, SHARES), geodesic.dtype)
            retreat_and_pull(first, last, piece, pulls, reactions, cotangents, *arguments)

        parallel_map(share, range(shares))
        return pulls if pieces == 1 else pulls.reshape(rows, pieces, *pulls.shape[1:]).sum(axis=1)


class MeshCarrier(Carrier):
    """One lattice for each half step of each row, of `density` nodes per width."""

    def __init__(self, geodesic: Geodesic, inverse: bool, density: float) -> None:
        super().__init__(geodesic, inverse, by_halves=True)
        ndim = geodesic.layout.ndim
        self._mesh = Mesh(geodesic.states[:, :, :ndim], density, everywhere=True)
        self._cost = SPREAD_NANOSECONDS[ndim - 1]
        self.floats_per_step = 2 * geodesic.layout.lattice_floats(density, everywhere=True)

    def advance(self, leg: Leg, points: Array, moved: Array, units: Any) -> Any:
        (rows, count, _), mesh, states, length = moved.shape, self._mesh, self.geodesic.states, 4 * leg.steps
        jobs = _jobs(*self._course, leg.first_step, length, float(self._timing[1]), mesh.dtype, mesh.xp)
        lattices = mesh.blurred(mesh.deposited(states, states, jobs.frames, jobs.ones))
        field = lattices, mesh.guide, jobs.schedule, *self._timing, mesh.shape
        advection.advect_on_mesh(
            rows, count, leg.trail, 0, length, points, moved, units, *field, cost=self._cost * length
        )
        return jobs, field

    def retreat(self, leg: Leg, kept: Any, d_moved: Array, d_points: Array, pull: bool) -> Array | None:
        (rows, count, _), (jobs, field), mesh, geodesic = d_moved.shape, kept, self._mesh, self.geodesic
        cotangents, length = mesh.xp.empty_like(leg.trail), 4 * leg.steps
        cost = 2 * self._cost * length
        advection.advect_adjoint_on_mesh(
            rows, count, cotangents, 0, length, d_moved, d_points, leg.trail, *field, cost=cost
        )
        if not pull:
            return None
        forces = mesh.blurred(
            mesh.deposited(leg.trail, cotangents, jobs.forces, jobs.weights), transposed=True
        )
        pulls = geodesic.no_pulls()
        arguments = geodesic.states, jobs.schedule, jobs.frames, forces, mesh.guide, mesh.shape
        pull_on_mesh(rows, geodesic.layout.count, pulls, *arguments, cost=cost / 2)
        return pulls


@lru_cache(maxsize=64)
def _schedule(
    step_bytes: bytes, inverse: bool, by_halves: bool, first_step: int, length: int, xp: Any
) -> Array:
    """The state of the geodesic that each row uses at each evaluation, or -1."""
    steps = np.frombuffer(step_bytes, np.int64)[:, None]
    states = evaluation = 4 * first_step + np.arange(length, dtype=np.int64)
    if by_halves:
        halves = 2 * steps - (evaluation + 1) // 2 if inverse else (evaluation + 1) // 2
        states = np.where(halves % 2, 4 * steps.max() + 1 + halves // 2, 2 * halves)
    return xp.asarray(np.where(evaluation < 4 * steps, states, -1))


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
