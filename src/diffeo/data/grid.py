"""The map from array indices to the world."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffeo import limits
from diffeo.data import checks, planes
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import Array

FRAMES = ("plain", "picture", "lps")
_TIED_TO_A_PLACE = ("space", "qform", "itk_world")  # Facts in a header that a move makes false.


class Grid(Storable, kind="grid"):
    """Where an array's samples lie in the world.

    Args:
        shape: The number of samples along each array axis.
        affine: The `(ndim + 1, ndim + 1)` matrix from indices to the world. Default: the identity.
        spacing: In place of `affine`, the distance between samples, for all axes or for each.
        origin: In place of `affine`, the position of the first sample.
        axes: For uneven sampling, each axis's increasing coordinates. `affine` then acts on these.
        frame: "plain"; "picture" for (x, y) with y downwards; or "lps" for a medical file's millimetres.
        header: What a file said about this world, such as its units. Writers use it, and equality ignores it.
    """

    def __init__(
        self,
        shape: Sequence[int],
        affine: ArrayLike | None = None,
        *,
        spacing: ArrayLike | None = None,
        origin: ArrayLike | None = None,
        axes: Sequence[ArrayLike] | None = None,
        frame: str = "plain",
        header: Mapping[str, Any] | None = None,
    ) -> None:
        self.shape = tuple(checks.count(n, "Each length of a grid's shape") for n in shape)
        self.ndim = len(self.shape)
        if not 1 <= self.ndim <= 3:
            raise InputError(f"A grid has 1, 2 or 3 axes, but the shape is {self.shape}.")
        self.size = math.prod(self.shape)
        limits.VOXELS.check(self.size, f"A grid of shape {self.shape}")
        if affine is None:
            affine = _scaling(self.ndim, spacing, origin)
        elif spacing is not None or origin is not None:
            raise InputError("Give a grid either affine, or spacing and origin.")
        self.affine = checks.finite_array(affine, "affine").astype(np.float64)
        if self.affine.shape != (self.ndim + 1,) * 2 or np.linalg.det(self.affine[:-1, :-1]) == 0:
            raise InputError(f"affine must be an invertible {self.ndim + 1} by {self.ndim + 1} matrix.")
        self.axes = None if axes is None else tuple(_increasing(axis) for axis in axes)
        if self.axes is not None and tuple(len(axis) for axis in self.axes) != self.shape:
            raise InputError(f"The lengths of axes do not match the shape {self.shape}.")
        self.frame = checks.one_of(frame, FRAMES, "frame")
        self.header = dict(header or {})

    @classmethod
    def from_axes(cls, *axes: ArrayLike) -> "Grid":
        """A grid with the given increasing coordinates along each axis, evenly spaced or not."""
        if len(axes) == 1 and isinstance(axes[0], tuple | list) and axes[0] and np.ndim(axes[0][0]) == 1:
            axes = tuple(axes[0])
        coordinates = [_increasing(axis) for axis in axes]
        shape = [len(axis) for axis in coordinates]
        steps = [np.diff(axis) if len(axis) > 1 else np.ones(1) for axis in coordinates]
        if all(np.ptp(step) <= 1e-9 * step[0] for step in steps):
            return cls(shape, spacing=[step.mean() for step in steps], origin=[c[0] for c in coordinates])
        return cls(shape, axes=coordinates)

    @classmethod
    def picture(cls, shape: Sequence[int]) -> "Grid":
        """The grid of a [row, column] array whose world is (x, y) = (column, row)."""
        return cls(shape, [[0, 1, 0], [1, 0, 0], [0, 0, 1]], frame="picture")

    @classmethod
    def spanning(cls, bounds: ArrayLike, shape: Sequence[int]) -> "Grid":
        """The grid whose first and last samples lie on `bounds`, one `(low, high)` an axis."""
        low, high = np.asarray(bounds, float).reshape(-1, 2).T
        return cls(shape, spacing=(high - low) / np.maximum(np.subtract(shape, 1), 1), origin=low)

    def coordinates(self, axis: int) -> np.ndarray:
        """An array axis's coordinates before `affine`: its indices, unless sampling is uneven."""
        return np.arange(self.shape[axis], dtype=float) if self.axes is None else self.axes[axis]

    @cached_property
    def spacing(self) -> np.ndarray:
        """The mean distance between neighbouring samples, along each array axis."""
        steps = [np.ptp(self.coordinates(k)) / (n - 1) if n > 1 else 1.0 for k, n in enumerate(self.shape)]
        return np.linalg.norm(self.affine[:-1, :-1], axis=0) * steps

    @cached_property
    def bounds(self) -> np.ndarray:
        """`(ndim, 2)`: the lowest and highest sample position along each world axis."""
        corners = self.to_world(list(product(*[(0, n - 1) for n in self.shape])))
        return np.stack([corners.min(axis=0), corners.max(axis=0)], axis=1)

    @cached_property
    def inverse_affine(self) -> np.ndarray:
        return np.linalg.inv(self.affine)

    @cached_property
    def precision(self) -> np.dtype:
        """float32, unless it cannot place samples to a hundredth of their spacing, as with timestamps."""
        return np.dtype(np.float32 if np.abs(self.bounds).max() < 5e4 * self.spacing.min() else np.float64)

    def points(self, dtype: Any = np.float64, xp: Any = np) -> Array:
        """`(size, ndim)`: every sample's position, in array order."""
        points = xp.empty((*self.shape, self.ndim), dtype)
        for component, row in enumerate(self.affine[:-1]):
            position = float(row[-1])
            for axis in np.flatnonzero(row[:-1]).tolist():
                along = xp.asarray(row[axis] * self.coordinates(axis))
                position = position + along.reshape(-1, *[1] * (self.ndim - 1 - axis))
            points[..., component] = position
        return points.reshape(-1, self.ndim)

    def to_world(self, indices: ArrayLike) -> np.ndarray:
        """World positions of `(..., ndim)` fractional indices."""
        local = np.array(indices, float)
        for k, axis in enumerate(self.axes or ()):
            local[..., k] = _extrapolate(local[..., k], np.arange(len(axis)), axis)
        return local @ self.affine[:-1, :-1].T + self.affine[:-1, -1]

    def to_index(self, points: ArrayLike) -> np.ndarray:
        """Fractional indices of `(..., ndim)` world positions."""
        local = np.asarray(points, float) @ self.inverse_affine[:-1, :-1].T + self.inverse_affine[:-1, -1]
        for k, axis in enumerate(self.axes or ()):
            local[..., k] = _extrapolate(local[..., k], axis, np.arange(len(axis)))
        return local

    def transformed(self, matrix: np.ndarray) -> "Grid":
        """The same samples, moved by a homogeneous matrix."""
        header = {key: fact for key, fact in self.header.items() if key not in _TIED_TO_A_PLACE}
        return self.replace(affine=matrix @ self.affine, header=header)

    def like(self, other: "Grid") -> "Grid":
        """This grid, with the header of `other` if it has none and they hold the same samples."""
        return (
            self.replace(header=other.header) if other.header and not self.header and self == other else self
        )

    def seen_from(self, other: "Grid | None") -> "Grid":
        """The same samples in the world of `other`, which differs for a field of ITK or an oblique slice."""
        theirs = {} if other is None else other.header
        if theirs.get("is_itk_field") and "itk_world" in self.header:
            return self.transformed(self.itk_world())
        if other is not None and not theirs and other.frame == "lps" and planes.is_tilted(self.header):
            # Warps in version 1 of the .diffeo format know such a slice by its spacing alone.
            unplaced = Grid(self.shape, spacing=self.spacing, frame="lps")
            if np.allclose(unplaced.affine, other.affine):
                return unplaced
        if "view" not in theirs or self.header.get("view", theirs["view"]) == theirs["view"]:
            return self
        affine = planes.in_space(self.affine, self.header["plane"])
        plane = planes.plane_of(affine, self.shape, theirs["view"])
        header = self.header | {"plane": plane, "view": theirs["view"]}
        return self.replace(affine=planes.flattened(affine, plane), header=header)

    def itk_world(self) -> np.ndarray:
        """The homogeneous matrix from this world to the one in which ITK reads the same file."""
        found = self.header.get("itk_world", np.eye(self.ndim + 1))
        if isinstance(found, str):
            raise InputError(
                f"ITK would put the image elsewhere than diffeo does, because {found}. "
                "Move it with diffeo's own warp, or give both programs a copy without that."
            )
        return found

    def part(self, slices: Sequence[slice]) -> "Grid":
        """The samples that a slice without a step selects along each axis."""
        kept = [range(length)[own] for length, own in zip(self.shape, slices, strict=True)]
        shape, affine = [len(indices) for indices in kept], self.affine.copy()
        if self.axes is not None:
            axes = [axis[own] for axis, own in zip(self.axes, slices, strict=True)]
            return Grid(shape, affine, axes=axes, frame=self.frame, header=self.header)
        affine[:-1, -1] = self.to_world([indices.start for indices in kept])
        return Grid(shape, affine, frame=self.frame, header=self.header)

    def slabs(self, size: float) -> Iterator[tuple[slice, "Grid"]]:
        """Parts of about `size` samples, cut across the first axis, each with its slice of that axis."""
        if size >= self.size:
            yield slice(None), self
            return
        thickness = math.ceil(size * self.shape[0] / self.size)
        for start in range(0, self.shape[0], thickness):
            own = slice(start, start + thickness)
            yield own, self.part([own, *[slice(None)] * (self.ndim - 1)])

    def resized(self, shape: Sequence[int]) -> "Grid":
        """An evenly spaced grid of `shape` with the same first and last samples."""
        grid = _resized(self, tuple(shape), self.frame)
        return grid.replace(header=self.header) if self.header else grid

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("shape", "affine", "axes", "frame", "header")}

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        return self.shape, *((array + 0.0).tobytes() for array in (self.affine, *(self.axes or ())))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return f"Grid(shape={self.shape}, spacing={self.spacing.round(6).tolist()}, frame={self.frame!r})"


