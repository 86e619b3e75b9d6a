"""Landmarks, curves and surfaces."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo import limits
from diffeo.data import checks
from diffeo.data.elements import LINE, TRIANGLE, Elements, check_indices
from diffeo.data.grid import FRAMES
from diffeo.data.normals import normal_arrays, turned_normals, without_normals
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import to_host

_GEOMETRY = ("points", "cells", "labels", "name", "frame", "elements")
_RECORDS = ("point_data", "cell_data", "field_data", "roles", "header")


class Shape(Storable, kind="shape"):
    """Points in world coordinates, perhaps joined into a curve or a surface.

    Args:
        points: `(n, ndim)`. A row with NaN is a missing landmark.
        cells: `(m, 2)` indices of segments or `(m, 3)` of triangles. None for landmarks and point clouds.
        labels: A name for each point.
        name: What reports call it. Files give theirs.
        frame: As for a `Grid`.
        point_data: Arrays of numbers or text by name, each with a row for each point.
        cell_data: Arrays with a row for each of the `elements`, or without those for each of the `cells`.
        field_data: Arrays of any length, which describe the whole shape.
        roles: The names of the arrays that VTK takes as active, such as `{"point_scalars": "thickness"}`.
        elements: A file's own cells, if they are not all triangles or all segments. `cells` then holds the
            triangles of their surface, or else the segments of their lines.
        header: The rest of the file that the shape came from, for writing it in the same format again.
    """

    def __init__(
        self,
        points: ArrayLike,
        cells: ArrayLike | None = None,
        labels: Sequence[str] | None = None,
        name: str = "",
        frame: str = "plain",
        *,
        point_data: Mapping[str, ArrayLike] | None = None,
        cell_data: Mapping[str, ArrayLike] | None = None,
        field_data: Mapping[str, ArrayLike] | None = None,
        roles: Mapping[str, str] | None = None,
        elements: Elements | None = None,
        header: Mapping[str, Any] | None = None,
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
        n_cells = 0 if self.cells is None else len(self.cells)
        self.elements = None if elements is None else Elements(*elements).checked(len(given), n_cells)
        n_elements = n_cells if self.elements is None else len(self.elements.types)
        self.point_data = _checked_arrays(point_data, "point_data", len(given))
        self.cell_data = _checked_arrays(cell_data, "cell_data", n_elements)
        self.field_data = _checked_arrays(field_data, "field_data")
        self.roles, self.header = _named(roles, "roles"), _named(header, "header")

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

    @property
    def has_normals(self) -> bool:
        return "normals" in self.header or bool(normal_arrays(self, "point") or normal_arrays(self, "cell"))

    def as_elements(self) -> Elements:
        """The cells that `cell_data` describes, whatever their types."""
        if self.elements is not None:
            return self.elements
        cells = np.empty((0, 3), np.int64) if self.cells is None else self.cells
        count, size = cells.shape
        types = np.full(count, TRIANGLE if size == 3 else LINE, np.uint8)
        return Elements(types, np.full(count, size), cells.ravel(), np.arange(count))

    def transformed(self, matrix: np.ndarray) -> Self:
        """The shape moved by a homogeneous matrix."""
        moved = self.points @ matrix[:-1, :-1].T + matrix[:-1, -1]
        return self.moved(moved.astype(self.points.dtype), matrix[:-1, :-1])

    def moved(self, points: np.ndarray, jacobians: np.ndarray | None = None) -> Self:
        """The shape with its points where a map took them, which are trusted.

        Normals are turned by the map's Jacobian at each point. Without that they are dropped.
        """
        changes = {key: dict(getattr(self, key)) for key in _RECORDS}
        if self.has_normals:
            changes |= without_normals(self) if jacobians is None else turned_normals(self, points, jacobians)
        shape = object.__new__(type(self))
        shape.__dict__ = self.__dict__ | changes | {"points": points}
        return shape

    def bare(self) -> Self:
        """The geometry and the labels, without the values and the header."""
        return self.from_state({key: getattr(self, key) for key in _GEOMETRY})

    def replace(self, **changes: Any) -> Self:
        """A copy with changes. Other cells, or another number of points, drop what described the old."""
        size = checks.numeric_array(changes.get("points", self.points), "A shape's points").shape
        stale = ["header"] if size != self.points.shape else []
        if size[:1] != self.points.shape[:1]:
            stale += ["point_data", "cell_data", "elements"]
        if "cells" in changes and not np.array_equal(changes["cells"], self.cells):  # type: ignore[arg-type]
            stale += ["header", "cell_data", "elements"]
        return self.from_state(self._fields() | dict.fromkeys(stale) | changes)

    def checked(self) -> Self:
        """A copy whose arrays are checked again, since they may have been put into its dicts by hand."""
        return self.from_state(self._fields())

    def state(self) -> dict[str, Any]:
        return (self.checked() if self.point_data or self.cell_data or self.field_data else self)._fields()

    def _fields(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _GEOMETRY + _RECORDS}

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
    check_indices(indices, n_points, "cells")
    return np.ascontiguousarray(indices, np.int64)


def _named(given: Any, field: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not hasattr(given, "keys") or not all(isinstance(name, str) and name for name in dict(given)):
        raise InputError(f"{field} must be a dict whose keys are names, but is {given!r:.60}.")
    return dict(given)


def _checked_arrays(given: Any, field: str, rows: int | None = None) -> dict[str, np.ndarray]:
    arrays = _named(given, field)
    for name, value in arrays.items():
        label = f"{field}[{name!r}]"
        try:
            array = np.atleast_1d(to_host(value))
        except ValueError as error:
            raise InputError(f"{label} is not an array: {error}") from error
        if array.dtype.kind in "OT" and all(isinstance(item, str) for item in array.flat):
            array = np.array(array.tolist(), str)
        if array.dtype.kind not in "biufU":
            raise InputError(f"{label} must hold real numbers or text, but holds {array.dtype}.")
        if rows is not None and len(array) != rows:
            raise InputError(f"{label} has {len(array)} rows, for {rows} {field.removesuffix('_data')}s.")
        arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return arrays
