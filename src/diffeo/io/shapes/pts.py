"""PTS landmarks: the braces of face data sets, or the labelled lines of Landmark Editor."""

from collections.abc import Sequence
from pathlib import Path

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import Line, coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import Options


def read(path: Path, options: Options) -> list[Data]:
    lines = [line for line in read_lines(path) if not line.text.startswith(("#", "//"))]
    texts = [line.text for line in lines]
    if "{" not in texts:
        return [_labelled(lines)]
    start = texts.index("{") + 1
    if "}" not in texts[start:]:
        raise InputError("The closing } is missing. The file may be truncated.")
    body = lines[start : texts.index("}", start)]
    for line in lines[:start]:
        if line.text.lower().startswith("n_points"):
            _check_count(line, line.text.partition(":")[2], body)
    points = coordinates(body)
    return [Shape(points, frame="picture" if points.shape[1] == 2 else "plain")]


def write(path: Path, items: Sequence[Shape]) -> None:
    points = items[0].points
    if points.shape[1] == 1:
        raise InputError("PTS holds points in 2 or 3 dimensions. Use .csv.")
    write_lines(path, ["version: 1", f"n_points: {len(points)}", "{", *spaced(points), "}"])


def _labelled(lines: list[Line]) -> Shape:
    if len(lines) < 3 or not lines[0].text.lower().startswith("version"):
        raise InputError("It has no { before its points, and does not start with a version.")
    body = lines[2:]
    _check_count(lines[1], lines[1].text, body)
    labels = [line.text.split()[0] for line in body]
    rest = [
        Line(line.number, line.text.removeprefix(label)) for line, label in zip(body, labels, strict=True)
    ]
    return Shape(coordinates(rest, [3]), labels=labels)


def _check_count(line: Line, text: str, body: list[Line]) -> None:
    if line.amount(text, len(body)) != len(body):
        raise line.error(f"but {len(body)} points follow.")
