"""Single columns of a table: numbers to fit, or the labels of subjects."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.errors import InputError
from diffeo.io.formats import name_of
from diffeo.io.reading import Options, listed, read_errors
from diffeo.io.tables.block import accounted_for, split_header
from diffeo.io.tables.cells import read_cells
from diffeo.io.tables.table import INDEX_WORDS, LABEL_WORDS, SUBJECT_WORDS, bare_word, counts_up, headed, log

_NO_LABEL = re.compile(
    r"|n[/.]?a\.?|na[nt]|null|missing|<(na|missing|undefined)>|#.+[a!?]|[.?–—]|--", re.IGNORECASE
)


def read_columns(path: str | os.PathLike[str], names: Sequence[str | None], **options: Any) -> np.ndarray:
    """`(len(names), rows)` numbers from the named columns. None stands for the next column of numbers."""
    with read_errors(Path(path), "a table"), accounted_for(Path(path), Options(**options)) as table:
        headings, body = split_header(table, options.get("header"))
        if [*names] == [None, None] and {"x", "y"} <= {*map(bare_word, headings)}:
            names = "xy"
        chosen = [None if name is None else _column(headings, name) for name in names]
        is_spare = body.is_number.sum(axis=0) >= np.maximum(body.is_text.sum(axis=0), 1)
        is_spare[0] &= is_spare.sum() <= len(names) or not (
            any(headings) and bare_word(headings[0]) in INDEX_WORDS
        )
        spare = [k for k in np.flatnonzero(is_spare) if k not in chosen]
        if None in chosen and len(spare) != chosen.count(None):
            found = listed([headings[k] or k + 1 for k in spare], 10)
            raise InputError(f"It needs {chosen.count(None)} of the columns of numbers ({found}). Name them.")
        columns = [spare.pop(0) if k is None else k for k in chosen]
        log.info("Using the columns: %s", listed([headings[k] or k + 1 for k in columns]))
        return body.values(np.s_[:, columns]).T


def read_labels(
    path: str | os.PathLike[str], subjects: Sequence[str], column: str | None = None, **options: Any
) -> list[str | None]:
    """Each subject's cell in `column`, or None if it is missing. Another column has the subjects' names."""
    with read_errors(Path(path), "a table"):
        table = read_cells(Path(path), Options(**options), keeps_texts=True)
        table = table[:, table.is_filled.any(axis=0)][table.is_filled.any(axis=1)]
        known = {_composed(name): name for name in subjects}
        subject_in = {cell: _subject_in(cell, known) for cell in {*table.texts}}
        keys = [[subject_in[cell] for cell in cells.texts] for cells in table.T]
        first = np.argmax(np.any(np.array(keys, bool), axis=0) & (table.is_filled.sum(axis=1) > 1))
        words = {*LABEL_WORDS, bare_word(column or "id")}
        header = max(
            table[: max(first, 1)], key=lambda row: (bool(headed(row.texts, words)), row.is_filled[1:].sum())
        )
        headings = header.texts
        named = _column_of_names(headings, keys, table.numbers[first:])
        others = [
            k
            for k, name in enumerate(headings)
            if k != named and not (k == 0 and bare_word(name) in INDEX_WORDS)
        ]
        others = [k for k in others if k in headed(headings, {"group", "class"})] or others
        if column is None and len(others) != 1:
            raise InputError(
                f"It has the columns {listed(headings, 10)}. Name the one with the labels (--column)."
            )
        cells = table[:, _column(headings, column) if column else others[0]]
        spellings: dict[str, str] = {}
        labels: dict[str, set[str]] = {name: set() for name in keys[named] if name is not None}
        has_signs = "+" in cells.texts
        for name, cell, number in zip(keys[named], cells.texts, cells.numbers, strict=True):
            if name is not None and not _NO_LABEL.fullmatch(cell) and (cell != "-" or has_signs):
                labels[name].add(
                    spellings.setdefault(_gist(cell), cell) if number % 1 != 0 else f"{number:.0f}"
                )
        if unclear := [name for name in subjects if name not in labels or len(labels[name]) > 1]:
            raise InputError(
                f"Each subject needs one label, but these have none or several: {listed(unclear)}."
            )
        return [min(labels[name], default=None) for name in subjects]


def _column_of_names(headings: list[str], keys: list[list[str | None]], numbers: np.ndarray) -> int:
    """Row numbers may look like subjects' names too. They give way to a column with a better heading."""
    words, named = [*map(bare_word, headings)], [[*filter(None, found)] for found in keys]
    counts = [len({*found}) for found in named]
    fitting = [k for k, n in enumerate(counts) if n == max(counts) or len(named[k]) == n > max(counts) / 2]
    fitting = [k for k in fitting if words[k] == "subject"] or fitting
    ranks = {k: (words[k] in SUBJECT_WORDS) - (words[k] in INDEX_WORDS) for k in fitting}
    first, *rivals = (k for k in fitting if ranks[k] == max(ranks.values()) or not counts_up(numbers[:, k]))
    if rivals := [k for k in rivals if keys[k] != keys[first]]:
        found = listed([headings[k] for k in (first, *rivals)])
        raise InputError(f"It is ambiguous which of {found} names the subjects. Head it alone 'subject'.")
    return first


def _composed(text: str) -> str:
    """macOS keeps the accents in file names apart from their letters, and spreadsheets do not."""
    return unicodedata.normalize("NFKC", text)


def _gist(label: str) -> str:
    """What "Male", "male" and "MALE." share. In codes such as "Aa" and "aa", case may matter."""
    word = _composed(label).rstrip(".")
    return word if len(word) <= 2 or re.search("[a-z][A-Z]", word) else word.lower()


def _subject_in(cell: str, subjects: dict[str, str]) -> str | None:
    """The subject that a cell names: as it is, or as a file, with its folder if that tells it apart."""
    path = Path(_composed(cell).replace("\\", "/"))
    stem = name_of(path)
    readings = _composed(cell), f"{path.parent.name}/{stem}", stem
    return next((subjects[name] for name in readings if name in subjects), None)


def _column(headings: list[str], name: str) -> int:
    """The column with this heading, or with this number, counting from 1."""
    for key in (str, str.lower, bare_word):
        if [*map(key, headings)].count(key(name)) == 1:
            return [*map(key, headings)].index(key(name))
    if name.isdecimal() and 1 <= int(name) <= len(headings):
        return int(name) - 1
    raise InputError(f"It has no column {name!r}, or several. Its headings are: {listed(headings, 10)}.")
