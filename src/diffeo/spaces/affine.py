"""Rigid, similarity and affine maps: a space of them, and a single one given by its matrix."""

from __future__ import annotations  # Closures would evaluate theirs at every call.

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.kernels.affine import exponentiate, moments, transform
from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.spaces.covering import boxes_of, union
from diffeo.spaces.space import Flow, Gradients, Space, flow_points
from diffeo.spaces.warp import Warp

MOTIONS = ("rigid", "similarity", "affine")

# The prior's standard deviations, as shares of the box's radius.
_SHIFT_DEVIATION = 1.0
_LINEAR_DEVIATION = 0.25


class Affine(Space, kind="affine"):
    """Maps x ↦ Mx + t, each the exponential of a matrix, so that none is a reflection or singular.

    Parameters are lengths: the shifts, then how far each rotation, scaling or shear about the box's centre
    moves a point at the box's radius.

    Args:
        bounds: One `(low, high)` an axis, or the number of axes for the unit box.
        motion: "rigid", "similarity" or "affine".
    """

    tolerance = setup_points = 0.0

    def __init__(self, bounds: ArrayLike = 2, motion: str = "affine") -> None:
        box = [(0, 1)] * checks.count(bounds, "bounds") if np.ndim(bounds) == 0 else bounds
        self.bounds = checks.finite_array(box, "bounds").astype(float)
        if self.bounds.shape not in ((1, 2), (2, 2), (3, 2)) or not np.diff(self.bounds).max() > 0:
            raise InputError(f"bounds must be a (low, high) for each of 1 to 3 axes, but is {bounds!r}.")
        self.motion = checks.one_of(motion, MOTIONS, "motion")
        self.ndim = len(self.bounds)
        self.scale = float(np.diff(self.bounds).max())
        self._radius = float(np.sqrt(np.mean(np.diff(self.bounds) ** 2) / 12))
        self._generators = _generators(self.bounds.mean(axis=1), motion, self._radius)
        self.shape = (len(self._generators),)

    @classmethod
    def covering(cls, data: Data | Grid, motion: str = "affine") -> Self:
        return cls(data.bounds, motion)

    @classmethod
    def for_data(cls, data: Sequence[Data], scale: float) -> Self:
        return cls(union(boxes_of(data)))

    def matrix(self, params: ArrayLike) -> np.ndarray:
        """The homogeneous matrix of one parameter vector's warp."""
        return _exponentials(self._logarithms(self.exp(params).params[None]), self.ndim)[0]

    def steps(self, params: Array, time: float = 1.0) -> np.ndarray:
        return np.ones(len(params), int)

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
        duration = -time if inverse else time
        logarithms = duration * self._logarithms(params)
        matrices, starts = _exponentials(logarithms, self.ndim), flow_points(points, params)

        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            d_params = d_points = None
            if params:
                d_logarithms = _exponentials_adjoint(logarithms, _moments(cotangent, starts))
                d_params = self._coordinates(duration * d_logarithms, cotangent)
            if points:
                d_points = _transformed(matrices.transpose(0, 2, 1), cotangent)
            return Gradients(d_params, d_points)

        return Flow(_transformed(matrices, starts), pullback)

    def field(self, params: Array, points: Array) -> Array:
        return _transformed(self._logarithms(params), points)

    def field_adjoint(self, forces: Array, points: Array) -> Array:
        return self._coordinates(_moments(forces, points), forces)

    def precision(self, params: Array) -> Array:
        return params * namespace(params).asarray(0.5 / self._deviations**2, params.dtype)

    def metric(self, params: Array) -> Array:
        return params

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.standard_normal((n, self.dim)) * self._deviations

    def preconditioner(self) -> Callable[[Array], Array]:
        return lambda gradient: gradient

    def fit(self, points: np.ndarray, velocities: np.ndarray, noise_variance: float | None) -> np.ndarray:
        fields = self.field(np.diag(self._deviations), points[None].astype(float)).reshape(self.dim, -1)
        solver = np.linalg.pinv(fields @ fields.T + (noise_variance or 0) * np.eye(self.dim), 1e-12) @ fields
        return velocities.reshape(len(velocities), -1) @ solver.T * self._deviations

    def state(self) -> dict[str, Any]:
        return {"bounds": self.bounds, "motion": self.motion}

    @cached_property
    def _deviations(self) -> np.ndarray:
        return self._radius * np.where(np.arange(self.dim) < self.ndim, _SHIFT_DEVIATION, _LINEAR_DEVIATION)

    def _logarithms(self, params: Array) -> np.ndarray:
        return (to_host(params)[:, :, None, None] * self._generators).sum(axis=1)

    def _coordinates(self, d_logarithms: np.ndarray, like: Array) -> Array:
        """The transpose of `_logarithms`, with the type and device of `like`."""
        return namespace(like).asarray(
            (d_logarithms[:, None] * self._generators).sum(axis=(2, 3)), like.dtype
        )

    def __repr__(self) -> str:
        return f"Affine({self.bounds.tolist()}, {self.motion!r})"


