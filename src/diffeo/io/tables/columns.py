"""Single columns of a table: numbers to fit, or the labels of subjects."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.errors import InputError
from diffeo.io.formats import name_of
from diffeo.io.reading import Options, listed, read_errors
from diffeo.io.tables.block import Table, bare_word, read_table

_log = logging.getLogger(__name__)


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
        known = {_composed(name): name for name in subjects}
        keys = [[_subject_in(cell, known) for cell in cells] for cells in table.cells.T]
        named = max(range(len(keys)), key=lambda k: len(set(keys[k]) - {None}))
        others = [k for k in range(len(keys)) if k != named]
        if column is None and len(others) != 1:
            raise InputError(
                f"It has the columns {listed(table.cells[0], 10)}. Name the one with the labels (--column)."
            )
        cells = table.cells[:, _column(table, column) if column else others[0]]
        spellings: dict[str, str] = {}
        labels: dict[str, set[str]] = {name: set() for name in subjects}
        for name, cell in zip(keys[named], cells, strict=True):
            if name is not None and cell:
                labels[name].add(spellings.setdefault(_gist(cell), cell))
        if unclear := [name for name, found in labels.items() if len(found) != 1]:
            raise InputError(
                f"Each subject needs one label, but these have none or several: {listed(unclear)}."
            )
        return [min(labels[name]) for name in subjects]


def _composed(text: str) -> str:
    """macOS keeps the accents in file names apart from their letters, and spreadsheets do not."""
    return unicodedata.normalize("NFKC", text)


def _gist(label: str) -> str:
    """What "Male", "male" and "MALE." share. In codes such as "Aa" and "aa", case may matter."""
    word = _composed(label).rstrip(".")
    return word.lower() if len(word) > 2 and (word.isupper() or word[1:].islower()) else word


def _subject_in(cell: str, subjects: dict[str, str]) -> str | None:
    """The subject that a cell names: as it is, or as a file, with its folder if that tells it apart."""
    path = Path(_composed(cell).replace("\\", "/"))
    readings = _composed(cell), f"{path.parent.name}/{name_of(path)}", name_of(path)
    return next((subjects[name] for name in readings if name in subjects), None)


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
