"""Shooting: the paths of control points and momenta, and their reverse-mode derivative."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.geodesic import shoot, shoot_adjoint
from diffeo.kernels.launch import BLOCK, Kernel
from diffeo.kernels.tiles import enclose
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, Layout, empty_boxes, no_boxes


class Geodesic:
    """A batch of geodesics up to `time`, each row in its own number of Runge-Kutta steps of order 4.

    `states` is `(rows, 4 * most_steps + 1, 2 * ndim, count)`. A row's states past its own last are zero.
    """

    def __init__(
        self, layout: Layout, momenta: Array, time: float, steps: np.ndarray, tolerance: float
    ) -> None:
        self.layout, self.time, self.steps, self.tolerance = layout, time, steps, tolerance
        self.xp, self.dtype = namespace(momenta), momenta.dtype
        self.rows, self.most_steps = len(momenta), int(steps.max())
        self.device_steps = self.xp.asarray(steps)
        self.states = layout.states(momenta, 4 * self.most_steps + 1)
        self.states[:, 0, layout.ndim :] *= 1 / layout.width
        self.boxes = empty_boxes(self.states, layout.ndim) if layout.culls else no_boxes(self.dtype, self.xp)
        for first, last in self._launches():
            if layout.culls:
                enclose(
                    self.rows, self.boxes.shape[2], self.boxes, self.states, first, last, self.reach, cost=100
                )
            self._run(shoot, 1.0, self.states, first, last)

    @cached_property
    def largest_momenta(self) -> Array:
        """`(rows,)`: the largest component times the duration, in widths."""
        return abs(self.states[:, 0, self.layout.ndim :]).max(axis=(1, 2)) * abs(self.time)

    @cached_property
    def reach(self) -> Array | None:
        """Each row's squared distance past which the kernel adds a negligible share of the tolerance."""
        if not self.layout.culls:
            return None
        return 4 - math.log(self.tolerance) + 2 * self.xp.log1p(self.largest_momenta)

    @property
    def last_index(self) -> tuple[Array, Array]:
        """The index of each row's last state."""
        return self.xp.arange(self.rows), 4 * self.device_steps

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

    def pull_back(self, cotangents: Array) -> tuple[Array, Array]:
        """The gradients for control points and momenta, from cotangents of `states`, which are used up."""
        for first, last in self._launches():
            self._run(shoot_adjoint, 2.0, cotangents, first, last, self.states)
        layout = self.layout
        return layout.restored(cotangents[:, 0, : layout.ndim]), layout.restored(
            cotangents[:, 0, layout.ndim :]
        )

    def _launches(self) -> Iterator[tuple[int, int]]:
        evaluations = 4 * self.most_steps
        together = evaluations if self.xp is np and self.layout.count <= BLOCK else 1
        return ((first, first + together) for first in range(0, evaluations, together))

    def _run(self, kernel: Kernel, effort: float, out: Array, first: int, last: int, *args: Array) -> None:
        layout = self.layout
        cost = effort * PAIR_NANOSECONDS * layout.neighbours * (last - first)
        shared = self.boxes, self.device_steps, self.dtype.type(self.time), layout.axes
        kernel(self.rows, layout.count, out, first, last, *args, *shared, cost=cost)
