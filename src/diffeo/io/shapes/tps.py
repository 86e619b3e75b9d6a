"""The TPS files of morphometrics. Coordinates stay as they are written, with y upwards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import Line, coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import Options, listed


@dataclass
class _Specimen:
    blocks: list[np.ndarray]  # The landmarks, then each curve.
    id: str = ""
    image: str = ""
    scale: float | None = None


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
    _mark_missing(every)
    return [
        Shape(points * (specimen.scale if options.scale and specimen.scale else 1.0), name=name)
        for points, specimen, name in zip(every, specimens, names, strict=True)
    ]


def write(path: Path, items: Sequence[Shape]) -> None:
    lines = []
    for shape in items:
        if shape.ndim == 1:
            raise InputError("TPS holds points in 2 or 3 dimensions. Use .csv.")
        lines += [f"{'LM3' if shape.ndim == 3 else 'LM'}={len(shape.points)}", *spaced(shape.points)]
        lines += [f"ID={shape.name}"] if shape.name else []
    write_lines(path, lines)


def _specimens(lines: list[Line]) -> Iterator[_Specimen]:
    starts = [k for k, line in enumerate(lines) if _keyword(line)[0] in ("LM", "LM3")]
    for start, stop in zip(starts, [*starts[1:], len(lines)], strict=False):
        yield _specimen(lines[start:stop])


def _specimen(lines: list[Line]) -> _Specimen:
    specimen, curves, position = _Specimen([]), 0, 0
    while position < len(lines):
        line, position = lines[position], position + 1
        key, value = _keyword(line)
        if key in ("LM", "LM3", "POINTS"):
            count = line.amount(value, len(lines) - position)
            widths = [block.shape[1] for block in specimen.blocks[:1]] or ([3] if key == "LM3" else [2, 3])
            specimen.blocks.append(coordinates(lines[position : position + count], widths))
            position += count
        elif key in ("CURVES", "OUTLINES"):
            curves += line.amount(value, len(lines) - position)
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


def _keyword(line: Line) -> tuple[str, str]:
    key, _, value = line.text.partition("=")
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


def _mark_missing(every: list[np.ndarray]) -> None:
    """tpsDig writes -1 -1 for a skipped landmark. That is only clear where nothing else is negative."""
    skipped = [(points == -1).all(axis=1) for points in every]
    if not any((points[~rows] < 0).any() for points, rows in zip(every, skipped, strict=True)):
        for points, rows in zip(every, skipped, strict=True):
            points[rows] = np.nan
