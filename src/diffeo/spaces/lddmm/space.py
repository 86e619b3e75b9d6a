"""The space of geodesics shot from control points."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo import limits
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace, on_gpu, to_host
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.batches import checked_params
from diffeo.spaces.covering import boxes_of, things_in, union
from diffeo.spaces.lddmm import fields, fitting, gram, placement
from diffeo.spaces.lddmm.integrator import Course, Integrator
from diffeo.spaces.lddmm.layout import Layout
from diffeo.spaces.lddmm.tiles import Sorting
from diffeo.spaces.space import Flow, Space

_DRAFT_TOLERANCE = 0.05


class LDDMM(Space, kind="lddmm"):
    """Warps that follow geodesics, with one momentum α at each control point c.

    The velocity is v(x) = Σ exp(-|x - c|² / kernel_width²) α. Control points move with it, and momenta change
    so that αᵀKα stays constant. Parameters are the initial momenta, `(n_points, ndim)`, in world units.

    Args:
        control_points: `(n_points, ndim)` world positions, in 1, 2 or 3 dimensions.
        kernel_width: The distance at which a momentum's effect has fallen to 1/e.
        tolerance: The largest position error, as a share of the kernel's width.
        amplitude: The prior's energy is αᵀKα / amplitude². Default: a third of the width.
    """

    def __init__(
        self,
        control_points: ArrayLike,
        kernel_width: float,
        tolerance: float = 1e-2,
        amplitude: float | None = None,
    ) -> None:
        points = to_host(checks.finite_array(control_points, "control_points"))
        if points.ndim != 2 or len(points) == 0 or not 1 <= points.shape[1] <= 3:
            raise InputError(f"control_points must be (n, 1), (n, 2) or (n, 3), but is {points.shape}.")
        limits.CONTROL_POINTS.check(len(points), "The space")
        self.control_points = points.astype(np.float64, order="C")
        self.control_points.flags.writeable = False
        self.shape, self.ndim = points.shape, points.shape[1]
        self.kernel_width = self.scale = checks.positive(kernel_width, "kernel_width")
        self.tolerance = checks.positive(tolerance, "tolerance")
        self.amplitude = (
            self.kernel_width / 3 if amplitude is None else checks.positive(amplitude, "amplitude")
        )
        self._is_draft = False

    @classmethod
    def covering(
        cls, data: Any, kernel_width: float, tolerance: float = 1e-2, amplitude: float | None = None
    ) -> Self:
        """Control points one width apart, over an image, shape, bare array, `Grid`, or a list of them."""
        bounds = union(boxes_of(things_in(data)))
        nodes = placement.lattice(bounds, checks.positive(kernel_width, "kernel_width"))
        return cls(nodes.points(), kernel_width, tolerance, amplitude)

    @classmethod
    def for_data(cls, data: Sequence[Data], scale: float) -> Self:
        return cls(placement.points_for(data, checks.positive(scale, "scale")), scale)

    @cached_property
    def bounds(self) -> np.ndarray:  # type: ignore[override]
        """The box of the control points, widened to one kernel width where it is thinner."""
        low, high = self.control_points.min(axis=0), self.control_points.max(axis=0)
        margin = np.where(high - low < 0.999 * self.kernel_width, (self.kernel_width - high + low) / 2, 0)
        return np.stack([low - margin, high + margin], axis=1)

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.control_points, self.kernel_width)

    @cached_property
    def _integrator(self) -> Integrator:
        return Integrator(self._layout, self.tolerance, checks=not self._is_draft)

    def steps(self, params: Array, time: float = 1.0) -> np.ndarray:
        return self._integrator.steps(params, time).copy()

    def flow(
        self,
        params: Array,
        points: Array | Grid,
        *,
        time: float = 1.0,
        inverse: bool = False,
        steps: np.ndarray | None = None,
        record: bool = False,
    ) -> Flow:
        integrator = self._integrator
        steps = (
            integrator.steps_for(params, points, time)
            if steps is None
            else np.array(to_host(steps), np.int64)
        )
        return integrator.flow(params, points, steps, Course(time, inverse, record))

    def field(self, params: Array, points: Array) -> Array:
        if not self._layout.is_worth_sorting(points):
            return fields.field(self._layout, params, points)
        sorting = Sorting(points)
        return sorting.undone(fields.field(self._layout, params, sorting.applied(points)))

    def field_adjoint(self, forces: Array, points: Array) -> Array:
        if self._layout.is_worth_sorting(points):
            sorting = Sorting(points)
            forces, points = sorting.applied(forces), sorting.applied(points)
        return fields.field_adjoint(self._layout, forces, points)

    def metric(self, params: Array) -> Array:
        """Statistics ask for a few products in float64, for which a table saves compiling a kernel."""
        if self._layout.culls or on_gpu(params) or params.dtype != np.float64:
            return fields.gram_product(self._layout, params)
        with serial_blas():
            return fields.kernel_matrix(self._layout, self.control_points) @ params

    def precision(self, params: Array) -> Array:
        return fields.gram_product(self._layout, params, self.amplitude**-2)

    def energy_geometry_gradient(self, params: Array) -> Array:
        return fields.gram_gradient(self._layout, params, self.amplitude**-2)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return gram.whitened(self._layout, rng.standard_normal((n, *self.shape))) * (
            self.amplitude / math.sqrt(2)
        )

    def preconditioner(self) -> Callable[[Array], Array]:
        return gram.preconditioner(self._layout)

    def fit(self, points: np.ndarray, velocities: np.ndarray, noise_variance: float | None) -> np.ndarray:
        prior_weight = None if noise_variance is None else 2 * noise_variance / self.amplitude**2
        return fitting.fitted(self._layout, points, velocities, prior_weight)

    def draft(self) -> Self:
        """Estimates its steps and lattices without checking them, for errors near a twentieth of a width."""
        return self if self._is_draft else self._draft

    @cached_property
    def _draft(self) -> Self:
        space = self.replace(tolerance=max(self.tolerance, _DRAFT_TOLERANCE), draft=True)
        space._layout = self._layout
        return space

    def refine(self, params: ArrayLike) -> tuple[Self, Array]:
        """Half the width, on a lattice around these points, with momenta fitted to the same initial field."""
        given = checked_params(params, self.shape)
        points = placement.refined(self.control_points, self.kernel_width)
        finer = self.replace(
            control_points=points, kernel_width=self.kernel_width / 2, amplitude=self.amplitude / 2
        )
        nodes = kernel_ready(points, checks.float_type(given), namespace(given))
        return finer, finer.project(nodes, self.velocity(given, nodes))

    @property
    def geometry(self) -> np.ndarray:
        return self.control_points

    def with_geometry(self, geometry: Array) -> Self:
        return self.replace(control_points=geometry)

    @property
    def groups(self) -> int:
        return self.shape[0]

    def keep(self, mask: np.ndarray) -> Self:
        return self.replace(control_points=self.control_points[to_host(mask)])

    def state(self) -> dict[str, Any]:
        keys = ("control_points", "kernel_width", "tolerance", "amplitude")
        return {key: getattr(self, key) for key in keys} | ({"draft": True} if self._is_draft else {})

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        space = cls(**{key: value for key, value in state.items() if key != "draft"})
        space._is_draft = bool(state.get("draft"))
        return space

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)

    def __repr__(self) -> str:
        return f"LDDMM({self.shape[0]} points in {self.ndim}D, kernel_width={self.kernel_width:g})"
