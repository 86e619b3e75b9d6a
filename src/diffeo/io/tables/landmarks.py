"""Landmarks in tables: one row a point, or one row a specimen under x1, y1, x2, y2 and so on."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.spreadsheet import distinct
from diffeo.io.tables.block import SUBJECT_WORDS, Table, groups

# Headings of coordinates, in the order in which they are tried, and the frame that each implies.
_AXES = {
    ("x", "y", "z"): "plain",
    ("x", "y"): "plain",
    ("l", "p", "s"): "lps",
    ("r", "a", "s"): "lps",
    ("col", "row"): "picture",
    ("column", "row"): "picture",
}
_LABEL_WORDS = ("label", "landmark", "lm", "point", "name")
_NUMBERED = re.compile(r"([xyz])(\d+)|(.+)([xyz])")


def names_coordinates(table: Table) -> bool:
    return _axes(table) is not None or bool(_wide_columns(table))


def shapes(table: Table) -> Iterator[Shape]:
    axes = _axes(table)
    if axes is None and (wide := _wide_columns(table)):
        yield from _one_a_row(table, wide)
        return
    body = table[int(table.has_header) :]
    words = table.words if table.has_header else [""] * table.cells.shape[1]
    if axes and any(words.count(axis) > 1 for axis in axes):
        raise InputError(
            f"Several columns are headed {axes[0]}. Keep one, or number them {axes[0]}1, {axes[0]}2."
        )
    columns = [words.index(axis) for axis in axes] if axes else _unnamed_columns(body)
    points = body[:, columns].values()
    if axes == ("r", "a", "s"):
        points = points * RAS_TO_LPS.diagonal()[:3]
    others = [k for k in range(len(words)) if k not in columns]
    subject = next((k for k in others if _names_specimens(words[k], body.cells[:, k])), None)
    named = [k for word in _LABEL_WORDS for k in others if words[k] == word]
    label = next((k for k in named + [k for k in others if body.is_text[:, k].all()] if k != subject), None)
    for name, rows in groups(np.full(len(body), "") if subject is None else body.cells[:, subject]).items():
        labels = None if label is None else body.cells[rows, label].tolist()
        yield Shape(points[rows], labels=labels, name=name, frame=_AXES[axes] if axes else "plain")


def tabulated(items: Sequence[Shape]) -> tuple[list[str], list[list[Any]]]:
    """A header and one row a point."""
    if len({shape.ndim for shape in items}) > 1:
        raise InputError("The shapes differ in dimension, so they do not share a table.")
    several, labelled = len(items) > 1, any(shape.labels for shape in items)
    names = distinct([shape.name for shape in items])
    rows = [
        [name] * several + [shape.labels[k] if shape.labels else ""] * labelled + point
        for shape, name in zip(items, names, strict=True)
        for k, point in enumerate(shape.points.tolist())
    ]
    return ["specimen"] * several + ["label"] * labelled + [*"xyz"[: items[0].ndim]], rows


def _axes(table: Table) -> tuple[str, ...] | None:
    return next((axes for axes in _AXES if set(axes) <= set(table.words)), None)


def _names_specimens(word: str, cells: np.ndarray) -> bool:
    return word in SUBJECT_WORDS and len(groups(cells)) <= len(cells) / 2


def _unnamed_columns(body: Table) -> list[int]:
    """The columns of numbers, without a first one that counts the rows."""
    columns = np.flatnonzero(body.is_number.sum(axis=0) > body.is_text.sum(axis=0)).tolist()
    if len(columns) > 2 and len(body) > 4:
        first = body.numbers[:, columns[0]]
        columns = columns[1:] if first[0] in (0, 1) and (np.diff(first) == 1).all() else columns
    if not 1 <= len(columns) <= 3:
        raise InputError(f"It has {len(columns)} columns of numbers. Head the coordinates x, y and z.")
    return columns


def _wide_columns(table: Table) -> dict[str, list[int]]:
    """Each landmark's columns, under headings such as x1 or nose_x."""
    found: dict[str, dict[str, int]] = {}
    for k, word in enumerate(table.words):
        if match := _NUMBERED.fullmatch(word):
            found.setdefault(match[2] or match[3], {})[match[1] or match[4]] = k
    points = {label: [axes[a] for a in sorted(axes)] for label, axes in found.items() if {*"xy"} <= {*axes}}
    return points if len({len(columns) for columns in points.values()}) == 1 else {}


def _one_a_row(table: Table, wide: dict[str, list[int]]) -> Iterator[Shape]:
    body, columns = table[1:], np.array([*wide.values()])
    points = body[:, columns].values()
    if len(wide) == 1:
        yield Shape(points[:, 0])
        return
    others = [k for k in range(body.cells.shape[1]) if k not in columns]
    named = [k for k in others if table.words[k] in SUBJECT_WORDS or body.is_text[:, k].all()]
    for k, row in enumerate(points):
        yield Shape(row, labels=[*wide], name=body.cells[k, named[0]] if named else "")
