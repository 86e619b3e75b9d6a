"""A mesh's cells as its file gives them, and the triangles or segments that stand for them."""

from typing import NamedTuple

import numpy as np

from diffeo.data import checks
from diffeo.errors import InputError

# VTK's numbers for the types of cell that a surface format may hold.
VERTEX, POLY_VERTEX, LINE, POLY_LINE, TRIANGLE, STRIP, POLYGON, QUAD = 1, 2, 3, 4, 5, 6, 7, 9
VERTICES, LINES, POLYGONS = (VERTEX, POLY_VERTEX), (LINE, POLY_LINE), (TRIANGLE, POLYGON, QUAD)


class Elements(NamedTuple):
    """Cells of any type, such as polygons, polylines and tetrahedra.

    Attributes:
        types: `(k,)`: VTK's number for each one's type.
        sizes: `(k,)`: how many points each has.
        indices: Those points, for one element after another.
        owners: For each row of the shape's `cells`, the element that it is a part of.
        faces: For each polyhedron, VTK's face stream, preceded by its length.
    """

    types: np.ndarray
    sizes: np.ndarray
    indices: np.ndarray
    owners: np.ndarray
    faces: np.ndarray = np.empty(0, np.int64)

    def checked(self, n_points: int, n_cells: int) -> "Elements":
        found = Elements(*(checks.numeric_array(part, "elements") for part in self))
        if not (
            all(part.ndim == 1 and part.dtype.kind in "iu" for part in found)
            and len(found.types) == len(found.sizes)
            and found.sizes.min(initial=0) >= 0
            and found.sizes.sum() == len(found.indices)
            and len(found.owners) == n_cells
        ):
            raise InputError("elements must be lists of integers, whose lengths fit each other and cells.")
        check_indices(found.indices, n_points, "elements")
        check_indices(found.owners, len(found.types), "The elements' owners")
        return found


def check_indices(indices: np.ndarray, count: int, name: str) -> None:
    if indices.size and (indices.min() < 0 or indices.max() >= count):
        raise InputError(f"{name} refers to points {indices.min()} to {indices.max()}, of {count}.")


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of several runs starts, when they lie end to end."""
    return np.cumsum(sizes) - sizes


def runs(starts: np.ndarray, sizes: np.ndarray, step: int = 1) -> np.ndarray:
    """`starts[k] + step * arange(sizes[k])` for every k, end to end."""
    return np.repeat(starts - step * starts_of(sizes), sizes) + step * np.arange(sizes.sum())


def types_by_size(sizes: np.ndarray) -> np.ndarray:
    """The types of cells in a format that lists polygons, where two points make a line."""
    return np.array([POLYGON, VERTEX, LINE, TRIANGLE, QUAD, POLYGON], np.uint8)[np.minimum(sizes, 5)]


def simplices(
    points: np.ndarray, types: np.ndarray, sizes: np.ndarray, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The triangles of polygons and strips, or else the segments of lines; and the element of each."""
    check_indices(indices, len(points), "A cell")
    if (types == TRIANGLE).all() and (sizes == 3).all():
        return indices.reshape(-1, 3), np.arange(len(types))
    faces = np.isin(types, [*POLYGONS, STRIP]) & (sizes > 2)
    width, chosen = (3, faces) if faces.any() else (2, np.isin(types, LINES) & (sizes > 1))
    counts = np.where(chosen, sizes - width + 1, 0)
    owners, starts = np.repeat(np.arange(len(types)), counts), starts_of(sizes)
    corners = runs(starts, counts)[:, None] + np.arange(width)
    if width == 2:
        return indices[corners], owners
    in_strip, first = types[owners] == STRIP, starts[owners]
    reversed_rows = in_strip & ((corners[:, 0] - first) % 2 == 1)
    corners[reversed_rows] = corners[reversed_rows][:, [1, 0, 2]]
    corners[~in_strip, 0] = first[~in_strip]
    triangles = indices[corners]
    # A fan does not depend on the points, so meshes of one topology share their cells. It fails if concave.
    areas = area_vectors(points, triangles)
    normals, rows = summed(areas, owners, len(types)), starts_of(counts)
    for k in np.unique(owners[~in_strip & (np.einsum("ij,ij->i", areas, normals[owners]) < 0)]):
        outline = indices[starts[k] : starts[k] + sizes[k]]
        triangles[rows[k] : rows[k] + counts[k]] = outline[_ears(points[outline], normals[k])]
    # Strips turn by repeating a point.
    kept = ~in_strip | (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
    return triangles[kept], owners[kept]


def area_vectors(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """The normal of each triangle in 3D, as long as twice its area."""
    first, second, third = (points.take(corner, axis=0) for corner in triangles.T)
    return np.cross(second - first, third - first)


def summed(rows: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """`(count, width)`: the sum of the rows in each group."""
    return np.stack([np.bincount(groups, column, count) for column in rows.T], axis=1)


def _ears(outline: np.ndarray, normal: np.ndarray) -> list[list[int]]:
    """Triangles inside a polygon, by cutting off corners that hold no other point (Meisters, 1975)."""
    axis = int(np.abs(normal).argmax())
    plane = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]
    left, triangles, refused = list(range(len(outline))), [], 0
    while len(left) > 3 and refused < len(left):
        corners, others = plane[left[:3]], plane[left[3:]]
        sides = (corners[[1, 2, 0]] - corners).conj()[:, None]
        covered = ((sides * (others - corners[:, None])).imag >= 0).all(axis=0) & ~np.isin(others, corners)
        if (sides[0, 0] * (corners[2] - corners[0])).imag >= 0 and not covered.any():
            triangles.append(left[:3])
            del left[1]
            refused = 0
        else:
            left, refused = [*left[1:], left[0]], refused + 1
    return triangles + [[left[0], *left[k : k + 2]] for k in range(1, len(left) - 1)]