class Pose(Warp, kind="pose"):
    """The warp of a homogeneous `(ndim + 1, ndim + 1)` matrix. It has no parameters."""

    def __init__(
        self, matrix: ArrayLike, source: Grid | None = None, destination: Grid | None = None
    ) -> None:
        self.matrix = to_host(checks.finite_array(matrix, "matrix")).astype(float)
        if self.matrix.shape not in ((2, 2), (3, 3), (4, 4)) or not _is_invertible_affine(self.matrix):
            raise InputError("matrix must be homogeneous and invertible: 2 by 2, 3 by 3 or 4 by 4.")
        self.ndim = len(self.matrix) - 1
        self.matrix[-1] = self.matrix[-1].round()
        self._undo = np.linalg.inv(self.matrix)
        self._undo[-1] = self.matrix[-1]
        self.source, self.destination = source, destination

    @property
    def arrays(self) -> tuple[Array, ...]:
        return ()

    def carry_grid(self, grid: Grid) -> Grid:
        return grid.transformed(self.matrix)

    def carry(self, points: Array | Grid, dtype: np.dtype, xp: Any, record: bool = False) -> Flow:
        def pullback(
            cotangent: Array, *, params: bool = True, points: bool = False, geometry: bool = False
        ) -> Gradients:
            return Gradients(points=_transformed(self.matrix.T[None], cotangent) if points else None)

        if isinstance(points, Grid):
            return Flow(self.carry_grid(points).points(dtype, xp)[None], pullback)
        return Flow(_transformed(self.matrix[None], points), pullback)

    def carry_volumes(self, points: Array) -> tuple[Array, Array]:
        volumes = namespace(points).full(points.shape[:2], np.linalg.det(self.matrix), points.dtype)
        return _transformed(self.matrix[None], points), volumes

    def _inversion(self) -> dict[str, Any]:
        return {"matrix": self._undo, "_undo": self.matrix}

    def state(self) -> dict[str, Any]:
        return {"matrix": self.matrix, "source": self.source, "destination": self.destination}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.matrix, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Pose({self.matrix.round(6).tolist()})"


def _is_invertible_affine(matrix: np.ndarray) -> bool:
    return np.abs(matrix[-1] - np.eye(len(matrix))[-1]).max() < 1e-6 and np.linalg.det(matrix) != 0


def _generators(centre: np.ndarray, motion: str, radius: float) -> np.ndarray:
    """`(dim, ndim + 1, ndim + 1)`: a basis of the logarithms."""
    ndim = len(centre)
    unit = np.eye((ndim + 1) ** 2).reshape((ndim + 1,) * 4)
    pairs = list(combinations(range(ndim), 2))
    linear = [(unit[j, i] - unit[i, j]) / np.sqrt(2) for i, j in pairs]
    if motion == "similarity":
        linear.append(sum(unit[i, i] for i in range(ndim)) / np.sqrt(ndim))
    if motion == "affine":
        linear += [unit[i, i] for i in range(ndim)] + [
            (unit[j, i] + unit[i, j]) / np.sqrt(2) for i, j in pairs
        ]
    generators = np.array([unit[i, ndim] for i in range(ndim)] + [generator / radius for generator in linear])
    generators[:, :, -1] -= (generators[:, :, :-1] * centre).sum(axis=2)
    return generators


def _transformed(matrices: np.ndarray, points: Array) -> Array:
    """`points` under each row's matrix. A transposed one has no shift, and is the adjoint."""
    xp, (rows, count, ndim) = namespace(points), points.shape
    moved = xp.empty((max(rows, len(matrices)), count, ndim), points.dtype)
    transform(len(moved), count, moved, xp.asarray(matrices, order="C"), points, (0,) * ndim, cost=2)
    return moved


def _moments(forces: Array, points: Array) -> np.ndarray:
    """The gradient for the matrices of `_transformed`."""
    rows, count, ndim = forces.shape
    sums = moments.sum(rows, count, (ndim + 1) ** 2, np.float64, forces, points, (0,) * ndim, cost=4)
    return to_host(sums).reshape(rows, ndim + 1, ndim + 1)


def _exponentials(logarithms: np.ndarray, ndim: int) -> np.ndarray:
    powers = np.empty((2, *logarithms.shape))
    exponentiate(logarithms, ndim, powers)
    return powers[0]


def _exponentials_adjoint(logarithms: np.ndarray, cotangents: np.ndarray) -> np.ndarray:
    """The gradient of ⟨cotangent, exp(logarithm)⟩, read from the exponential of a block matrix."""
    n = logarithms.shape[1]
    blocks = np.zeros((len(cotangents), 2 * n, 2 * n))
    blocks[:, :n, :n] = blocks[:, n:, n:] = logarithms.transpose(0, 2, 1)
    blocks[:, :n, n:] = cotangents
    return _exponentials(blocks, n - 1)[:, :n, n:]
