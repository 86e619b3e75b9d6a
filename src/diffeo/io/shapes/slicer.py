"""3D Slicer's markups, as .mrk.json. They may be in RAS or LPS, and are read into LPS millimetres."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import Options, read_text
from diffeo.io.shapes import conversion
from diffeo.io.shapes.skeletons import packed, unpacked

# Slicer recognises the format by this name. Nothing is fetched.
_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.3.json#"
)
_MILLIMETRES = {"mm": 1.0, "um": 0.001, "cm": 10.0, "m": 1000.0}
LOSES_CELLS = "It would lose the shape's cells. Use .vtk or .obj, or .mrk.json for one curve."


def read(path: Path, options: Options) -> list[Data]:
    document = json.loads(read_text(path))
    if not isinstance(document, dict) or not document.get("markups"):
        raise InputError('It has no "markups", so it is not a file of Slicer landmarks.')
    return [_read_markup(markup, document) for markup in document["markups"]]


def write(path: Path, items: Sequence[Shape]) -> None:
    documents = [_document(path, shape) for shape in items]
    whole = documents[0] | {"markups": [document["markups"][0] for document in documents]}
    path.write_text(json.dumps(whole, indent=1))


def signs_of(system: str) -> np.ndarray:
    """What turns coordinates in Slicer's `system` into LPS, and back."""
    if system.upper() not in ("RAS", "0", "LPS", "1"):
        raise InputError(f"Its coordinate system is {system!r}. Save the points in LPS or RAS.")
    return RAS_TO_LPS.diagonal()[:3] if system.upper() in ("RAS", "0") else np.ones(3)


def markup_shape(
    points: np.ndarray, labels: list[str], descriptions: list[str], header: dict[str, Any]
) -> Shape:
    values = {"description": descriptions} if any(descriptions) else None
    return Shape(
        points, labels=labels if any(labels) else None, frame="lps", point_data=values, header=header
    )


def point_texts(path: Path, shape: Shape, is_new: bool) -> list[tuple[str, str]]:
    """Each point's label and description, which is all that markups hold of a shape's values."""
    if shape.ndim != 3:
        raise InputError(f"Slicer's points have 3 coordinates, and these have {shape.ndim}. Use .csv.")
    conversion.report_values(path, shape, ["description"])
    count = len(shape.points)
    labels = shape.labels or [str(k + 1) if is_new else "" for k in range(count)]
    return [*zip(labels, map(str, shape.point_data.get("description", [""] * count)), strict=True)]


def _read_markup(markup: dict[str, Any], document: dict[str, Any]) -> Shape:
    if not (entries := markup.get("controlPoints")):
        raise InputError("A markup has no control points.")
    labels, descriptions = (
        [str(entry.get(key) or "") for entry in entries] for key in ("label", "description")
    )
    header = {"format": "slicer", "document": packed(json.dumps(document | {"markups": [markup]}))}
    shape = markup_shape(_positions(markup) * _factors(markup), labels, descriptions, header)
    return shape.replace(cells=_segments(shape, markup.get("type")), header=header)


def _positions(markup: dict[str, Any]) -> np.ndarray:
    points = np.full((len(markup["controlPoints"]), 3), np.nan)
    for k, entry in enumerate(markup["controlPoints"]):
        if entry.get("positionStatus", "").lower() not in ("undefined", "missing", "preview"):
            if np.shape(entry.get("position")) != (3,):
                raise InputError(f"Control point {k + 1} has no position of three numbers.")
            points[k] = entry["position"]
    return points


def _factors(markup: dict[str, Any]) -> np.ndarray:
    """From the markup's coordinates to LPS millimetres."""
    units = markup.get("coordinateUnits", "mm")
    factor = _MILLIMETRES.get(units[0] if isinstance(units, list) else units)
    if factor is None:
        raise InputError(f"Its coordinateUnits are {units!r}. Use one of: {', '.join(_MILLIMETRES)}.")
    return factor * signs_of(markup.get("coordinateSystem", "LPS"))


def _segments(shape: Shape, kind: str | None) -> Any:
    """Curves keep the order of their points as segments."""
    count = len(shape.points)
    if kind not in ("Curve", "ClosedCurve") or count < 2 or not shape.present.all():
        return None
    starts = np.arange(count - (kind == "Curve"))
    return np.stack([starts, (starts + 1) % count], axis=1)


def _document(path: Path, shape: Shape) -> dict[str, Any]:
    """The document that the shape came from, or a new one, with its points."""
    header = conversion.header_for(shape, "slicer")
    texts = point_texts(path, shape, is_new=not header)
    document = json.loads(unpacked(header["document"])) if header else _new_document(shape)
    [markup] = document["markups"]
    positions, before = shape.points / _factors(markup), _positions(markup)
    if not np.allclose(positions, before, rtol=1e-9, atol=0, equal_nan=True):
        _forget_geometry(markup)
    rows = zip(markup["controlPoints"], texts, positions.tolist(), shape.present, before, strict=True)
    for entry, (label, description), position, is_present, old in rows:
        entry |= {
            key: text
            for key, text in (("label", label), ("description", description))
            if text or entry.get(key)
        }
        if is_present:
            entry["position"] = position
        if is_present == np.isnan(old).any():
            entry["positionStatus"] = "defined" if is_present else "missing"
    return document


def _new_document(shape: Shape) -> dict[str, Any]:
    cells: Any = shape.cells
    kinds = [
        kind for kind in ("Fiducial", "Curve", "ClosedCurve") if np.array_equal(_segments(shape, kind), cells)
    ]
    if not kinds:
        raise InputError(LOSES_CELLS)
    entries = [{"positionStatus": "missing"} for _ in shape.points]
    markup = {"type": kinds[0], "coordinateSystem": "LPS", "coordinateUnits": "mm", "controlPoints": entries}
    return {"@schema": _SCHEMA, "markups": [markup]}


def _forget_geometry(markup: dict[str, Any]) -> None:
    """Take out what was derived from the points where they lay. Slicer measures again when it loads them."""
    if markup.get("type") in ("ROI", "Plane"):
        raise InputError(
            f"A warped {markup['type']} markup is none any more. Use .fcsv for its control points."
        )
    for measurement in markup.get("measurements", ()):
        measurement.pop("value", None)
        if str(measurement.get("name")).startswith("curvature"):
            measurement.pop("controlPointValues", None)
