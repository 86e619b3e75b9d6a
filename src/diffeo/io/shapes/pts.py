"""PTS landmarks: the braces of face data sets, or the labelled lines of Landmark Editor."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import Line, coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import Options
from diffeo.io.shapes.conversion import header_for
from diffeo.io.shapes.skeletons import filled, marked

_MISSING = 9999  # In each coordinate of a point that Landmark Editor lacks.


def read(path: Path, options: Options) -> list[Data]:
    every = read_lines(path)
    lines = [line for line in every if not line.text.startswith(("#", "//"))]
    texts = [line.text for line in lines]
    if "{" not in texts:
        return [_labelled(lines).replace(header=_header(every, lines[2:], is_labelled=True))]
    start = texts.index("{") + 1
    if "}" not in texts[start:]:
        raise InputError("The closing } is missing. The file may be truncated.")
    body = lines[start : texts.index("}", start)]
    for line in lines[:start]:
        if line.text.lower().startswith("n_points"):
            _check_count(line, line.text.partition(":")[2], body)
    points = coordinates(body)
    frame = "picture" if points.shape[1] == 2 else "plain"
    return [Shape(points, frame=frame, header=_header(every, body, is_labelled=False))]


def write(path: Path, items: Sequence[Shape]) -> None:
    points, labels, header = items[0].points, items[0].labels, header_for(items[0], "pts")
    if points.shape[1] == 1:
        raise InputError("PTS holds points in 2 or 3 dimensions. Use .csv.")
    are_words = labels is not None and all(re.fullmatch(r"\w\S*", label) for label in labels)
    if header.get("is_labelled", are_words and points.shape[1] == 3):
        names = [
            re.sub(r"^[#/]|\s|^$", "_", label) for label in labels or (f"S{k:03}" for k in range(len(points)))
        ]
        placed = spaced(np.where(items[0].present[:, None], points, _MISSING))
        rows = [f"{name} {row}" for name, row in zip(names, placed, strict=True)]
        lines = ["Version 1.0", str(len(rows)), *rows]
    else:
        rows = spaced(points)
        lines = ["version: 1", f"n_points: {len(rows)}", "{", *rows, "}"]
    write_lines(path, filled(header["skeleton"], rows).split("\n") if header else lines)


def _header(lines: list[Line], body: list[Line], is_labelled: bool) -> dict[str, Any]:
    return {"format": "pts", "skeleton": marked(lines, body), "is_labelled": is_labelled}


def _labelled(lines: list[Line]) -> Shape:
    if len(lines) < 3 or not lines[0].text.lower().startswith("version"):
        raise InputError("It has no { before its points, and does not start with a version.")
    body = lines[2:]
    _check_count(lines[1], lines[1].text, body)
    labels = [line.text.split()[0] for line in body]
    rest = [
        Line(line.number, line.text.removeprefix(label)) for line, label in zip(body, labels, strict=True)
    ]
    points = coordinates(rest, [3])
    points[(points == _MISSING).all(axis=1)] = np.nan
    return Shape(points, labels=labels)


def _check_count(line: Line, text: str, body: list[Line]) -> None:
    if line.amount(text, len(body)) != len(body):
        raise line.error(f"but {len(body)} points follow.")
