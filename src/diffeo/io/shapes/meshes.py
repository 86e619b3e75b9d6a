"""VTK, VTP, VTU, STL and PLY, through PyVista."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import Options
from diffeo.io.shapes.mesh_headers import check_header, head


def read(path: Path, options: Options) -> list[Data]:
    check_header(path)
    mesh = _load(path)
    if type(mesh).__name__ == "ImageData":
        raise InputError("It holds an image, not a mesh. Save it as NIfTI, NRRD or MHA.")
    if type(mesh).__name__ != "PolyData":
        mesh = mesh.cast_to_unstructured_grid().extract_surface(algorithm="dataset_surface")
    # Triangulating also splits polylines into segments.
    simple = mesh.triangulate(pass_lines=True)
    cells = simple.faces.reshape(-1, 4) if simple.faces.size else simple.lines.reshape(-1, 3)
    return [mesh_shape(path, np.array(mesh.points), cells[:, 1:])]


def write(path: Path, items: Sequence[Shape]) -> None:
    pyvista, shape, suffix = require("pyvista", "mesh"), items[0], path.suffix.lower()
    kind = None if shape.cells is None else {2: "lines", 3: "faces"}[shape.cells.shape[1]]
    if (suffix == ".stl" and kind != "faces") or (suffix == ".ply" and kind == "lines"):
        raise InputError("This format holds surfaces, and the shape has no triangles. Use .vtk.")
    cells = {} if kind is None else {kind: pyvista.CellArray.from_regular_cells(shape.cells)}
    mesh = pyvista.PolyData(in_three_dimensions(shape), **cells)
    if suffix in (".vtp", ".vtu"):
        # The XML writers abort the process on a full disk, so they write to memory.
        xml = require("vtkmodules.vtkIOXML", "mesh")
        writer = xml.vtkXMLPolyDataWriter() if suffix == ".vtp" else xml.vtkXMLUnstructuredGridWriter()
        writer.SetInputData(mesh if suffix == ".vtp" else mesh.cast_to_unstructured_grid())
        writer.WriteToOutputStringOn()
        writer.Write()
        path.write_bytes(writer.GetOutputString().encode())
        return
    # The others do not report one, so the file is read back.
    try:
        with pyvista.VtkErrorCatcher(raise_errors=True, send_to_logging=False):
            mesh.save(path)
        read(path, Options())
    except (RuntimeError, ValueError) as error:
        raise OSError("the file came out incomplete") from error


def mesh_shape(path: Path, points: np.ndarray, cells: np.ndarray) -> Shape:
    """A file's points and cells. A curve in the plane z = 0 is two-dimensional."""
    if len(points) == 0:
        raise InputError("It holds no points. It may be damaged, or have the wrong suffix.")
    space = re.search(rb"SPACE=(RAS|LPS)", head(path))  # Slicer's note on a model.
    if space:
        points = points * RAS_TO_LPS.diagonal()[:3] if space[1] == b"RAS" else points
    elif cells.shape[-1] != 3 and not np.nan_to_num(points[:, 2]).any():
        points = points[:, :2]
    return Shape(points, cells if len(cells) else None, frame="lps" if space else "plain")


def in_three_dimensions(shape: Shape) -> np.ndarray:
    return np.pad(shape.points, [(0, 0), (0, 3 - shape.ndim)])


def _load(path: Path) -> Any:
    pyvista = require("pyvista", "mesh")
    # VTK logs damage and returns what it has.
    with (
        pyvista.vtk_verbosity("off"),
        pyvista.VtkErrorCatcher(send_to_logging=False) as log,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("error", "The VTK reader")
        mesh = pyvista.read(path)
    if log.events:
        raise ValueError(log.events[0].alert)
    return mesh
