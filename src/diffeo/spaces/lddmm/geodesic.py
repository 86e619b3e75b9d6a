"""Shooting: the paths of control points and momenta, and their reverse-mode derivative."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.launch import BLOCK
from diffeo.kernels.lddmm import geodesic as kernels
from diffeo.kernels.lddmm.tiles import enclose
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, Layout
from diffeo.spaces.lddmm.mesh import SPREAD_NANOSECONDS, Mesh
from diffeo.spaces.lddmm.tiles import boxes_around, empty_boxes, no_boxes

_FLOATS_TO_KEEP = 2**23
# By the bytes of a float. The adjoint may skip other pairs than the sums did, which float64 would notice.
_REACH_MARGINS = {4: 4, 8: 10}


class Geodesic(ABC):
    """A batch of geodesics up to `time`, each row in its own number of Runge-Kutta steps of order 4.

    `states` is `(rows, 5 * most_steps + 1, 2 * ndim, count)`, as `kernels.runge_kutta` lays them out. Those
    of steps that a row does not take hold its first positions, and no momenta.
    """

    def __init__(
        self, layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float
    ) -> None:
        self.layout, self.time, self.steps, self.tolerance = layout, time, steps, tolerance
        self.xp, self.dtype = namespace(momenta), momenta.dtype
        self.rows, self.most_steps = len(momenta), max(steps.tolist())
        self.device_steps = _on_device(steps.tobytes(), self.xp)
        self.states = layout.states(momenta, 5 * self.most_steps + 1)
        self._timing = self.device_steps, self.dtype.type(time)

    @abstractmethod
    def _retreat(self, cotangents: Array) -> None: ...

    def no_pulls(self, copies: int = 1) -> Array:
        """Zero cotangents for the states but the middles, `copies` times for each row."""
        return self.xp.zeros(
            (self.rows * copies, 4 * self.most_steps + 1, *self.states.shape[2:]), self.dtype
        )

    def pull_back(self, pulls: Array, geometry: bool) -> tuple[Array, Array]:
        """The gradients for momenta and, if asked, control points. `pulls` is used up."""
        self._retreat(pulls)
        restored, ndim = self.layout.restored, self.layout.ndim
        return restored(pulls[:, 0, ndim:]), restored(pulls[:, 0, :ndim]) if geometry else None

    @cached_property
    def reach(self) -> Array | None:
        """Each row's squared distance past which the kernel adds a negligible share of the tolerance."""
        if not self.layout.culls:
            return None
        largest = abs(self.states[:, 0, self.layout.ndim :]).max(axis=(1, 2)) * abs(self.time)
        return _REACH_MARGINS[self.dtype.itemsize] - math.log(self.tolerance) + 2 * self.xp.log1p(largest)

    @cached_property
    def boxes(self) -> Array:
        return boxes_around(self.states, self.layout.ndim, self.reach)

    @property
    def last_index(self) -> tuple[Any, Any]:
        """The index of each row's last state."""
        return (
            (slice(None), 4 * self.most_steps)
            if self.rows == 1
            else (self.xp.arange(self.rows), 4 * self.device_steps)
        )


class DirectGeodesic(Geodesic):
    """By sums over the pairs of control points that are within reach of each other."""

    def __init__(
        self, layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float
    ) -> None:
        super().__init__(layout, momenta, time, steps, tolerance)
        states = self.states
        self.boxes = empty_boxes(states, layout.ndim) if layout.culls else no_boxes(self.dtype, self.xp)
        arguments = states, self.boxes, *self._timing, layout.axes
        for first, last, cost in self._launches():
            self._enclose(first, last)
            kernels.shoot(self.rows, layout.count, states, first, last, *arguments, cost=cost)
        self._enclose(4 * self.most_steps, states.shape[1])

    def _enclose(self, first: int, last: int) -> None:
        if self.layout.culls:
            count = self.boxes.shape[2] * (last - first)
            enclose(self.rows, count, self.boxes, self.states, first, self.reach, cost=100)

    def _retreat(self, cotangents: Array) -> None:
        arguments = self.states, self.states, self.boxes, *self._timing, self.layout.axes
        for first, last, cost in self._launches():
            kernels.shoot_adjoint(
                self.rows, self.layout.count, cotangents, first, last, *arguments, cost=2 * cost
            )

    def _launches(self) -> list[tuple[int, int, float]]:
        """The first and last evaluation of each launch, and its cost for one control point."""
        evaluations, cost = 4 * self.most_steps, PAIR_NANOSECONDS * self.layout.neighbours
        if self.xp is np and self.layout.count <= BLOCK:
            return [(0, evaluations, cost * evaluations)]
        return [(first, first + 1, cost) for first in range(evaluations)]


class MeshGeodesic(Geodesic):
    """Through a lattice of `density` nodes per width. All rows take the same number of steps."""

    def __init__(
        self, layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float, density: float
    ) -> None:
        super().__init__(layout, momenta, time, steps, tolerance)
        self._density, self._cost = density, 2 * SPREAD_NANOSECONDS[layout.ndim - 1]
        self._kept: list[tuple[Mesh, Array] | None] = []
        for state in range(4 * self.most_steps):
            mesh, field = self._field(state)
            self._kept.append((mesh, field) if field.size * (state + 1) <= _FLOATS_TO_KEEP else None)
            arguments = field, mesh.guide, *self._timing, mesh.shape
            kernels.shoot_on_mesh(
                self.rows, layout.count, self.states, state, state + 1, *arguments, cost=self._cost
            )

    def _field(self, state: int) -> tuple[Mesh, Array]:
        mesh = Mesh(self.states[:, state, : self.layout.ndim], self._density, everywhere=False)
        jobs = _state_jobs(self.rows, state, self.dtype, self.xp)
        return mesh, mesh.blurred(mesh.deposited(self.states, self.states, *jobs))

    def _retreat(self, cotangents: Array) -> None:
        sizes, states = (self.rows, self.layout.count), self.states
        for done, state in enumerate(reversed(range(4 * self.most_steps))):
            mesh, field = self._kept[state] or self._field(state)
            pulled = mesh.spread(kernels.deposit_pulls, *sizes, states, cotangents, state, effort=4)
            arguments = states, (field, mesh.blurred(pulled)), mesh.guide, *self._timing, mesh.shape
            kernels.shoot_adjoint_on_mesh(*sizes, cotangents, done, done + 1, *arguments, cost=5 * self._cost)


@lru_cache(maxsize=64)
def _on_device(step_bytes: bytes, xp: Any) -> Array:
    return xp.array(np.frombuffer(step_bytes, np.int64))


@lru_cache(maxsize=64)
def _state_jobs(rows: int, state: int, dtype: np.dtype, xp: Any) -> tuple[Array, Array]:
    return xp.asarray([[[row, state, state]] for row in range(rows)], np.int64), xp.ones((rows, 1), dtype)
