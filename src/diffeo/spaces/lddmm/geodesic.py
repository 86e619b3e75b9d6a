"""Shooting: the paths of control points and momenta, and their reverse-mode derivative."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from diffeo.kernels import geodesic as kernels
from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.launch import BLOCK
from diffeo.kernels.tiles import enclose
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, Layout, boxes_around, empty_boxes
from diffeo.spaces.lddmm.mesh import SPREAD_NANOSECONDS, Mesh

_FLOATS_TO_KEEP = 2**23


class Geodesic(ABC):
    """A batch of geodesics up to `time`, each row in its own number of Runge-Kutta steps of order 4.

    `states` is `(rows, 4 * most_steps + 1, 2 * ndim, count)`. A row's states past its own last are zero.
    """

    def __init__(
        self, layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float
    ) -> None:
        self.layout, self.time, self.steps, self.tolerance = layout, time, steps, tolerance
        self.xp, self.dtype = namespace(momenta), momenta.dtype
        self.rows, self.most_steps = len(momenta), max(steps.tolist())
        self.device_steps = _on_device(steps.tobytes(), self.xp)
        self.states = layout.states(momenta * (1 / layout.width), 4 * self.most_steps + 1)
        self._timing = self.device_steps, self.dtype.type(time)

    @abstractmethod
    def _retreat(self, cotangents: Array) -> None: ...

    def pull_back(self, cotangents: Array) -> tuple[Array, Array]:
        """The gradients for control points and momenta, from cotangents of `states`, which are used up."""
        self._retreat(cotangents)
        layout = self.layout
        return layout.restored(cotangents[:, 0, : layout.ndim]), layout.restored(
            cotangents[:, 0, layout.ndim :]
        )

    @cached_property
    def reach(self) -> Array | None:
        """Each row's squared distance past which the kernel adds a negligible share of the tolerance."""
        if not self.layout.culls:
            return None
        largest = abs(self.states[:, 0, self.layout.ndim :]).max(axis=(1, 2)) * abs(self.time)
        return 3 - math.log(self.tolerance) + 2 * self.xp.log1p(largest)

    @cached_property
    def boxes(self) -> Array:
        return boxes_around(self.states, self.layout.ndim, self.reach)

    @property
    def last_index(self) -> tuple[Any, Any]:
        """The index of each row's last state."""
        return (slice(None), -1) if self.rows == 1 else (self.xp.arange(self.rows), 4 * self.device_steps)

    @cached_property
    def half_steps(self) -> Array:
        """The states at every half step, by the scheme's continuous extension."""
        states = self.states
        halves = self.xp.empty((self.rows, 2 * self.most_steps + 1, *states.shape[2:]), self.dtype)
        halves[:, ::2] = states[:, ::4]
        halves[:, 1::2] = 0.5 * (states[:, 1::4] + states[:, 2::4]) + 0.25 * (
            states[:, 3::4] - states[:, 4::4]
        )
        return halves

    def from_half_steps(self, pulls: Array) -> Array:
        """The cotangents of `states`, from those of `half_steps`."""
        cotangents = self.xp.empty_like(self.states)
        cotangents[:, ::4] = pulls[:, ::2]
        cotangents[:, 1::4] = cotangents[:, 2::4] = 0.5 * pulls[:, 1::2]
        cotangents[:, 3::4] = 0.25 * pulls[:, 1::2]
        cotangents[:, 4::4] -= cotangents[:, 3::4]
        return cotangents


class DirectGeodesic(Geodesic):
    """By sums over the pairs of control points that are within reach of each other."""

    def __init__(
        self, layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float
    ) -> None:
        super().__init__(layout, momenta, time, steps, tolerance)
        states = self.states
        if layout.culls:
            self.boxes = empty_boxes(states, layout.ndim)
        arguments = states, self.boxes, *self._timing, layout.axes
        for first, last, cost in self._launches():
            if layout.culls:
                count = self.boxes.shape[2] * (last - first)
                enclose(self.rows, count, self.boxes, states, first, self.reach, cost=100)
            kernels.shoot(self.rows, layout.count, states, first, last, *arguments, cost=cost)

    def _retreat(self, cotangents: Array) -> None:
        arguments = self.states, self.states, self.boxes, *self._timing, self.layout.axes
        for first, last, cost in self._launches():
            kernels.shoot_adjoint(
                self.rows, self.layout.count, cotangents, first, last, *arguments, cost=2 * cost
            )

    def _launches(self) -> Iterator[tuple[int, int, float]]:
        evaluations = 4 * self.most_steps
        together = evaluations if self.xp is np and self.layout.count <= BLOCK else 1
        cost = PAIR_NANOSECONDS * self.layout.neighbours * together
        return ((first, first + together, cost) for first in range(0, evaluations, together))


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
