"""3D Slicer's point lists, as .fcsv. They may be in RAS or LPS, and are read into LPS."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import Line, write_lines
from diffeo.io.reading import Options, read_text
from diffeo.io.shapes import conversion
from diffeo.io.shapes.slicer import LOSES_CELLS, markup_shape, point_texts, signs_of
from diffeo.io.spreadsheet import csv_line, without_guard

_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_HEAD = ("# Markups fiducial file version = 5.0", "# CoordinateSystem = LPS", f"# columns = {_COLUMNS}")
# Slicer 5 ends each row with two columns that the header does not name. The first is the point's status.
_DEFINED, _MISSING, _NOT_PLACED = "2", "3", ("0", "1", "3")


def read(path: Path, options: Options) -> list[Data]:
    text = read_text(path)
    # A list that was saved on Windows and again elsewhere has a carriage return inside each row.
    texts = text.replace("\r", "").split("\n") if "\n" in text.strip() else text.split("\r")
    lines = [Line(k, line.strip()) for k, line in enumerate(texts, 1) if line.strip(", \t\n")]
    comments = [line.text for line in lines if line.text.startswith(("#", '"#'))]
    columns, signs = _settings(comments)
    body = [line for line in lines if not line.text.startswith(("#", '"#'))]
    rows = [next(csv.reader([line.text], skipinitialspace=True)) for line in body]
    points = np.reshape(
        [_position(line, row, columns) for line, row in zip(body, rows, strict=True)], (-1, 3)
    )
    labels, descriptions = (
        [without_guard(_cell(row, columns, key)) for row in rows] for key in ("label", "desc")
    )
    header = {"format": "fcsv", "comments": comments, "rows": rows}
    return [markup_shape(points * signs, labels, descriptions, header)]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape, header = items[0], conversion.header_for(items[0], "fcsv")
    texts = point_texts(path, shape, is_new=not header)
    if shape.cells is not None:
        raise InputError(LOSES_CELLS)
    comments = header.get("comments", _HEAD)
    columns, signs = _settings(comments)
    status = "" if shape.present.all() else f",{_DEFINED},0"
    rows = header.get("rows") or [
        f"{k + 1},0,0,0,0,0,0,1,1,1,0,,,{status}".split(",") for k in range(len(texts))
    ]
    lines = []
    for old, position, (label, description) in zip(rows, (shape.points * signs).tolist(), texts, strict=True):
        row, is_missing = [*old], np.isnan(position).any()
        cells = {
            key: _guarded(text)
            for key, text in (("label", label), ("desc", description))
            if text != without_guard(_cell(row, columns, key))
        }
        if not (is_missing and _status(row, columns) in _NOT_PLACED):
            cells |= zip("xyz", map(repr, position), strict=True)
            if _status(row, columns):
                row[-2] = _MISSING if is_missing else _DEFINED
        for key in cells.keys() & columns:
            row += [""] * (columns.index(key) + 1 - len(row))
            row[columns.index(key)] = cells[key]
        csv.writer(line := io.StringIO()).writerow(row)
        lines.append(line.getvalue())
    write_lines(path, [*comments, *lines])


def _settings(comments: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """The names of the columns, and the signs that turn the coordinates into LPS."""
    # A spreadsheet pads the comments with commas, and may quote them.
    pairs = (comment.replace('"', "").strip("#, ").partition("=") for comment in comments)
    settings = {key.strip().lower(): value.strip() for key, _, value in pairs}
    columns = [name.strip() for name in settings.get("columns", _COLUMNS).lower().split(",")]
    # Files from before Slicer 4.11 are in RAS, whether or not they say so.
    return columns, signs_of(settings.get("coordinatesystem", "RAS"))


def _guarded(text: str) -> str:
    """A cell's text, such that a spreadsheet does not run it."""
    return "".join(next(csv.reader([csv_line([text])])))


def _cell(row: Sequence[str], columns: list[str], key: str, absent: str = "") -> str:
    return dict(zip(columns, row, strict=False)).get(key, absent)


def _status(row: Sequence[str], columns: list[str]) -> str:
    has_one = len(row) >= len(columns) + 2 and row[-1] in ("0", "1") and row[-2] in (_DEFINED, *_NOT_PLACED)
    return row[-2] if has_one else ""


def _position(line: Line, row: list[str], columns: list[str]) -> list[float]:
    if _status(row, columns) in _NOT_PLACED:
        return [np.nan] * 3
    point = line.numbers(" ".join(_cell(row, columns, axis, "?").strip() or "nan" for axis in "xyz"))
    if len(point) != 3:
        raise line.error("where x, y and z are expected.")
    return point