@lru_cache(64)
def _resized(grid: Grid, shape: tuple[int, ...], frame: str) -> Grid:
    ends = np.array([grid.coordinates(k)[[0, -1]] for k in range(grid.ndim)])
    ends[:, 1] += ends[:, 0] == ends[:, 1]
    return Grid(shape, grid.affine @ Grid.spanning(ends, shape).affine, frame=frame)


def _scaling(ndim: int, spacing: ArrayLike | None, origin: ArrayLike | None) -> np.ndarray:
    affine = np.eye(ndim + 1)
    try:
        affine[range(ndim), range(ndim)] = 1.0 if spacing is None else spacing
        affine[:-1, -1] = 0.0 if origin is None else origin
    except ValueError as error:
        raise InputError(f"spacing and origin must each be one number, or {ndim}.") from error
    return affine


def _increasing(axis: ArrayLike) -> np.ndarray:
    coordinates = checks.finite_array(axis, "An axis").astype(np.float64)
    if coordinates.ndim != 1 or coordinates.size == 0 or (np.diff(coordinates) <= 0).any():
        raise InputError("An axis must be a list of strictly increasing coordinates, with no repeats.")
    return coordinates


def _extrapolate(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Piecewise-linear interpolation that continues the first and last pieces."""
    if len(knots) == 1:
        return x - knots[0] + values[0]
    piece = np.clip(np.searchsorted(knots, x) - 1, 0, len(knots) - 2)
    return values[piece] + (x - knots[piece]) * (np.diff(values) / np.diff(knots))[piece]
