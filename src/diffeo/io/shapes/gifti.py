"""GIFTI surfaces, through nibabel. They are read into the LPS world of the subject's volume."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import gifti

from diffeo.data.coerce import Data
from diffeo.data.elements import TRIANGLE
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import Options
from diffeo.io.shapes import conversion
from diffeo.io.shapes.freesurfer import CONFORMED_AXES, surface_to_scanner

# NIfTI's codes.
_POINTS, _TRIANGLES = 1008, 1009
_UNKNOWN, _SCANNER, _ALIGNED = 0, 1, 2
_INTENTS = {("normals", 3): "vector", ("colours", 3): "rgb vector", ("colours", 4): "rgba vector"}
_IN_SCANNER = (_SCANNER, _SCANNER, np.eye(4))


def read(path: Path, options: Options) -> list[Data]:
    if re.search(rb"""ExternalFileName\s*=\s*["'](?:\./)?+[^"']*[/\\&]""", path.read_bytes()):
        raise InputError(
            "Its data lie in another folder. Put them beside it, or save it with its data inside."
        )
    image = gifti.GiftiImage.from_filename(path, mmap=False)
    intents = [array.intent for array in image.darrays]
    if _POINTS not in intents:
        raise InputError("It holds values but no surface. Give the surface, such as a .surf.gii file.")
    if intents.count(_POINTS) > 1 or intents.count(_TRIANGLES) > 1:
        raise InputError("It holds several surfaces. Save each in a file of its own.")
    records = [_record(array) for array in image.darrays]
    vertices, cells = records[intents.index(_POINTS)], None
    values: dict[str, np.ndarray] = {}
    points = vertices.pop("data")
    if points.shape[1:] != (3,):
        raise InputError(f"Its points have the shape {points.shape}, not (n, 3).")
    for record in records:
        if record["intent"] == _TRIANGLES:
            cells = record.pop("data")
        elif record is not vertices and len(record["data"]) == len(points):
            record["name"] = conversion.unused_name(record["meta"].get("Name") or "values", values)
            values[record["name"]] = record.pop("data")
    labels = [(label.key, getattr(label, "label", ""), label.rgba) for label in image.labeltable.labels]
    header = {"format": "gifti", "meta": dict(image.meta), "labels": labels, "arrays": records}
    shape = Shape(points.astype(float), cells, frame="lps", point_data=values, header=header)
    return [shape.transformed(RAS_TO_LPS @ _to_scanner(vertices))]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape = conversion.with_cell_types(path, conversion.in_three_dimensions(items[0]), [TRIANGLE])
    if shape.cells is not None and shape.cells.shape[1] != 3:
        raise InputError(conversion.NO_TRIANGLES)
    header = conversion.header_for(shape, "gifti")
    records = [
        *header.get(
            "arrays", [{"intent": _POINTS, "meta": {}, "system": _IN_SCANNER}, {"intent": _TRIANGLES}]
        )
    ]
    vertices = next(record for record in records if record["intent"] == _POINTS)
    shape = shape.transformed(np.linalg.inv(_to_scanner(vertices)) @ RAS_TO_LPS)
    values = {name: array for name, array in shape.point_data.items() if array.dtype.kind != "U"}
    conversion.report_values(path, shape, values)
    uses, known = (
        {n: use for use, n in conversion.arrays_by_use(shape, "point").items()},
        [r.get("name") for r in records],
    )
    for name in (name for name in values if name not in known):
        intent = _INTENTS.get((uses.get(name, ""), values[name].shape[-1]), "none")
        records.append({"intent": intent, "meta": {"Name": name}, "name": name})
    geometry = {_POINTS: shape.points, _TRIANGLES: shape.cells}
    image = gifti.GiftiImage(meta=gifti.GiftiMetaData(header.get("meta", {})))
    for record in records:
        data = geometry.get(record["intent"], values.get(record.get("name"), record.get("data")))
        if data is not None:
            image.add_gifti_data_array(_array(record, data))
    for key, text, colour in header.get("labels", ()):
        image.labeltable.labels.append(gifti.GiftiLabel(key, *colour))
        image.labeltable.labels[-1].label = text
    path.write_bytes(image.to_bytes())


def _record(array: Any) -> dict[str, Any]:
    system = array.coordsys.dataspace, array.coordsys.xformspace, np.reshape(array.coordsys.xform, (4, 4))
    data = array.data.astype(array.data.dtype.newbyteorder("="), order="C")
    return {"intent": array.intent, "meta": dict(array.meta), "system": system, "data": data}


def _array(record: dict[str, Any], data: np.ndarray) -> Any:
    """GIFTI holds bytes, and integers and floats of 32 bits."""
    is_whole = data.dtype.kind in "iu" and (data.astype(np.int32) == data).all()
    dtype = np.uint8 if data.dtype in (bool, np.uint8) else np.int32 if is_whole else np.float32
    array = gifti.GiftiDataArray(data.astype(dtype), record["intent"], meta=record.get("meta"))
    array.coordsys = gifti.GiftiCoordSystem(*record["system"]) if record["intent"] == _POINTS else None
    return array


def _to_scanner(vertices: dict[str, Any]) -> np.ndarray:
    """From the file's coordinates to the RAS of its volume.

    Points that name their space are in it, whatever FreeSurfer once noted. A matrix to a standard space is
    not applied, since it leads away from the subject's volume.
    """
    (own, target, matrix), meta = vertices["system"], vertices["meta"]
    if target in (_SCANNER, _ALIGNED) and own not in (_SCANNER, _ALIGNED):
        if not abs(np.linalg.det(matrix[:3, :3])) > 0:
            raise InputError("The matrix of its coordinate system has no inverse.")
        return np.vstack([matrix[:3], [0, 0, 0, 1]])
    if own != _UNKNOWN:
        return np.eye(4)
    usual = dict(zip("XYZC", [*CONFORMED_AXES, np.zeros(3)], strict=True))
    geometry = np.array(
        [
            [meta.get(f"VolGeom{key}_{axis}", row[k]) for k, axis in enumerate("RAS")]
            for key, row in usual.items()
        ],
        float,
    )
    return surface_to_scanner(geometry[:3] if geometry[:3].any() else CONFORMED_AXES, geometry[3])
