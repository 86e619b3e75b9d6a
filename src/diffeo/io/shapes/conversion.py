"""Between a `Shape` and what the mesh formats hold.

A reader puts what a shape has no field for into its `header`, under the name of its "format". Only the
writer of that format uses it. Two entries mean the same in all: "space", the file's RAS or LPS, and
"normals", those that belong to no array, with the point that each is at.
"""

import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.elements import LINE, TRIANGLE, VERTICES, Elements, simplices
from diffeo.data.normals import normal_arrays
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import listed

_log = logging.getLogger(__name__)
NO_POINTS = "It holds no points. It may be damaged, or have the wrong suffix."
NO_TRIANGLES = "This format holds surfaces, and the shape has no triangles. Use .vtk."


def space_in(text: str) -> str | None:
    """The coordinate system in a note such as Slicer writes on its models."""
    found = re.search(r"SPACE=(RAS|LPS)", text)
    return found[1] if found else None


def space_of(shape: Shape) -> str | None:
    """The coordinate system to write a mesh in: its file's, since vectors among its values are in that."""
    return shape.header.get("space") or ("LPS" if shape.frame == "lps" and shape.ndim == 3 else None)


def space_note(shape: Shape) -> str:
    return f"SPACE={space}" if (space := space_of(shape)) else ""


def header_for(shape: Shape, kind: str) -> dict[str, Any]:
    """The shape's header if it is of that format, or else an empty one."""
    return shape.header if shape.header.get("format") == kind else {}


def mesh_shape(
    points: np.ndarray,
    listing: tuple[np.ndarray, np.ndarray, np.ndarray],
    header: dict[str, Any],
    surface: tuple[np.ndarray, np.ndarray] | None = None,
    **values: Any,
) -> Shape:
    """A file's points, and the types, sizes and indices of its cells. A curve in the plane z = 0 is 2D.

    `surface` holds the triangles and their owners, for cells that `simplices` cannot split.
    """
    if len(points) == 0:
        raise InputError(NO_POINTS)
    cells, owners = surface or simplices(points, *listing)
    types, space = listing[0], header.get("space")
    is_simple = len(cells) == len(types) and ((types == TRIANGLE).all() or (types == LINE).all())
    if not space and not (len(cells) and cells.shape[1] == 3) and not np.nan_to_num(points[:, 2]).any():
        points = points[:, :2]
    shape = Shape(
        points,
        cells if len(cells) else None,
        frame="lps" if space else "plain",
        elements=None if is_simple else Elements(*listing, owners),
        header=header,
        **values,
    )
    return shape.transformed(RAS_TO_LPS) if space == "RAS" else shape


def in_three_dimensions(shape: Shape) -> Shape:
    if shape.ndim == 3:
        return shape
    return shape.replace(points=np.pad(shape.points, [(0, 0), (0, 3 - shape.ndim)]), header=shape.header)


def in_file_space(shape: Shape) -> Shape:
    """The inverse of what `mesh_shape` does to the coordinates."""
    space = space_of(shape)
    padded = in_three_dimensions(shape).replace(frame="lps" if space else "plain")
    return padded.transformed(RAS_TO_LPS) if space == "RAS" else padded


def with_cell_types(path: Path, shape: Shape, types: Collection[int]) -> Shape:
    """The shape as it is if a format has all its types of cell, or else with its triangles or segments."""
    elements = shape.elements
    if elements is None or np.isin(elements.types, [*types]).all():
        return shape
    if shape.cells is None:
        report_left_out(path, [*shape.cell_data])
        return shape.replace(elements=None, cell_data=None)
    shown = np.bincount(elements.owners, minlength=len(elements.types)) > 0
    if lost := (~shown & ~np.isin(elements.types, VERTICES)).sum():
        _log.warning("%s holds the surface alone, without %d other cells. Use .vtk for all.", path.name, lost)
    values = {name: array[elements.owners] for name, array in shape.cell_data.items()}
    return shape.replace(elements=None, cell_data=values)


def arrays_by_use(shape: Shape, where: str) -> dict[str, str]:
    """The names of the "normals", "colours" and "texture" coordinates at each "point" or "cell"."""
    arrays = {n: a for n, a in getattr(shape, f"{where}_data").items() if a.dtype.kind != "U"}
    scalars = shape.roles.get(f"{where}_scalars", "")
    bytewise = [name for name in (scalars, "Colors") if name in arrays and arrays[name].dtype == np.uint8]
    candidates = {
        "normals": (normal_arrays(shape, where), [(3,)]),
        "colours": (["RGBA", "RGB", *bytewise], [(3,), (4,)]),
        "texture": ([shape.roles.get(f"{where}_tcoords", ""), "TCoords"], [(2,)]),
    }
    return {
        use: name
        for use, (names, widths) in candidates.items()
        for name in names[::-1]
        if name in arrays and arrays[name].shape[1:] in widths
    }


def report_values(
    path: Path, shape: Shape, points: Collection[str] = (), cells: Collection[str] = ()
) -> None:
    """Name the arrays that a file lacks, given those of the points and cells that it holds."""
    lost = [name for name in shape.point_data if name not in points]
    report_left_out(
        path, [*lost, *(name for name in shape.cell_data if name not in cells), *shape.field_data]
    )


def report_left_out(path: Path, names: list[str]) -> None:
    # Normals follow from the surface.
    if lost := [name for name in names if not name.lower().endswith("normals")]:
        _log.warning("%s cannot hold the values %s. Use .vtk to keep them.", path.name, listed(lost))


def unused_name(name: str, taken: Collection[str]) -> str:
    names = (name if k == 1 else f"{name}_{k}" for k in range(1, len(taken) + 2))
    return next(choice for choice in names if choice not in taken)


def colour_bytes(colours: np.ndarray) -> np.ndarray:
    """Colours from 0 to 255, given those or fractions."""
    is_fractions = colours.dtype.kind == "f" and not (colours > 1).any()
    return np.nan_to_num(colours * 255.0 if is_fractions else colours).clip(0, 255).round().astype(np.uint8)
