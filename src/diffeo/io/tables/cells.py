"""From a CSV file or a workbook to an array of cells."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diffeo import limits
from diffeo.errors import InputError
from diffeo.io.formats import WORKBOOK, format_of
from diffeo.io.reading import listed, read_text
from diffeo.io.spreadsheet import without_guard
from diffeo.io.tables.numbers import EITHER

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 12, 600


class Cells(NamedTuple):
    """The rows that are not blank, as stripped texts, and their line numbers. A workbook has no separator."""

    texts: np.ndarray
    lines: np.ndarray
    separator: str


def read_cells(path: Path, sheet: str | None) -> Cells:
    rows, separator = (_workbook(path, sheet), "") if format_of(path) is WORKBOOK else _delimited(path)
    flat: list[str] = []
    lengths = []
    for row in rows:
        flat += row
        lengths.append(len(row))
    flat = _tidied(flat)
    if not any(flat):
        raise InputError("The table is empty.")
    lines = np.flatnonzero(lengths) + 1
    counts = np.array(lengths)[lines - 1]
    limits.TABLE_CELLS.check(len(lines) * counts.max(), "The table")
    texts = np.full((len(lines), counts.max()), "", object)
    texts[np.arange(counts.max()) < counts[:, None]] = np.array(flat, object)
    filled = (texts != "").any(axis=1)
    return Cells(texts[filled], lines[filled], separator)


def _tidied(cells: list[str]) -> list[str]:
    cells, whole = [*map(str.strip, cells)], "".join(cells)
    if "'" in whole or "−" in whole:
        return [without_guard(cell).replace("−", "-") for cell in cells]
    return cells


def _delimited(path: Path) -> tuple[Iterable[list[str]], str]:
    text = read_text(path)
    # Excel takes the separator from a first line such as "sep=;".
    if declared := re.match(r' *"?sep=(.)"? *(?=[\r\n]|$)', text, re.IGNORECASE):
        text, separator = text[declared.end() :], declared[1]
    else:
        separator = _separator(text.splitlines())
    stream = io.StringIO(text, newline=None)
    lines = map(str.strip, stream) if separator == " " else stream
    return csv.reader(lines, delimiter=separator, skipinitialspace=True), separator


def _separator(lines: list[str]) -> str:
    """Judged by lines from the middle, which titles and notes do not reach."""
    lines = lines[:: 1 + len(lines) // 10_000]
    body = [line.strip(" ") for line in lines if re.search(r"\d", line) and not line.startswith("#")] or lines
    middle = max(0, (len(body) - _SAMPLE_LINES) // 2)
    sample = "\n".join(re.sub(" +", " ", line[:_SAMPLE_CHARACTERS]) for line in body[middle:][:_SAMPLE_LINES])
    # A comma that comes with tabs or semicolons is a decimal mark.
    marks = [mark for mark in "\t;|" if sample.count(mark) > sample.count("\n") / 2]
    marks = marks or [mark for mark in ", " if mark in sample] or [","]
    if len(marks) == 1:
        return marks[0]
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or marks[0]


def _workbook(path: Path, sheet: str | None) -> Iterable[list[str]]:
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.TEXT_BYTES.check(sum(member.file_size for member in archive.infolist()), "The workbook")
    with CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"It has no sheet {sheet!r}. Its sheets are {listed(book.sheet_names, 10)}.")
        names = book.sheet_names if sheet is None else [sheet]
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        }
    numeric = [name for name in names if sum(map(_holds_number, sheets[name])) > 1]
    if len(numeric) > 1:
        raise InputError(f"The sheets {listed(numeric, 10)} hold numbers. Choose one with sheet= (--sheet).")
    rows = sheets[numeric[0] if numeric else max(names, key=lambda name: len(sheets[name]))]
    return ([*map(_typed, row)] for row in rows)


def _holds_number(row: list[Any]) -> bool:
    return any(isinstance(cell, int | float) for cell in row)


def _typed(cell: Any) -> str:
    """A workbook's cell as text. An exponent keeps a number's point from being taken for anything else."""
    if not isinstance(cell, float):
        return str(cell)
    text = str(int(cell) if cell.is_integer() else cell)
    return text + "e0" if EITHER.fullmatch(text) else text
