"""From momenta and points to a flow, each row by the cheapest route that holds the tolerance."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array, namespace, on_gpu, to_host
from diffeo.spaces.lddmm import coarse, routes
from diffeo.spaces.lddmm.carriers import DirectCarrier, MeshCarrier
from diffeo.spaces.lddmm.geodesic import DirectGeodesic, Geodesic, MeshGeodesic
from diffeo.spaces.lddmm.groups import Groups, grouped, in_groups
from diffeo.spaces.lddmm.layout import Layout
from diffeo.spaces.lddmm.mesh import MeshTooLargeError
from diffeo.spaces.lddmm.steps import MOST_IN_FLOAT32, ample_steps, checked_steps, draft_steps
from diffeo.spaces.lddmm.transport import carried, carried_in_order, in_float32, own_flow
from diffeo.spaces.space import Flow, flow_points

_MOST_FOR_STEPS, _MOST_FOR_GEODESICS = 2**20, 2**16  # Numbers in momenta whose results are remembered.
_REMEMBERED = 4
_FLOATS_PER_GROUP = 2**18  # Of each frame's lattices, for rows that go together.
_GPU_FLOATS_PER_GROUP = 2**26
_FEWEST_TO_RECOGNISE = 48
_MOST_UNCHECKED = 256  # Points and control points for which spare steps cost less than a check of the steps.


class Course(NamedTuple):
    """The options of `Space.flow` that all rows share."""

    time: float
    inverse: bool
    record: bool


class Integrator:
    """Unless it `checks` them, step counts and lattices are estimates, which costs far less."""

    def __init__(self, layout: Layout, tolerance: float, checks: bool) -> None:
        self.layout, self.tolerance, self.checks = layout, tolerance, checks
        self._least_density = routes.LEAST_DENSITY if checks else routes.DRAFT_DENSITIES[layout.ndim - 1]
        self._recent: dict[Any, Any] = {}

    def steps(self, momenta: Array, time: float) -> np.ndarray:
        if not self.checks:
            return draft_steps(self.layout, momenta, time, self.tolerance)
        return self._remembered(Integrator._checked_steps, _MOST_FOR_STEPS, momenta, time)

    def steps_for(self, momenta: Array, points: Array | Grid, time: float) -> np.ndarray:
        """`steps`, or more than those where that is the faster way to move these points."""
        if (
            not self.checks
            or isinstance(points, Grid)
            or self.layout.count + points.shape[1] > _MOST_UNCHECKED
        ):
            return self.steps(momenta, time)
        return self._remembered(Integrator._ample_steps, _MOST_FOR_STEPS, momenta, time)

    def _ample_steps(self, momenta: Array, time: float) -> np.ndarray:
        steps = ample_steps(self.layout, momenta, time, self.tolerance)
        if doubtful := [row for row, count in enumerate(steps) if count is None]:
            for row, count in zip(doubtful, self.steps(momenta[doubtful], time), strict=True):
                steps[row] = count
        return np.array(steps, np.int64)

    def _checked_steps(self, momenta: Array, time: float) -> np.ndarray:
        if len(momenta) > 1 and self._may_shoot_on_mesh(momenta):
            return np.concatenate([self._checked_steps(row[None], time) for row in momenta])
        return checked_steps(self.layout, momenta, time, self.tolerance, self._shot)

    def _remembered(self, compute: Callable[..., Any], most: int, momenta: Array, *args: Any) -> Any:
        """A warp is often applied again, and the check of its steps has often shot it already."""
        if not self.checks or momenta.size > most:
            return compute(self, momenta, *args)
        stream = None if type(momenta) is np.ndarray else namespace(momenta).cuda.get_current_stream().ptr
        key = compute, momenta.tobytes(), momenta.dtype, stream, *args
        found = self._recent.get(key)
        if found is None:
            found = compute(self, momenta, *args)
            self._recent = dict([*self._recent.items(), (key, found)][-_REMEMBERED:])
        return found

    def _may_shoot_on_mesh(self, momenta: Array) -> bool:
        return self.layout.culls and routes.shoots_on_mesh(self.layout, self._least_density, on_gpu(momenta))

    def _densities(self, momenta: Array, time: float, steps: np.ndarray, shooting: bool) -> list[float]:
        if not self.checks:
            return [self._least_density] * len(steps)
        return routes.needed_densities(self.layout, momenta, time, steps, self.tolerance, shooting).tolist()

    def _shot(self, momenta: Array, time: float, steps: np.ndarray) -> Geodesic:
        return self._remembered(Integrator._shoot, _MOST_FOR_GEODESICS, momenta, time, *steps.tolist())

    def _shoot(self, momenta: Array, time: float, *counts: int) -> Geodesic:
        steps = np.array(counts, np.int64)
        if self._may_shoot_on_mesh(momenta):
            (density,) = self._densities(momenta, time, steps, shooting=True)
            if routes.shoots_on_mesh(self.layout, density, on_gpu(momenta)):
                with suppress(MeshTooLargeError):
                    return MeshGeodesic(self.layout, momenta, time, steps, self.tolerance, density)
        return DirectGeodesic(self.layout, momenta, time, steps, self.tolerance)

    def flow(self, momenta: Array, points: Array | Grid, steps: np.ndarray, course: Course) -> Flow:
        widens = self.checks and momenta.itemsize == 4 and max(steps.tolist()) > MOST_IN_FLOAT32
        is_fine = isinstance(points, Grid) and coarse.is_fine(points, self.layout.width, self.tolerance)
        # A GPU needs the whole batch to keep it busy, so there all rows take the finest one's nodes.
        if len(momenta) > 1 and (
            widens or (is_fine and not on_gpu(momenta)) or self._may_shoot_on_mesh(momenta)
        ):
            return self._in_groups(None, momenta, points, steps, course)
        if widens:
            wide_points = points if isinstance(points, Grid) else points.astype(np.float64)
            return in_float32(self.flow(momenta.astype(np.float64), wide_points, steps, course))
        if not isinstance(points, Grid):
            return self._flow_points(momenta, points, steps, course)

        def flow_nodes(nodes: Grid) -> Flow:
            return self._flow_points(momenta, flow_points(nodes, momenta), steps, course)

        if not is_fine:
            return flow_nodes(points)
        spacing = coarse.first_spacing(self.layout.width, self.tolerance, steps.max())
        allowed = self.tolerance * self.layout.width if self.checks else None
        return coarse.flow_grid(flow_nodes, points, spacing, allowed)

    def _flow_points(self, momenta: Array, points: Array, steps: np.ndarray, course: Course) -> Flow:
        densities = self._carrying_densities(momenta, points.shape[1], steps, course.time)
        are_own = self._are_control_points(points, len(momenta), course)
        if len(momenta) > 1:
            ways = list(zip(densities, are_own, strict=True))
            groups = grouped(ways, lambda way: self._most_rows(points, way[0]))
            if len(groups) > 1:
                return self._in_groups(groups, momenta, points, steps, course)
        geodesic = self._shot(momenta, course.time, steps)

        def by_carrier() -> Flow:
            try:
                if densities[0]:
                    return carried(MeshCarrier(geodesic, course.inverse, densities[0]), points, course.record)
            except MeshTooLargeError:
                if len(momenta) > 1:
                    return self._in_groups(None, momenta, points, steps, course)
            carry = carried_in_order if self.layout.is_worth_sorting(points) else carried
            return carry(DirectCarrier(geodesic, course.inverse), points, course.record)

        return own_flow(geodesic, points, by_carrier) if are_own[0] else by_carrier()

    def _carrying_densities(self, momenta: Array, points: int, steps: np.ndarray, time: float) -> list[float]:
        if not routes.carries_on_mesh(self.layout, points, self._least_density):
            return [0.0] * len(steps)
        needed = self._densities(momenta, time, steps, shooting=False)
        pays = {density for density in set(needed) if routes.carries_on_mesh(self.layout, points, density)}
        return [density if density in pays else 0.0 for density in needed]

    def _are_control_points(self, points: Array, rows: int, course: Course) -> list[bool]:
        """Shooting alone moves those, which saves half the work where it is worth looking."""
        if course.inverse or points.shape[1] != self.layout.count or self.layout.count < _FEWEST_TO_RECOGNISE:
            return [False] * rows
        same = to_host((points == self.layout.constant("points", points)).all(axis=(1, 2)))
        return same.tolist() * (rows // len(same))

    def _most_rows(self, points: Array, density: float) -> int:
        floats = 2 * points[0].size + (self.layout.lattice_floats(density, everywhere=True) if density else 0)
        return max(1, (_GPU_FLOATS_PER_GROUP if on_gpu(points) else _FLOATS_PER_GROUP) // (floats + 1))

    def _in_groups(
        self, groups: Groups | None, momenta: Array, points: Array | Grid, steps: np.ndarray, course: Course
    ) -> Flow:
        """Without `groups`, row by row."""
        groups = groups or [[row] for row in range(len(momenta))]
        return in_groups(partial(self.flow, course=course), groups, momenta, points, steps, course.record)
