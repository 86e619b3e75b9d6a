"""VTK's own formats: .vtk, .vtp and .vtu."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data.coerce import Data
from diffeo.data.elements import VERTEX, Elements
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.reading import Options, check_stored
from diffeo.io.shapes import conversion, vtk_cells
from diffeo.io.shapes.vtk_arrays import add_arrays, read_arrays, to_numpy, to_vtk, vtk

_COUNTS = re.compile(rb'(?:^POINTS |NumberOf(?:Points|Polys|Cells)=")(\d+)', re.MULTILINE)
_PLACES = {"point": "GetPointData", "cell": "GetCellData", "field": "GetFieldData"}
_ROLES_BY_USE = {"normals": "normals", "texture": "tcoords", "colours": "scalars"}
_LOG_IN_USE = threading.Lock()  # VTK has one log for all threads.


def read(path: Path, options: Options) -> list[Data]:
    with _complaints_raised():
        mesh, header = _load(path)
        header["dataset"] = mesh.GetClassName()
        if mesh.IsA("vtkImageData"):
            raise InputError("It holds an image, not a mesh. Save it as NIfTI, NRRD or MHA.")
        if mesh.GetNumberOfPoints() == 0:
            raise InputError(conversion.NO_POINTS)
        values = _values(mesh, header)
        if not (mesh.IsA("vtkPolyData") or mesh.IsA("vtkUnstructuredGrid")):
            header["extent"], mesh = mesh.GetExtent(), _unstructured(mesh)
        points, listing = to_numpy(mesh.GetPoints().GetData()), vtk_cells.listing_of(mesh)
        if np.isin(listing[0], vtk_cells.POLYGONAL).all():
            return [conversion.mesh_shape(points, listing, header, **values)]
        shape = conversion.mesh_shape(
            points, listing, header, vtk_cells.surface_of(mesh, points, listing), **values
        )
        faces = vtk_cells.face_streams(mesh, listing[0])
        return [shape.replace(elements=shape.as_elements()._replace(faces=faces))]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape, suffix = conversion.in_file_space(items[0]), path.suffix.lower()
    if suffix == ".vtp":
        shape = conversion.with_cell_types(path, shape, vtk_cells.POLYGONAL)
    header, space = conversion.header_for(shape, "vtk"), conversion.space_of(shape)
    mesh, order = _data_set(shape, header, suffix)
    tag = {"SPACE": np.array([space])} if space and (suffix != ".vtk" or header.get("tagged")) else {}
    cell_data = {name: values[order] for name, values in shape.cell_data.items()}
    for where, arrays in zip(_PLACES, (shape.point_data, cell_data, shape.field_data | tag), strict=True):
        details = header.get("arrays", {}).get(where, {})
        add_arrays(getattr(mesh, _PLACES[where])(), arrays, _roles(shape, where, bool(header)), details)
    writer = (
        _legacy_writer(mesh, header, conversion.space_note(shape))
        if suffix == ".vtk"
        else _xml_writer(mesh, header)
    )
    # On a full disk these writers abort the process or say nothing, so they write to memory.
    writer.SetInputData(mesh)
    writer.WriteToOutputStringOn()
    if not writer.Write():
        raise InputError("VTK cannot write this mesh. Use .diffeo.")
    content = writer.GetOutputStdString() if suffix == ".vtk" else writer.GetOutputString()
    path.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def _complaints_raised() -> Iterator[None]:
    """VTK logs damage and returns what it has."""
    core = vtk("vtkCommonCore")
    with _LOG_IN_USE:
        earlier, verbosity = core.vtkOutputWindow.GetInstance(), core.vtkLogger.GetCurrentVerbosityCutoff()
        core.vtkOutputWindow.SetInstance(core.vtkStringOutputWindow())
        core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
        try:
            yield
            _raise_complaint()
        finally:
            core.vtkOutputWindow.SetInstance(earlier)
            core.vtkLogger.SetStderrVerbosity(verbosity)


def _raise_complaint() -> None:
    log = vtk("vtkCommonCore").vtkOutputWindow.GetInstance().GetOutput()
    if lines := (log.decode("latin-1") if isinstance(log, bytes) else log).strip().splitlines():
        raise ValueError(re.sub(r"^\w+ \(\w+\): ", "", lines[:2][-1]))


def _load(path: Path) -> tuple[Any, dict[str, Any]]:
    with path.open("rb") as stream:
        start = stream.read(4096)
    # VTK takes the memory that a header asks for.
    for count in map(int, _COUNTS.findall(start)):
        limits.POINTS.check(count, "The mesh")
        check_stored(count, path.stat().st_size, compressed=b"compressor=" in start)
    header: dict[str, Any] = {"format": "vtk"}
    if path.suffix.lower() == ".vtk":
        reader = vtk("vtkIOLegacy").vtkDataSetReader()
        for kind in ("Scalars", "Vectors", "Normals", "Tensors", "ColorScalars", "TCoords", "Fields"):
            getattr(reader, f"ReadAll{kind}On")()
        first, title, *_ = [*start.splitlines(), b""]
        header |= {"title": title.decode(errors="replace"), "version": 51 if b"Version 5" in first else 42}
    else:
        kind = "PolyData" if path.suffix.lower() == ".vtp" else "UnstructuredGrid"
        reader = getattr(vtk("vtkIOXML"), f"vtkXML{kind}Reader")()
        header["is_text"] = b'format="ascii"' in start and not re.search(rb'format="(binary|appended)', start)
    reader.SetFileName(str(path))
    reader.Update()
    _raise_complaint()
    if reader.GetOutput() is None:
        raise InputError(conversion.NO_POINTS)
    return reader.GetOutput(), header


def _values(mesh: Any, header: dict[str, Any]) -> dict[str, Any]:
    """A shape's arrays and roles. The rest of what describes them goes into `header`."""
    values: dict[str, Any] = {"roles": {}}
    for where, getter in _PLACES.items():
        arrays, roles, details = read_arrays(getattr(mesh, getter)())
        values[f"{where}_data"] = arrays
        values["roles"] |= {f"{where}_{role}": name for role, name in roles.items()}
        header.setdefault("arrays", {})[where] = details
    header["space"] = conversion.space_in(header.get("title", ""))
    if np.ravel(values["field_data"].get("SPACE")).tolist() in (["RAS"], ["LPS"]):
        tag = values["field_data"].pop("SPACE").item()
        header |= {"space": header["space"] or tag, "tagged": True}
    return values


