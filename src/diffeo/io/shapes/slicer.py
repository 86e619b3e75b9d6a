"""3D Slicer's markups, as .mrk.json or .fcsv. Either may be in RAS or LPS, and both are read into LPS."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import read_lines, write_lines
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import Options, read_text
from diffeo.io.spreadsheet import csv_line, without_guard

# Slicer recognises the format by this name. Nothing is fetched.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_MILLIMETRES = {"mm": 1.0, "um": 0.001, "cm": 10.0, "m": 1000.0}


def read(path: Path, options: Options) -> list[Data]:
    if path.suffix.lower() == ".fcsv":
        return [_read_fcsv(path)]
    document = json.loads(read_text(path))
    if not isinstance(document, dict) or not document.get("markups"):
        raise InputError('It has no "markups", so it is not a file of Slicer landmarks.')
    return [_read_markup(markup) for markup in document["markups"]]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape = items[0]
    if shape.ndim != 3:
        raise InputError(f"Slicer's points have 3 coordinates, and these have {shape.ndim}. Use .csv.")
    kinds = ["Fiducial"] if path.suffix.lower() == ".fcsv" else ["Fiducial", "Curve", "ClosedCurve"]
    loose = shape.replace(cells=None)
    kind = next((kind for kind in kinds if np.array_equal(_cells(_joined(loose, kind)), _cells(shape))), None)
    if kind is None:
        raise InputError("It would lose the shape's cells. Use .vtk or .obj, or .mrk.json for one curve.")
    labels = shape.labels or [str(k + 1) for k in range(len(shape.points))]
    points = list(zip(labels, shape.points.tolist(), shape.present, strict=True))
    if path.suffix.lower() == ".fcsv":
        head = [
            "# Markups fiducial file version = 5.0",
            "# CoordinateSystem = LPS",
            f"# columns = {_COLUMNS}",
        ]
        rows = [[k + 1, *map(repr, xyz), 0, 0, 0, 1, 1, 1, 0] for k, (_, xyz, _) in enumerate(points)]
        lines = [
            f"{','.join(map(str, row))},{csv_line([name])},," for row, name in zip(rows, labels, strict=True)
        ]
        write_lines(path, head + lines)
        return
    entries = [
        {"label": label}
        | ({"position": xyz, "positionStatus": "defined"} if there else {"positionStatus": "missing"})
        for label, xyz, there in points
    ]
    markup = {
        "type": kind,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "controlPoints": entries,
    }
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, indent=1))


def _cells(shape: Shape) -> np.ndarray:
    return np.empty(0) if shape.cells is None else shape.cells


def _read_markup(markup: dict[str, Any]) -> Shape:
    entries = markup.get("controlPoints")
    if not entries:
        raise InputError("A markup has no control points.")
    units = markup.get("coordinateUnits", "mm")
    factor = _MILLIMETRES.get(units[0] if isinstance(units, list) else units)
    if factor is None:
        raise InputError(f"Its coordinateUnits are {units!r}. Use one of: {', '.join(_MILLIMETRES)}.")
    points = np.full((len(entries), 3), np.nan)
    for k, entry in enumerate(entries):
        if entry.get("positionStatus", "").lower() not in ("undefined", "missing", "preview"):
            if np.shape(entry.get("position")) != (3,):
                raise InputError(f"Control point {k + 1} has no position of three numbers.")
            points[k] = entry["position"]
    labels = [entry.get("label", "") for entry in entries]
    shape = _in_lps(points * factor, markup.get("coordinateSystem", "LPS"), labels)
    return _joined(shape, markup.get("type"))


def _joined(shape: Shape, kind: str | None) -> Shape:
    """Curves keep the order of their points as segments."""
    count = len(shape.points)
    if kind not in ("Curve", "ClosedCurve") or count < 2 or not shape.present.all():
        return shape
    starts = np.arange(count - (kind == "Curve"))
    return shape.replace(cells=np.stack([starts, (starts + 1) % count], axis=1))


def _read_fcsv(path: Path) -> Shape:
    lines = read_lines(path)
    # A spreadsheet pads the comments with commas, and may quote them.
    comments = [
        line.text.replace('"', "").strip("#, ") for line in lines if line.text.startswith(("#", '"#'))
    ]
    settings = {key.strip().lower(): value.strip() for key, _, value in (c.partition("=") for c in comments)}
    columns = [name.strip() for name in settings.get("columns", _COLUMNS).lower().split(",")]
    points, labels = [], []
    for line in lines:
        if line.text.startswith(("#", '"#')) or not line.text.strip(","):
            continue
        row = dict(zip(columns, next(csv.reader([line.text], skipinitialspace=True)), strict=False))
        point = line.numbers(" ".join(row.get(axis, "?").strip() or "nan" for axis in "xyz"))
        if len(point) != 3:
            raise line.error("where x, y and z are expected.")
        points.append(point)
        labels.append(without_guard(row.get("label", "")))
    # Files from before Slicer 4.11 are in RAS, whether or not they say so.
    return _in_lps(np.reshape(points, (-1, 3)), settings.get("coordinatesystem", "RAS"), labels)


def _in_lps(points: np.ndarray, system: str, labels: list[str]) -> Shape:
    if system.upper() not in ("RAS", "0", "LPS", "1"):
        raise InputError(f"Its coordinate system is {system!r}. Save the points in LPS or RAS.")
    signs = RAS_TO_LPS.diagonal()[:3] if system.upper() in ("RAS", "0") else 1.0
    return Shape(points * signs, labels=labels if any(labels) else None, frame="lps")
