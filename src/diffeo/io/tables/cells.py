"""From a CSV file or a workbook to rows of cells, and from cells to numbers."""

import csv
import io
import math
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.errors import InputError
from diffeo.io.formats import WORKBOOK, format_of
from diffeo.io.reading import Options, listed, read_text
from diffeo.io.spreadsheet import without_guard

MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "missing", "-", "–", "—", ".", "?"]
)
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 12, 600
_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?")
# One mark before three digits may be a decimal mark, or may group thousands.
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' \u00a0\u202f’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")


def read_cells(path: Path, options: Options) -> tuple[dict[int, list[str]], str]:
    """The rows that are not blank, by their line numbers, and the decimal mark."""
    rows, separator = _workbook(path, options.sheet) if format_of(path) is WORKBOOK else _delimited(path)
    stripped = {k: _tidied(row) for k, row in rows.items()}
    filled = {k: row for k, row in stripped.items() if any(row)}
    if not filled:
        raise InputError("The table is empty.")
    limits.TABLE_CELLS.check(len(filled) * max(map(len, filled.values())), "The table")
    return filled, options.decimal or _decimal_mark(filled, separator)


def to_numbers(row: list[str], decimal: str) -> np.ndarray:
    """The cells' values, with NaN for those that are missing or text."""
    # Most rows are plain numbers after their first cell, and NumPy reads those at once.
    if decimal == "." and "_" not in "".join(row[1:]):
        with suppress(ValueError):
            values = np.array(
                [_to_number(row[0], decimal), *(cell or "nan" for cell in row[1:])], object
            ).astype(float)
            return np.where(np.isinf(values), np.nan, values)
    return np.array([_to_number(cell, decimal) for cell in row])


def _tidied(row: list[str]) -> list[str]:
    cells, whole = [*map(str.strip, row)], "".join(row)
    return (
        [without_guard(cell).replace("−", "-") for cell in cells] if "'" in whole or "−" in whole else cells
    )


def _to_number(cell: str, decimal: str) -> float:
    grouped = len(cell) > 4 and _GROUPED.fullmatch(cell)
    if grouped and grouped[1] != decimal:
        cell = cell.replace(grouped[1], "")
    try:
        value = float(cell.replace(decimal, "."))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) and "_" not in cell else math.nan


def _delimited(path: Path) -> tuple[dict[int, list[str]], str]:
    text = read_text(path)
    lines = text.splitlines()
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0].strip(" "), re.IGNORECASE) if lines else None
    separator = declared[1] if declared else _separator(lines)
    if separator == " ":
        text = "\n".join(line.strip() for line in lines)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    rows = dict(enumerate(reader, 1))
    if declared:
        del rows[1]
    return rows, separator


def _separator(lines: Sequence[str]) -> str:
    """Judged by lines from the middle, which titles and notes do not reach."""
    from clevercsv import Detector

    body = [line.strip(" ") for line in lines if re.search(r"\d", line) and not line.startswith("#")] or lines
    middle = max(0, (len(body) - _SAMPLE_LINES) // 2)
    sample = "\n".join(re.sub(" +", " ", line[:_SAMPLE_CHARACTERS]) for line in body[middle:][:_SAMPLE_LINES])
    # A comma that comes with tabs or semicolons is a decimal mark.
    marks = [mark for mark in "\t;|" if sample.count(mark) > sample.count("\n") / 2] or [",", " "]
    dialect = Detector().detect(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or marks[0]


def _workbook(path: Path, sheet: str | None) -> tuple[dict[int, list[str]], str]:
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
    return {k: [_typed(cell) for cell in row] for k, row in enumerate(rows, 1)}, ""


def _holds_number(row: list[Any]) -> bool:
    return any(isinstance(cell, int | float) for cell in row)


def _typed(cell: Any) -> str:
    """A workbook's cell as text. An exponent keeps a number's point from being taken for anything else."""
    if not isinstance(cell, float):
        return str(cell)
    text = str(int(cell) if cell.is_integer() else cell)
    return text + "e0" if _EITHER.fullmatch(text) else text


def _decimal_mark(rows: dict[int, list[str]], separator: str) -> str:
    if separator != ";" and not any("," in "".join(row) for row in rows.values()):
        return "."
    cells = [cell for row in rows.values() for cell in row]
    marked = [cell for cell in cells if ("," in cell or "." in cell) and _NUMERIC.fullmatch(cell)]
    commas = [cell for cell in marked if "," in cell]
    if not commas and separator != ";":
        return "."
    votes = [_vote(cell) for cell in marked if not _EITHER.fullmatch(cell)]
    if "." in votes or "," in votes:
        return max(".,", key=votes.count)
    doubtful = [cell for cell in marked if _EITHER.fullmatch(cell)]
    # Semicolons come with decimal commas, and a column with three decimals in every cell has no thousands.
    if not doubtful or (separator == ";" and len(commas) == len(doubtful)):
        return ","
    if len(commas) in (0, len(doubtful)) and not _beside_whole_numbers(rows):
        return "," if commas else "."
    line = next(k for k, row in rows.items() if doubtful[0] in row)
    raise InputError(
        f"{doubtful[0]!r} on line {line} is ambiguous: its mark may be decimal, or may group thousands. "
        "Give the decimal mark with decimal= (--decimal)."
    )


def _vote(cell: str) -> str:
    """The decimal mark that a number implies, if any. Dates such as 1.2.2024 imply none."""
    grouped = _GROUPED.fullmatch(cell)
    if grouped:
        return "." if grouped[1] == "," else ","
    marks = re.findall(r"[.,]", cell)
    return marks[0] if len(marks) == 1 else ""


def _beside_whole_numbers(rows: dict[int, list[str]]) -> bool:
    """Whether a column mixes numbers such as 1.234 with numbers such as 987."""
    width = max(map(len, rows.values()))
    columns = np.array([row + [""] * (width - len(row)) for row in rows.values()], object).T
    return any(
        any(map(_EITHER.fullmatch, column)) and any(cell.lstrip("+-").isdecimal() for cell in column)
        for column in columns
    )