def _unstructured(mesh: Any) -> Any:
    converter = vtk("vtkFiltersCore").vtkAppendFilter()
    converter.SetInputData(mesh)
    converter.Update()
    return converter.GetOutput()


def _data_set(shape: Shape, header: dict[str, Any], suffix: str) -> tuple[Any, Any]:
    """The points and cells, and the order in which the cells are listed."""
    elements = shape.as_elements()
    order: Any = slice(None)
    if not header and len(elements.types) == 0:  # Viewers show only the points that belong to a cell.
        ones = np.ones(len(shape.points), np.int64)
        elements = Elements(VERTEX * ones, ones, np.arange(len(ones)), elements.owners)
    is_polygonal = (
        header.get("dataset") in (None, "vtkPolyData") and np.isin(elements.types, vtk_cells.POLYGONAL).all()
    )
    if suffix == ".vtk" and "extent" in header:
        mesh = vtk("vtkCommonDataModel").vtkStructuredGrid()
        mesh.SetExtent(header["extent"])
    elif suffix == ".vtp" or (suffix == ".vtk" and is_polygonal):
        mesh, order = vtk_cells.polygonal_data(elements)
    else:
        mesh = vtk_cells.unstructured_grid(elements)
    points = vtk("vtkCommonCore").vtkPoints()
    points.SetData(to_vtk(shape.points))
    mesh.SetPoints(points)
    return mesh, order


def _roles(shape: Shape, where: str, is_from_vtk: bool) -> dict[str, str]:
    """The shape's own. If no VTK file chose those, then also the ones that make viewers show its values."""
    own = {key.removeprefix(f"{where}_"): name for key, name in shape.roles.items() if key.startswith(where)}
    if is_from_vtk or where == "field":
        return own
    numbers = [
        n
        for n, values in getattr(shape, f"{where}_data").items()
        if values.ndim == 1 and values.dtype.kind != "U"
    ]
    usual = {_ROLES_BY_USE[use]: name for use, name in conversion.arrays_by_use(shape, where).items()}
    return ({"scalars": numbers[0]} if numbers else {}) | usual | own


def _legacy_writer(mesh: Any, header: dict[str, Any], note: str) -> Any:
    """Always binary, since VTK rounds text to 6 digits, and cannot read NaN in it."""
    writer = getattr(vtk("vtkIOLegacy"), f"{mesh.GetClassName()}Writer")()
    title = header.get("title", "vtk output")
    writer.SetHeader(title if note in title or header.get("tagged") else f"{title[:240]} {note}")
    writer.SetFileVersion(header.get("version", 51))
    writer.SetFileTypeToBinary()
    return writer


def _xml_writer(mesh: Any, header: dict[str, Any]) -> Any:
    writer = getattr(vtk("vtkIOXML"), f"vtkXML{mesh.GetClassName().removeprefix('vtk')}Writer")()
    writer.SetCompressionLevel(1)  # Several times as quick as the default, for a few percent of the size.
    if header.get("is_text"):
        writer.SetDataModeToAscii()
    return writer
