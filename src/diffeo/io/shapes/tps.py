"""The TPS files of morphometrics. Coordinates stay as they are written, with y upwards."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import Line, coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import Options, listed
from diffeo.io.shapes.conversion import header_for
from diffeo.io.shapes.skeletons import filled, marked


@dataclass
class _Specimen:
    blocks: list[np.ndarray]  # The landmarks, then each curve.
    id: str = ""
    image: str = ""
    scale: float | None = None
    lines: list[Line] = field(default_factory=list)
    points: list[Line] = field(default_factory=list)  # Those of the lines that hold coordinates.
    of_curves: set[int] = field(default_factory=set)  # The numbers of the lines that describe curves.


def read(path: Path, options: Options) -> list[Data]:
    specimens = list(_specimens(read_lines(path)))
    if not specimens:
        raise InputError("It has no LM= line, so it holds no specimens.")
    names = _names(specimens)
    unscaled = [name or f"number {k + 1}" for k, name in enumerate(names) if specimens[k].scale is None]
    if options.scale and 0 < len(unscaled) < len(specimens):
        raise InputError(
            f"{len(unscaled)} of its {len(specimens)} specimens have no SCALE ({listed(unscaled, 3)}), so "
            "their units would differ. Add it, or turn scale off with scale=False (--no-tps-scale)."
        )
    every = [np.concatenate(specimen.blocks[: None if options.curves else 1]) for specimen in specimens]
    has_skipped = _mark_missing(every)
    shapes: list[Data] = []
    for points, specimen, name in zip(every, specimens, names, strict=True):
        factor = specimen.scale if options.scale and specimen.scale else 1.0
        # Curves that were not read would stay behind when the landmarks move.
        lines = [line for line in specimen.lines if options.curves or line.number not in specimen.of_curves]
        header = {"format": "tps", "skeleton": marked(lines, specimen.points), "factor": factor}
        header |= {"name": name, "file": path.stem, "has_skipped": has_skipped}
        shapes.append(Shape(points * factor, name=name, header=header))
    return shapes


def write(path: Path, items: Sequence[Shape]) -> None:
    if any(shape.ndim == 1 for shape in items):
        raise InputError("TPS holds points in 2 or 3 dimensions. Use .csv.")
    headers = [header_for(shape, "tps") for shape in items]
    is_one_file = len({header.get("file") for header in headers}) == 1
    is_scaled = any(header.get("factor", 1) != 1 for header in headers)
    may_skip = not any((shape.points < 0).any() for shape in items)
    lines = []
    for shape, header in zip(items, headers, strict=True):
        points = shape.points / header.get("factor", 1)
        rows = spaced(
            np.where(shape.present[:, None], points, -1) if may_skip and header.get("has_skipped") else points
        )
        own = [f"{'LM3' if shape.ndim == 3 else 'LM'}={len(rows)}", *rows]
        own = filled(header["skeleton"], rows).split("\n") if header else own
        if shape.name and not (header and is_one_file and _is_named_by_reading(shape.name, header)):
            own = [*(line for line in own if _keyword(line)[0] != "ID"), f"ID={shape.name}"]
        lacks_scale = is_scaled and not any(_keyword(line)[0] == "SCALE" for line in own)
        lines += own + ["SCALE=1"] * lacks_scale
    write_lines(path, lines)


def _is_named_by_reading(name: str, header: dict[str, Any]) -> bool:
    """A lone or nameless specimen is called after its file, which is no reason to change its ID."""
    return name == header["name"] or bool(re.fullmatch(rf"{re.escape(header['file'])}(-\d+)?", name))


def _specimens(lines: list[Line]) -> Iterator[_Specimen]:
    starts = [k for k, line in enumerate(lines) if _keyword(line.text)[0] in ("LM", "LM3")]
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=False):
        specimen = _specimen(lines[start:stop])
        specimen.lines = lines[0 if start == starts[0] else start : stop]
        yield specimen


def _specimen(lines: list[Line]) -> _Specimen:
    specimen, curves, position = _Specimen([]), 0, 0
    while position < len(lines):
        line, position = lines[position], position + 1
        key, value = _keyword(line.text)
        if key in ("LM", "LM3", "POINTS"):
            count = line.amount(value, len(lines) - position)
            widths = [block.shape[1] for block in specimen.blocks[:1]] or ([3] if key == "LM3" else [2, 3])
            block = lines[position : position + count]
            specimen.blocks.append(coordinates(block, widths))
            specimen.points += block
            if key == "POINTS":
                specimen.of_curves.update(each.number for each in (line, *block))
            position += count
        elif key in ("CURVES", "OUTLINES"):
            curves += line.amount(value, len(lines) - position)
            specimen.of_curves.add(line.number)
        elif key == "SCALE":
            specimen.scale = _scale(line, value)
        elif key in ("ID", "IMAGE"):
            setattr(specimen, key.lower(), value)
        elif "=" not in line.text and not line.text.startswith(("#", '"')):
            raise line.error(f"past the points that line {lines[0].number} announces.")
    if curves > len(specimen.blocks) - 1:
        raise lines[0].error(
            f"and its specimen has {len(specimen.blocks) - 1} of {curves} curves as POINTS=."
        )
    return specimen


def _keyword(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key.strip().upper(), value.strip()


def _scale(line: Line, value: str) -> float:
    numbers = line.numbers(value)
    if len(numbers) != 1 or not 0 < numbers[0] < np.inf:
        raise line.error("but a scale is one positive number.")
    return numbers[0]


def _names(specimens: list[_Specimen]) -> list[str]:
    """The IDs, or the pictures' names if those tell more specimens apart."""
    ids = [specimen.id for specimen in specimens]
    images = [PureWindowsPath(specimen.image).stem for specimen in specimens]
    return max(ids, images, key=lambda names: len(set(names) - {""}))


def _mark_missing(every: list[np.ndarray]) -> bool:
    """tpsDig writes -1 -1 for a skipped landmark. That is only clear where nothing else is negative."""
    skipped = [(points == -1).all(axis=1) for points in every]
    if any((points[~rows] < 0).any() for points, rows in zip(every, skipped, strict=True)):
        return False
    for points, rows in zip(every, skipped, strict=True):
        points[rows] = np.nan
    return any(rows.any() for rows in skipped)
