"""From momenta and points to a flow, each row by the cheapest route that holds the tolerance."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array, namespace, on_gpu, to_host
from diffeo.kernels.threads import parallel_map
from diffeo.spaces.lddmm import coarse, routes
from diffeo.spaces.lddmm.carriers import DirectCarrier, MeshCarrier
from diffeo.spaces.lddmm.geodesic import DirectGeodesic, Geodesic, MeshGeodesic
from diffeo.spaces.lddmm.layout import Layout
from diffeo.spaces.lddmm.mesh import MeshTooLargeError
from diffeo.spaces.lddmm.steps import MOST_IN_FLOAT32, checked_steps, draft_steps
from diffeo.spaces.lddmm.transport import carried, in_float32, own_flow
from diffeo.spaces.space import Flow, Gradients, Pullback

_MOST_FOR_STEPS, _MOST_FOR_GEODESICS = 2**20, 2**16  # Numbers in momenta whose results are remembered.
_FLOATS_PER_GROUP = 2**18  # Of each frame's lattices, for rows that go together.
_MOST_TO_CACHE = 2**19  # Points of a grid.
_FEWEST_TO_RECOGNISE = 48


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

    def _may_shoot_on_mesh(self, momenta: Array) -> bool:
        return self.layout.culls and routes.shoots_on_mesh(self.layout, self._least_density, on_gpu(momenta))

    def _remembered(self, compute: Callable[..., Any], most: int, momenta: Array, *args: Any) -> Any:
        """A warp is often applied again, and the check of its steps has often shot it already."""
        if not self.checks or momenta.size > most:
            return compute(momenta, *args)
        stream = namespace(momenta).cuda.get_current_stream().ptr if on_gpu(momenta) else None
        rest = [a.tobytes() if type(a) is np.ndarray else a for a in args]
        key = momenta.tobytes(), momenta.dtype, stream, *rest
        found = self._recent.get(key)
        if found is None:
            found = compute(momenta, *args)
            self._recent = dict([*self._recent.items()][-2:]) | {key: found}
        return found

    def steps(self, momenta: Array, time: float) -> np.ndarray:
        return self._remembered(self._find_steps, _MOST_FOR_STEPS, momenta, time)

    def _find_steps(self, momenta: Array, time: float) -> np.ndarray:
        if not self.checks:
            return draft_steps(self.layout, momenta, time, self.tolerance)
        if len(momenta) > 1 and self._may_shoot_on_mesh(momenta):
            return np.concatenate([self._find_steps(row[None], time) for row in momenta])
        return checked_steps(self.layout, momenta, time, self.tolerance, self._shot)

    def _densities(self, momenta: Array, time: float, steps: np.ndarray, shooting: bool) -> list[float]:
        if not self.checks:
            return [self._least_density] * len(steps)
        return routes.needed_densities(self.layout, momenta, time, steps, self.tolerance, shooting).tolist()

    def _shot(self, momenta: Array, time: float, steps: np.ndarray) -> Geodesic:
        return self._remembered(self._shoot, _MOST_FOR_GEODESICS, momenta, time, steps)

    def _shoot(self, momenta: Array, time: float, steps: np.ndarray) -> Geodesic:
        if self._may_shoot_on_mesh(momenta):
            (density,) = self._densities(momenta, time, steps, shooting=True)
            if routes.shoots_on_mesh(self.layout, density, on_gpu(momenta)):
                with suppress(MeshTooLargeError):
                    return MeshGeodesic(self.layout, momenta, time, steps, self.tolerance, density)
        return DirectGeodesic(self.layout, momenta, time, steps, self.tolerance)

    def flow(self, momenta: Array, points: Array | Grid, steps: np.ndarray, course: Course) -> Flow:
        if self.checks and momenta.dtype == np.float32 and max(steps.tolist()) > MOST_IN_FLOAT32:
            if len(momenta) > 1:
                return self._in_groups(_singles(momenta), momenta, points, steps, course)
            wide_points = points if isinstance(points, Grid) else points.astype(np.float64)
            return in_float32(self.flow(momenta.astype(np.float64), wide_points, steps, course))
        spacing = self.layout.width * min(0.35, 0.85 * self.tolerance**0.25)
        is_fine = isinstance(points, Grid) and coarse.coarser(points, spacing) is not None
        # A GPU needs the whole batch to keep it busy, so there all rows take the finest one's nodes.
        if len(momenta) > 1 and ((is_fine and not on_gpu(momenta)) or self._may_shoot_on_mesh(momenta)):
            return self._in_groups(_singles(momenta), momenta, points, steps, course)
        if not isinstance(points, Grid):
            return self._flow_points(momenta, points, steps, course)

        def flow_nodes(nodes: Grid) -> Flow:
            return self._flow_points(momenta, _grid_points(nodes, momenta), steps, course)

        if is_fine:
            spacing /= max(1, steps.max() * min(1, 100 * self.tolerance) ** 0.25) ** 0.7
        allowed = self.tolerance * self.layout.width if self.checks else None
        return coarse.flow_grid(flow_nodes, points, spacing, allowed)

    def _flow_points(self, momenta: Array, points: Array, steps: np.ndarray, course: Course) -> Flow:
        densities = self._carrying_densities(momenta, points.shape[1], steps, course.time)
        are_own = self._are_control_points(points, len(momenta), course)
        if len(momenta) > 1:
            groups = self._groups(list(zip(densities, are_own, strict=True)), points)
            if len(groups) > 1:
                return self._in_groups(groups, momenta, points, steps, course)
        geodesic = self._shot(momenta, course.time, steps)

        def by_carrier() -> Flow:
            try:
                if densities[0]:
                    return carried(MeshCarrier(geodesic, course.inverse, densities[0]), points)
            except MeshTooLargeError:
                if len(momenta) > 1:
                    return self._in_groups(_singles(momenta), momenta, points, steps, course)
            return carried(DirectCarrier(geodesic, course.inverse), points)

        return own_flow(geodesic, points, by_carrier) if are_own[0] else by_carrier()

    def _carrying_densities(self, momenta: Array, points: int, steps: np.ndarray, time: float) -> list[float]:
        if not routes.carries_on_mesh(self.layout, points, self._least_density):
            return [0.0] * len(steps)
        needed = self._densities(momenta, time, steps, shooting=False)
        used = {
            density: density * routes.carries_on_mesh(self.layout, points, density) for density in set(needed)
        }
        return [used[density] for density in needed]

    def _are_control_points(self, points: Array, rows: int, course: Course) -> list[bool]:
        """Shooting alone moves those, which saves half the work where it is worth looking."""
        if course.inverse or points.shape[1] != self.layout.count or self.layout.count < _FEWEST_TO_RECOGNISE:
            return [False] * rows
        same = to_host((points == self.layout.constant("points", points)).all(axis=(1, 2)))
        return same.tolist() * (rows // len(same))

    def _groups(self, routes: list[tuple[float, bool]], points: Array) -> list[list[int]]:
        """Rows that take one route, few enough together to stay in the cache."""
        groups = []
        for route in dict.fromkeys(routes):
            rows, density = [row for row, other in enumerate(routes) if other == route], route[0]
            floats = 2 * points[0].size + (
                self.layout.lattice_floats(density, everywhere=True) if density else 0
            )
            most = max(1, _FLOATS_PER_GROUP * (256 if on_gpu(points) else 1) // (floats + 1))
            count = -(-len(rows) // most)
            groups += [rows[len(rows) * k // count : len(rows) * (k + 1) // count] for k in range(count)]
        return groups

    def _in_groups(
        self, groups: list[list[int]], momenta: Array, points: Array | Grid, steps: np.ndarray, course: Course
    ) -> Flow:
        def flow_of(rows: list[int]) -> Flow:
            own_points = points if isinstance(points, Grid) or len(points) == 1 else _taken(points, rows)
            return self.flow(_taken(momenta, rows), own_points, steps[rows], course)

        def first_pass(rows: list[int]) -> tuple[Array, Pullback | None]:
            moved, pullback = flow_of(rows)
            return moved, pullback if course.record else None

        each = _each_in_turn if on_gpu(momenta) else parallel_map
        moved, pullbacks = zip(*each(first_pass, groups), strict=True)

        def pullback(cotangent: Array, **wanted: bool) -> Gradients:
            def part(k: int) -> Gradients:
                return (pullbacks[k] or flow_of(groups[k]).pullback)(_taken(cotangent, groups[k]), **wanted)

            return Gradients(
                *(_merged(parts, groups) for parts in zip(*each(part, range(len(groups))), strict=True))
            )

        return Flow(_merged(moved, groups), pullback)


def _each_in_turn(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`parallel_map` for a GPU, whose current stream belongs to this thread."""
    return [function(item) for item in items]


def _singles(momenta: Array) -> list[list[int]]:
    return [[row] for row in range(len(momenta))]


def _taken(array: Array, rows: list[int]) -> Array:
    return array[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] == len(rows) - 1 else array[rows]


def _merged(parts: Sequence[Array], groups: list[list[int]]) -> Array:
    if any(part is None for part in parts):
        return None
    joined, order = namespace(parts[0]).concatenate(parts), [row for rows in groups for row in rows]
    return joined if order == sorted(order) else joined[np.argsort(order).tolist()]


def _grid_points(grid: Grid, momenta: Array) -> Array:
    make = _cached_points if grid.size <= _MOST_TO_CACHE else _cached_points.__wrapped__
    return make(grid, momenta.dtype, namespace(momenta))


@lru_cache(maxsize=4)
def _cached_points(grid: Grid, dtype: np.dtype, xp: Any) -> Array:
    return grid.points(dtype, xp)[None]
