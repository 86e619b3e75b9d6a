"""The normals among a shape's values, and how a map turns them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from diffeo.data.elements import POLYGONS, STRIP, area_vectors, summed

if TYPE_CHECKING:
    from diffeo.data.shape import Shape


def normal_arrays(shape: "Shape", where: str) -> list[str]:
    """The names of the normals at each "point" or "cell": by their role, or as in "Normals"."""
    return [
        name
        for name, values in getattr(shape, f"{where}_data").items()
        if name == shape.roles.get(f"{where}_normals") or str(name).lower().endswith(("normal", "normals"))
        if np.shape(values)[1:] == (3,) and np.asarray(values).dtype.kind == "f"
    ]


def turned_normals(shape: "Shape", points: np.ndarray, jacobians: np.ndarray) -> dict[str, Any]:
    """The fields of `shape` that change when it moves to `points`, by a map with these Jacobians there."""
    maps = np.tile(np.eye(3), (len(points), 1, 1))
    maps[:, : shape.ndim, : shape.ndim] = jacobians
    at_points = {name: _turned(shape.point_data[name], maps) for name in normal_arrays(shape, "point")}
    at_cells = {name: _at_cells(shape, name, points, maps) for name in normal_arrays(shape, "cell")}
    changes: dict[str, Any] = {
        "point_data": shape.point_data | at_points,
        "cell_data": shape.cell_data | at_cells,
    }
    if "normals" in shape.header:
        normals, anchors = shape.header["normals"]
        changes["header"] = shape.header | {"normals": (_turned(normals, maps[anchors]), anchors)}
    return changes


def without_normals(shape: "Shape") -> dict[str, Any]:
    """The fields of `shape` that hold normals, without those."""
    changes: dict[str, Any] = {"header": {}} if "normals" in shape.header else {}
    for where in ("point", "cell"):
        arrays, stale = getattr(shape, f"{where}_data"), normal_arrays(shape, where)
        changes[f"{where}_data"] = {name: values for name, values in arrays.items() if name not in stale}
    return changes


def _turned(normals: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """By the inverse transpose, which keeps a normal perpendicular and on its side of the surface."""
    cofactors = np.cross(maps[:, [1, 2, 0]], maps[:, [2, 0, 1]])
    signs = np.sign(np.einsum("ij,ij->i", maps[:, 0], cofactors[:, 0]))
    return _along(np.einsum("i,ijk,ik->ij", signs, cofactors, normals), normals)


def _along(directions: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """`normals` with their lengths and type, in new directions. Those that get no direction keep theirs."""
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    known = lengths > 0
    factors = np.linalg.norm(np.asarray(normals, float), axis=1, keepdims=True) / np.where(known, lengths, 1)
    return np.where(known, directions * factors, normals).astype(np.asarray(normals).dtype)


def _at_cells(shape: "Shape", name: str, points: np.ndarray, maps: np.ndarray) -> np.ndarray:
    """Turned by the mean Jacobian of each cell's points. A face's is then made exactly perpendicular."""
    types, sizes, indices, owners, _ = shape.as_elements()
    totals = summed(maps.reshape(-1, 9)[indices], np.repeat(np.arange(len(sizes)), sizes), len(sizes))
    normals = _turned(shape.cell_data[name], totals.reshape(-1, 3, 3))
    if shape.cells is None or shape.cells.shape[1] != 3 or shape.ndim != 3:
        return normals
    areas = summed(area_vectors(points.astype(float), shape.cells), owners, len(sizes))
    sides = np.sign(np.einsum("ij,ij->i", areas, normals)) * np.isin(types, [*POLYGONS, STRIP])
    return _along(areas * sides[:, None], normals)
