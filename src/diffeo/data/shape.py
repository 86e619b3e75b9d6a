"""Landmarks, curves and surfaces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffeo import limits
from diffeo.data import checks
from diffeo.data.grid import FRAMES
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import to_host


class Shape(Storable, kind="shape"):
    """Points in world coordinates, perhaps joined into a curve or a surface.

    Args:
        points: `(n, ndim)`. A row with NaN is a missing landmark.
        cells: `(m, 2)` indices of segments or `(m, 3)` of triangles. None for landmarks and point clouds.
        labels: A name for each point.
        name: What reports call it. Files give theirs.
        frame: As for a `Grid`.
    """

    def __init__(
        self,
        points: ArrayLike,
        cells: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
        name: str = "",
        frame: str = "plain",
    ) -> None:
        given = to_host(checks.numeric_array(points, "A shape's points"))
        if given.ndim != 2 or len(given) == 0 or not 1 <= given.shape[1] <= 3:
            raise InputError(f"A shape's points must be (n, 1), (n, 2) or (n, 3), but are {given.shape}.")
        limits.POINTS.check(len(given), "The shape")
        if np.isinf(given).any():
            raise InputError("A shape's points hold infinite values. Mark a missing landmark with NaN.")
        self.points = given.astype(checks.float_type(given), copy=False)
        self.cells = None if cells is None else _checked_cells(cells, len(given))
        self.labels = None if labels is None else tuple(str(label) for label in labels)
        if self.labels is not None and len(self.labels) != len(given):
            raise InputError(f"There are {len(self.labels)} labels for {len(given)} points.")
        self.name = name
        self.frame = checks.one_of(frame, FRAMES, "frame")

    @property
    def ndim(self) -> int:
        return self.points.shape[1]

    @property
    def present(self) -> np.ndarray:
        """`(n,)`: true where a point is not missing."""
        return ~np.isnan(self.points).any(axis=1)

    @property
    def bounds(self) -> np.ndarray:
        """`(ndim, 2)`: the lowest and highest coordinate along each axis."""
        points = self.points[self.present].astype(float)
        if len(points) == 0:
            raise InputError(f"Every point of {self.name or 'the shape'} is missing.")
        return np.stack([points.min(axis=0), points.max(axis=0)], axis=1)

    def transformed(self, matrix: np.ndarray) -> "Shape":
        """The shape moved by a homogeneous matrix."""
        moved = self.points @ matrix[:-1, :-1].T + matrix[:-1, -1]
        return self.replace(points=moved.astype(self.points.dtype))

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("points", "cells", "labels", "name", "frame")}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.points, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        cells = 0 if self.cells is None else len(self.cells)
        return f"Shape({len(self.points)} points in {self.ndim}D, {cells} cells)"


def _checked_cells(cells: ArrayLike, n_points: int) -> np.ndarray:
    indices = checks.numeric_array(cells, "cells")
    if (
        indices.dtype.kind not in "iu"
        or indices.ndim != 2
        or indices.shape[1] not in (2, 3)
        or not len(indices)
    ):
        raise InputError(f"cells must be (m, 2) or (m, 3) integers, but is {indices.shape} {indices.dtype}.")
    if indices.min() < 0 or indices.max() >= n_points:
        raise InputError(f"cells refers to points {indices.min()} to {indices.max()}, of {n_points}.")
    return np.ascontiguousarray(indices, np.int64)
