"""CSV files and workbooks, which may hold landmarks, series, or named columns."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.formats import name_of
from diffeo.io.reading import Options, listed, read_errors
from diffeo.io.spreadsheet import write_rows
from diffeo.io.tables import landmarks, series
from diffeo.io.tables.block import Table, bare_word, read_table
from diffeo.io.tables.layout import TIME_WORD, roughness, times

_log = logging.getLogger(__name__)


def read(path: Path, options: Options) -> list[Data]:
    table = read_table(path, options)
    if not table.is_number.any():
        raise InputError("The table holds no numbers.")
    if options.layout == "landmarks" or (options.layout == "auto" and _holds_landmarks(table, options)):
        return [*landmarks.shapes(table)]
    return [*series.signals(table, options)]


def write(path: Path, items: Sequence[Any]) -> None:
    write_rows(path, *(landmarks if isinstance(items[0], Shape) else series).tabulated(items))


def read_columns(path: str | os.PathLike[str], names: Sequence[str | None], **options: Any) -> np.ndarray:
    """`(len(names), rows)` numbers from the named columns. None stands for the next column of numbers."""
    with read_errors(Path(path), "a table"):
        table = read_table(Path(path), Options(**options))
        body = table[int(table.has_header) :]
        if [*names] == [None, None] and {"x", "y"} <= {*table.words}:
            names = "xy"
        chosen = [None if name is None else _column(table, name) for name in names]
        numeric = body.is_number.sum(axis=0) > body.is_text.sum(axis=0)
        # A column without a heading, beside others that have one, numbers the rows.
        headed = (table.cells[0] != "") | (not table.has_header)
        spare = [k for k in np.flatnonzero(numeric & headed) if k not in chosen]
        if None in chosen and len(spare) != chosen.count(None):
            found = listed([table.cells[0, k] if table.has_header else k + 1 for k in spare], 10)
            raise InputError(
                f"It has {len(spare)} columns of numbers to choose from ({found}), "
                f"and {chosen.count(None)} must be chosen. Name the columns to use."
            )
        columns = [spare.pop(0) if k is None else k for k in chosen]
        if table.has_header:
            _log.info("Using the columns: %s", listed([table.cells[0, k] for k in columns]))
        return body[:, columns].values().T


def read_labels(
    path: str | os.PathLike[str], subjects: Sequence[str], column: str | None = None, **options: Any
) -> list[str]:
    """Each subject's cell in `column`, from a table with the subjects' names in another column."""
    with read_errors(Path(path), "a table"):
        table = read_table(Path(path), Options(**options), trim=False)
        known = set(subjects)
        keys = [[_subject_in(cell, known) for cell in cells] for cells in table.cells.T]
        named = max(range(len(keys)), key=lambda k: len(set(keys[k]) & known))
        others = [k for k in range(len(keys)) if k != named]
        if column is None and len(others) != 1:
            raise InputError(
                f"It has the columns {listed(table.cells[0], 10)}. Name the one with the labels."
            )
        labels: dict[str, set[str]] = {name: set() for name in subjects}
        for key, label in zip(
            keys[named], table.cells[:, _column(table, column) if column else others[0]], strict=True
        ):
            labels.get(key, set()).update([label] if label else [])
        if unclear := [name for name, found in labels.items() if len(found) != 1]:
            raise InputError(
                f"Each subject needs one label, but these have none or several: {listed(unclear)}."
            )
        return [min(labels[name]) for name in subjects]


def _subject_in(cell: str, subjects: set[str]) -> str:
    """The subject that a cell names: as it is, or as a file, with its folder if that tells it apart."""
    path = Path(cell.replace("\\", "/"))
    readings = cell, f"{path.parent.name}/{name_of(path)}", name_of(path)
    return next((name for name in readings if name in subjects), cell)


def _column(table: Table, name: str) -> int:
    """The column with this heading, or with this number, counting from 1."""
    headings = [cell.lower() for cell in table.cells[0]]
    if name.lower() in headings:
        return headings.index(name.lower())
    if table.words.count(bare_word(name)) == 1:
        return table.words.index(bare_word(name))
    if name.isdecimal() and 1 <= int(name) <= len(headings):
        return int(name) - 1
    raise InputError(f"It has no column {name!r}. Its first row is: {listed(table.cells[0], 10)}.")


def _holds_landmarks(table: Table, options: Options) -> bool:
    if options.time or (any(map(TIME_WORD.fullmatch, table.words)) and "x1" not in table.words):
        return False
    if landmarks.names_coordinates(table):
        return True
    body = table[int(table.has_header) :]
    numeric = body.numbers[:, body.is_number.any(axis=0)]
    labelled = body.is_text.all(axis=0).any() and not (
        body.is_text[:, 0].all() and times(body[:, 0]) is not None
    )
    counted = len(numeric) > 4 and (np.diff(numeric[:, 0]) > 0).all()
    if numeric.shape[1] not in (2, 3, 3 + counted) or (table.has_header and not labelled):
        return False
    if labelled or not (options.many or counted):
        return True
    if options.many and counted and roughness(numeric[:, -1]) < 0.25:
        return False
    raise InputError(
        f"It is ambiguous: its {numeric.shape[1]} columns have no headings, and may be landmarks or series. "
        "Head them x, y, z, or time and names; or pass layout= (--layout) 'landmarks' or 'columns'."
    )
