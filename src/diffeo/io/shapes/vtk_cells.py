"""The cells of VTK's data sets as `Elements`, and back."""

from typing import Any

import numpy as np

from diffeo.data import elements as kinds
from diffeo.data.elements import Elements, check_indices, runs, simplices, starts_of, types_by_size
from diffeo.errors import InputError
from diffeo.io.shapes.vtk_arrays import add_arrays, to_numpy, to_vtk, vtk

# Polygonal data list their cells in these groups, and in this order.
_GROUPS = {"Verts": kinds.VERTICES, "Lines": kinds.LINES, "Polys": kinds.POLYGONS, "Strips": (kinds.STRIP,)}
POLYGONAL = [kind for group in _GROUPS.values() for kind in group]
_POLYHEDRON, _LONG_LONG = 42, 16

Listing = tuple[np.ndarray, np.ndarray, np.ndarray]  # Types, sizes and indices.


def listing_of(mesh: Any) -> Listing:
    """The cells of polygonal data or of an unstructured grid."""
    if not mesh.IsA("vtkPolyData"):
        sizes, indices = _runs_of(mesh.GetCells())
        return np.fromiter(map(mesh.GetCellType, range(len(sizes))), np.uint8), sizes, indices
    sizes_of_groups, indices_of_groups = zip(
        *(_runs_of(getattr(mesh, f"Get{g}")()) for g in _GROUPS), strict=True
    )
    vertices, lines, polygons, strips = sizes_of_groups
    types = [
        np.where(vertices == 1, kinds.VERTEX, kinds.POLY_VERTEX),
        np.where(lines == 2, kinds.LINE, kinds.POLY_LINE),
        np.where(polygons < 3, kinds.POLYGON, types_by_size(polygons)),
        np.full(len(strips), kinds.STRIP),
    ]
    return (
        np.concatenate(types).astype(np.uint8),
        np.concatenate(sizes_of_groups),
        np.concatenate(indices_of_groups),
    )


def surface_of(grid: Any, points: np.ndarray, listing: Listing) -> tuple[np.ndarray, np.ndarray]:
    """The triangles on the boundary of a grid, and the cell of each. Curved cells count by their corners."""
    check_indices(listing[2], len(points), "A cell")
    _check_sizes(*listing[:2])
    bare, finder = grid.NewInstance(), vtk("vtkFiltersGeometry").vtkDataSetSurfaceFilter()
    bare.CopyStructure(grid)
    # The filter's own record of the original cells is wrong for curved ones.
    add_arrays(bare.GetPointData(), {"number": np.arange(len(points))}, {}, {})
    add_arrays(bare.GetCellData(), {"number": np.arange(len(listing[0]))}, {}, {})
    finder.SetInputData(bare)
    finder.SetNonlinearSubdivisionLevel(0)
    finder.Update()
    surface = finder.GetOutput()
    types, sizes, indices = listing_of(surface)
    if len(types) == 0:
        return np.empty((0, 3), np.int64), np.empty(0, np.int64)
    originals = to_numpy(surface.GetPointData().GetArray("number"))
    cells, faces = simplices(points, types, sizes, originals[indices])
    owners = to_numpy(surface.GetCellData().GetArray("number"))[faces]
    # Mesh generators also list a volume's boundary as cells of its own, which must not count twice.
    once = np.isin(faces, _first_of_each(sizes, originals[indices]))
    return cells[once], owners[once]


def face_streams(grid: Any, types: np.ndarray) -> np.ndarray:
    found, stream = [], vtk("vtkCommonCore").vtkIdList()
    for k in np.flatnonzero(types == _POLYHEDRON):
        grid.GetFaceStream(k, stream)
        found += [stream.GetNumberOfIds(), *map(stream.GetId, range(stream.GetNumberOfIds()))]
    return np.array(found, np.int64)


def polygonal_data(elements: Elements) -> tuple[Any, np.ndarray]:
    """The data set, and the elements in the order in which it lists them."""
    mesh, starts = vtk("vtkCommonDataModel").vtkPolyData(), starts_of(elements.sizes)
    chosen = [np.flatnonzero(np.isin(elements.types, types)) for types in _GROUPS.values()]
    for group, rows in zip(_GROUPS, chosen, strict=True):
        sizes = elements.sizes[rows]
        indices = (
            elements.indices if len(rows) == len(starts) else elements.indices[runs(starts[rows], sizes)]
        )
        getattr(mesh, f"Set{group}")(_cell_array(sizes, indices))
    return mesh, np.concatenate(chosen)


def unstructured_grid(elements: Elements) -> Any:
    grid = vtk("vtkCommonDataModel").vtkUnstructuredGrid()
    if _POLYHEDRON not in elements.types:
        grid.SetCells(to_vtk(elements.types.astype(np.uint8)), _cell_array(elements.sizes, elements.indices))
        return grid
    grid.Allocate(len(elements.types))
    faces, position, ids = elements.faces.tolist(), 0, vtk("vtkCommonCore").vtkIdList()
    for kind, start, size in zip(
        elements.types.tolist(), starts_of(elements.sizes), elements.sizes, strict=True
    ):
        indices = elements.indices[start : start + size].tolist()
        if kind == _POLYHEDRON:
            indices = faces[position + 1 : position + 1 + faces[position]]
            position += 1 + len(indices)
        ids.Reset()
        for index in indices:
            ids.InsertNextId(index)
        grid.InsertNextCell(kind, ids)
    return grid


def _check_sizes(types: np.ndarray, sizes: np.ndarray) -> None:
    """VTK's filters read as many points as a type of cell has, whatever the file lists."""
    cell = vtk("vtkCommonDataModel").vtkGenericCell()
    for kind in np.unique(types):
        cell.SetCellType(int(kind))
        if sizes[types == kind].min() < cell.GetNumberOfPoints():
            raise InputError(f"A cell of type {kind} has fewer than its {cell.GetNumberOfPoints()} points.")


def _first_of_each(sizes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """The faces whose points no earlier face has."""
    starts, found = starts_of(sizes), []
    for size in np.unique(sizes):
        rows = np.flatnonzero(sizes == size)
        corners = np.sort(indices[starts[rows, None] + np.arange(size)], axis=1)
        found.append(rows[np.unique(corners, axis=0, return_index=True)[1]])
    return np.concatenate(found)


def _runs_of(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    if cells is None or cells.GetNumberOfCells() == 0:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    offsets, indices = to_numpy(cells.GetOffsetsArray()), to_numpy(cells.GetConnectivityArray())
    sizes = np.diff(offsets).astype(np.int64, copy=False)
    if sizes.min() < 0 or sizes.sum() != len(indices):
        raise ValueError("the offsets of its cells do not fit their points")
    return sizes, indices.astype(np.int64, copy=False)


def _cell_array(sizes: np.ndarray, indices: np.ndarray) -> Any:
    cells = vtk("vtkCommonDataModel").vtkCellArray()
    if len(sizes):
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        cells.SetData(*(to_vtk(part.astype(np.int64, copy=False), _LONG_LONG) for part in (offsets, indices)))
    return cells
