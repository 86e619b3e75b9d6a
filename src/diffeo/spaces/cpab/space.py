"""The space of CPAB transformations."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo import limits
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.cpab.vertex_fields import blend_vertices, spread_to_vertices
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.spaces.batches import checked_params
from diffeo.spaces.covering import things_in
from diffeo.spaces.cpab.accuracy import integrate_precisely
from diffeo.spaces.cpab.bases import Basis, Selection, orthonormal
from diffeo.spaces.cpab.fitting import conditional_mean, least_squares
from diffeo.spaces.cpab.lattice import Lattice
from diffeo.spaces.cpab.layout import box_around, cell_counts, tessellate
from diffeo.spaces.cpab.matern import MaternField
from diffeo.spaces.cpab.priors import AffinePrior, Prior, RestrictedPrior, SlidingCurlPrior
from diffeo.spaces.cpab.tessellation import Scheme, halved
from diffeo.spaces.cpab.volume import volume_preserving_basis
from diffeo.spaces.space import Flow, Gradients, Space, flow_points

_ORDERS = {"bending": 2, "membrane": 1, "affine": 2}
_SLIDING_CURLS = "crossed", "sliding", "vertex"
_UNSMOOTHED = 0.06  # A floor under the preconditioner's blur, which alone starves the finest details.
_POINTS_PER_VERTEX = 2.0  # Tracing these takes ten times as long as counting the steps.


class CPAB(Space, kind="cpab"):
    """Flows of continuous velocity fields that are affine on each cell of a box, and clamped outside it.

    Args:
        cells: The number of boxes along each axis. A single number stands for every axis of `bounds`.
        bounds: One `(low, high)` an axis. Default: the unit box.
        boundary: "sliding" (points stay in the box), "fixed" (its boundary stands still) or "free".
        volume_preserving: Keep only fields without divergence.
        tessellation: "intervals"; "crossed" triangles; "kuhn", "five" or "twenty-four" tetrahedra to a box;
            or "boxes", in any dimension. "auto" is the best for the dimension and the constraints.
        tolerance: The largest position error, as a share of the box's size.
        knots: In place of `cells` and `bounds`, the ends of unequal intervals on a line.
        basis: "vertex", whose parameters are the free components of the vertices' velocities (or local
            curls, under volume preservation in 2D); or the paper's dense "orthonormal" one.
        prior: "bending" or "membrane" penalise second or first derivatives of the velocity. "affine"
            penalises differences between the cells' matrices.
        amplitude: The prior's typical velocity, as a share of the box's side.
        smoothness: The distance over which the prior's velocities are alike, as a share of the longest side.
        integrator: "trace" holds the tolerance. "midpoint" is the few rough steps of `draft()`.
    """

    def __init__(
        self,
        cells: int | Sequence[int] = (4, 4),
        bounds: ArrayLike | None = None,
        boundary: str = "sliding",
        volume_preserving: bool = False,
        tessellation: str = "auto",
        tolerance: float = 5e-5,
        *,
        knots: ArrayLike | None = None,
        basis: str = "vertex",
        prior: str = "bending",
        amplitude: float = 0.1,
        smoothness: float = 0.2,
        integrator: str = "trace",
    ) -> None:
        if not isinstance(volume_preserving, bool | np.bool_):
            raise InputError(f"volume_preserving must be True or False, but is {volume_preserving!r}.")
        self.boundary = checks.one_of(boundary, ("sliding", "fixed", "free"), "boundary")
        self.volume_preserving = bool(volume_preserving)
        self.tolerance = checks.positive(tolerance, "tolerance")
        self.basis = checks.one_of(basis, ("vertex", "orthonormal"), "basis")
        self.prior = checks.one_of(prior, _ORDERS, "prior")
        self.amplitude = checks.positive(amplitude, "amplitude")
        self.smoothness = checks.positive(smoothness, "smoothness")
        self.integrator = checks.one_of(integrator, ("trace", "midpoint"), "integrator")
        self.tessellation = mesh = tessellate(cells, bounds, knots, tessellation, self.volume_preserving)
        self.ndim, self.cells, self.bounds = mesh.ndim, mesh.cells, mesh.bounds
        self._uneven = knots is not None
        self.scale = float(np.exp(np.log(mesh.sides).mean()))
        self._scheme = Scheme(self.tolerance, boundary != "free", integrator == "midpoint")
        self._basis = self._make_basis()
        self.shape, self.setup_points = (self._basis.dim,), _POINTS_PER_VERTEX * mesh.size

    def _make_basis(self) -> Basis:
        mesh = self.tessellation
        if self.volume_preserving:
            basis: Basis = volume_preserving_basis(mesh, self.boundary)
        else:
            basis = Selection(mesh.free(self.boundary))
        if basis.dim == 0:
            raise InputError(
                f"No field on {mesh.cells} cells ({mesh.name}) has a {self.boundary} boundary"
                f"{' and preserves volume' * self.volume_preserving}: the constraints leave no dimensions. "
                "Use more cells, another tessellation or a freer boundary."
            )
        return orthonormal(basis, mesh) if self.basis == "orthonormal" else basis

    @classmethod
    def covering(cls, data: Any, cells: int | Sequence[int] = 8, **options: Any) -> Self:
        """The space over an image, shape or `Grid`, or a list of them, with `cells` boxes along each axis."""
        bounds = box_around(things_in(data))
        return cls(cell_counts(cells, len(bounds)), bounds, **options)

    @classmethod
    def for_data(cls, data: Sequence[Data], scale: float) -> Self:
        """Signals keep their ends. Everything else gets a free boundary around square cells."""
        bounds, images = box_around(data), any(isinstance(item, Image) for item in data)
        counts = np.diff(bounds)[:, 0] / scale
        limits.CELLS.check(counts.prod(), f"A scale of {scale:g}", "Use a larger one.")
        if images and len(bounds) == 1:
            return cls(max(round(counts[0]), 2), bounds)
        counts = np.maximum(np.ceil(counts - 1e-3), 1)
        bounds = bounds.mean(axis=1, keepdims=True) + np.outer(counts * scale, [-0.5, 0.5])
        return cls(counts.astype(int).tolist(), bounds, "free", prior="membrane" if images else "bending")

    def state(self) -> dict[str, Any]:
        mesh = self.tessellation
        layout = {"knots": mesh.knots[0]} if self._uneven else {"cells": self.cells, "bounds": self.bounds}
        fields = {key: getattr(self, key) for key in ("boundary", "volume_preserving", "tolerance", "basis")}
        choices = {key: getattr(self, key) for key in ("prior", "amplitude", "smoothness", "integrator")}
        return layout | {"tessellation": mesh.name} | fields | choices

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state, (self.state(),)

    def __repr__(self) -> str:
        volume = ", volume_preserving=True" * self.volume_preserving
        name = self.tessellation.name
        return f"CPAB(cells={self.cells}, boundary={self.boundary!r}{volume}, tessellation={name!r})"

    @cached_property
    def _draft(self) -> Self:
        draft = object.__new__(type(self))
        draft.__dict__.update(self.__dict__, integrator="midpoint", _scheme=self._scheme._replace(draft=True))
        return draft

    def draft(self) -> Self:
        return self if self.integrator == "midpoint" or self.ndim == 1 else self._draft

    def refine(self, params: ArrayLike) -> tuple[Self, Array]:
        given = checked_params(params, self.shape)
        if self._uneven:
            finer = self.replace(knots=halved(self.tessellation.knots[0]))
        else:
            finer = self.replace(cells=[2 * n for n in self.cells])
        values = self.tessellation.refined(self._host_values(given), finer.tessellation)
        return finer, _as_given(finer._basis.reduce(np.ascontiguousarray(values)), given, given.ndim > 1)

    def steps(self, params: Array, time: float = 1.0) -> np.ndarray:
        return self.tessellation.steps(self._basis.expand(params), time, self._scheme)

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
        values, duration = self._basis.expand(params), float(-time if inverse else time)
        steps = self.tessellation.steps(values, duration, self._scheme) if steps is None else steps
        problem = values, flow_points(points, params), duration, steps, self._scheme, record
        moved, back = integrate_precisely(self.tessellation, *problem)

        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            d_values, d_points = back(cotangent, params)
            return Gradients(self._basis.expand_adjoint(d_values) if params else None, d_points)

        return Flow(moved, pullback)

    def flow_volumes(self, params: Array, points: Array, time: float, inverse: bool) -> tuple[Array, Array]:
        values, duration = self._basis.expand(params), -time if inverse else time
        found = self.tessellation.volumes(values, points, duration, self._scheme)
        return found or super().flow_volumes(params, points, time, inverse)

    def field(self, params: Array, points: Array) -> Array:
        values = self._basis.expand(params).reshape(len(params), -1, self.ndim)
        found = namespace(params).empty((len(params), *points.shape[1:]), params.dtype)
        blend_vertices(*found.shape[:2], values, *self.tessellation.weights(points), found)
        return found

    def field_adjoint(self, forces: Array, points: Array) -> Array:
        size, weights = self.tessellation.size * self.ndim, self.tessellation.weights(points)
        return self._basis.expand_adjoint(
            spread_to_vertices.sum(*forces.shape[:2], size, forces.dtype, forces, *weights)
        )

    @cached_property
    def _lattice(self) -> Lattice:
        return Lattice(self.tessellation)

    @cached_property
    def _prior(self) -> Prior:
        free = self.tessellation.free(self.boundary)
        field = MaternField(self._lattice, free, self.amplitude, self.smoothness, _ORDERS[self.prior])
        if self.prior == "affine":
            return AffinePrior(field, self._basis)
        if self.volume_preserving and (self.tessellation.name, self.boundary, self.basis) == _SLIDING_CURLS:
            return SlidingCurlPrior(field, self._basis)
        return (RestrictedPrior if self.volume_preserving else Prior)(field, self._basis)

    def precision(self, params: Array) -> Array:
        return self._prior.precision(params)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._prior.draw(n, rng)

    def metric(self, params: Array) -> Array:
        """The mean over the box of the product of two velocities, by the trapezoid rule."""
        return self._basis.expand_adjoint(self._basis.expand(params) * self._lattice.volumes.like(params))

    def preconditioner(self) -> Callable[[Array], Array]:
        basis, smoothed = self._basis, self._lattice.smoothed

        def precondition(gradient: Array) -> Array:
            forces = basis.expand(basis.unmixed(gradient))
            return basis.reduce(smoothed(forces) + _UNSMOOTHED * forces)

        return precondition

    def fit(self, points: np.ndarray, velocities: np.ndarray, noise_variance: float | None) -> np.ndarray:
        design, rows = (
            self.tessellation.sampling(points),
            velocities.reshape(len(velocities), -1).astype(float),
        )
        if noise_variance is None:
            return least_squares(self._basis, design, rows)
        return conditional_mean(self._prior, design, rows, noise_variance)

    def vertex_velocities(self, params: ArrayLike) -> Array:
        """The field at `tessellation.vertices`. `project` on those vertices is the way back."""
        given = checked_params(params, self.shape)
        return self.velocity(given, self.tessellation.vertices).astype(checks.float_type(given))

    def matrices(self, params: ArrayLike) -> Array:
        """`(cells, ndim, ndim + 1)`: the field A x + b on each of `tessellation.simplices`, as [A b]."""
        given = checked_params(params, self.shape)
        flat = self._host_values(given) @ self.tessellation.affine_maps().T
        return _as_given(flat.reshape(len(flat), -1, self.ndim, self.ndim + 1), given, given.ndim > 1)

    def from_matrices(self, matrices: ArrayLike) -> Array:
        """The parameters whose `matrices` are nearest to any, continuous or not."""
        given = checks.finite_array(matrices, "matrices")
        shape = len(self.tessellation.simplices), self.ndim, self.ndim + 1
        if given.shape[-3:] != shape or given.ndim > 4 or given.size == 0:
            raise InputError(
                f"matrices has shape {given.shape}. This space takes {shape}, or a batch of those."
            )
        rows = to_host(given).reshape(-1, np.prod(shape)).astype(float)
        params = least_squares(self._basis, self.tessellation.affine_maps(), rows)
        return _as_given(params, given, given.ndim > 3)

    def _host_values(self, params: Array) -> np.ndarray:
        return self._basis.expand(kernel_ready(to_host(params), np.float64).reshape(-1, self.dim))


def _as_given(rows: np.ndarray, given: Array, batched: bool) -> Array:
    """A result from the host, in the precision and on the device of the argument it came from."""
    return kernel_ready(rows if batched else rows[0], checks.float_type(given), namespace(given))
