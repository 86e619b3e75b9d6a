"""From a CSV file or a workbook to cells."""

import csv
import re
import zipfile
from collections import defaultdict
from contextlib import suppress
from itertools import chain, count, takewhile
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from diffeo import limits
from diffeo.errors import InputError
from diffeo.io.formats import WORKBOOK, format_of
from diffeo.io.reading import Options, listed, read_text
from diffeo.io.spreadsheet import without_guard
from diffeo.io.tables.numbers import EITHER, decimal_mark, to_numbers
from diffeo.io.tables.table import LABEL_WORDS, Table, headed, log

_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "missing", "-", "–", "—", ".", "?"}
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]|\d+\b(?!\.))|```")  # But not #DIV/0!, nor a label such as #1.
_HEAD_CHARACTERS = 20_000


def read_cells(path: Path, options: Options, keeps_texts: bool = False) -> Table:
    """All but the comments and the empty lines. A large file is slow to read with `keeps_texts`."""
    if format_of(path) is WORKBOOK:
        return _table(_workbook(path, options.sheet), "", options.decimal)
    text = re.sub("\r\r\n", "\n", read_text(path)).rstrip("\r\n")
    cut = 0 if keeps_texts else text.find("\n", _HEAD_CHARACTERS) + 1
    head = text[: cut and text.find("\n", cut) + 1]
    lines = (head or text).splitlines(keepends=True) or [""]
    sample = [line.strip(" \r\n") for line in lines if line.strip() and not _COMMENT.match(line)]
    with_digits = [line for line in sample if re.search(r"\d", line)]
    sample = with_digits if len(with_digits) > 1 else sample
    # Beside tabs or semicolons, a comma is a decimal mark.
    marks = "\t;| " if options.decimal == "," and '"' not in text else "\t;|, "
    separator = next((s for s in marks if 2 * sum(s in line for line in sample) > len(sample)), marks[-2])
    if declared := re.fullmatch(r' *"?sep=(.)"?\s*', lines[0], re.IGNORECASE):  # As Excel reads it.
        separator, lines[0] = declared[1], "#"
    if head:
        with suppress(ValueError):
            return _large_table(path, lines, text.count("\n", len(head)) + 1, separator, options.decimal)
        lines += text[len(head) :].splitlines(keepends=True)
    return _table(_rows(lines, separator), separator, options.decimal)


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    stripped = map(str.strip, lines) if separator == " " else lines
    rows = [*csv.reader(stripped, delimiter=separator, skipinitialspace=True)]
    first = len([*takewhile(_COMMENT.match, lines)])
    # NumPy writes its header as a comment.
    if 0 < first < len(rows) and re.match(r"#\s*[^\s\d.+-]", lines[first - 1]):
        (header,) = _rows([lines[first - 1].lstrip("# ")], separator)
        rows[first - 1] = header if len(header) == len(rows[first]) > 1 else rows[first - 1]
    is_worded = all(cell[:1].isalpha() for cell in rows[0]) and (
        len(rows[0]) > 1 or '"1"' in "".join(lines[1:2])
    )
    if is_worded and {*map(len, rows[1:])} == {len(rows[0]) + 1} and rows[1][-1]:
        rows[0].insert(0, "")  # R leaves out the heading of its row names.
    return rows


def _table(rows: list[list[str]], separator: str, decimal: str | None, more: int = 0) -> Table:
    """The `rows`, above `more` empty ones."""
    shape = len(rows) + more, max(map(len, rows), default=0)
    limits.TABLE_CELLS.check(shape[0] * shape[1], "The table")
    flat = [*map(str.strip, chain.from_iterable(row + [""] * (shape[1] - len(row)) for row in rows))]
    if not (whole := "".join(flat)):
        raise InputError("The table is empty.")
    if "'" in whole or "\0" in whole or not whole.isascii():
        flat = [without_guard(normalize("NFC", cell)).replace("−", "-").replace("\0", "") for cell in flat]
    given = np.array(flat, object).reshape(len(rows), -1)
    order: Any = "F" if shape[0] > shape[1] else "C"  # NumPy sums slowly along a short inner axis.
    cells, is_text = np.full(shape, "", object, order), np.zeros(shape, bool, order)
    numbers, top = np.empty(shape, order=order), np.s_[: len(rows)]
    places = np.asarray(np.arange(cells.size).reshape(shape), order=order)
    cells[top] = given
    numbers[top] = to_numbers(flat, decimal or decimal_mark(given, separator)).reshape(given.shape)
    is_text[top] = np.isnan(numbers[top])
    is_text[is_text] = [cell.lower() not in _MISSING for cell in cells[is_text]]
    comments = [k for k in np.flatnonzero(is_text[:, 0]) if _COMMENT.match(cells[k, 0])]
    comments = [
        k for k in comments if separator or cells[k, 0] != "#"
    ]  # In a workbook, it heads row numbers.
    if noted := [k + 1 for k in comments if not np.isnan(numbers[k]).all()]:
        log.info("These lines of a table are comments: %s.", listed(noted, 20))
    kept = np.ones(shape[0], bool)  # In a lone column, an empty line is an empty cell.
    kept[top] = [len(row) > 1 or shape[1] == 1 or any(map(str.strip, row)) for row in rows]
    kept[comments] = False
    return Table(numbers, cells, is_text, places, np.zeros(shape, bool))[kept]


def _large_table(path: Path, head: list[str], more: int, separator: str, decimal: str | None) -> Table:
    """The `head`, then NumPy's reading of `more` lines. A ValueError unless those are plain and complete."""
    rows = _rows(head, separator)
    if (decimal or decimal_mark(np.array(rows[-9:], object).reshape(len(rows[-9:]), -1), separator)) != ".":
        raise ValueError
    table = _table(rows, separator, ".", more)
    top, tail = table[:-more], table[-more:]
    # Columns that may hold names keep their text, so that 007 does not become 7.
    may_name = ~top.is_number[-1] | (np.arange(len(top.T)) < (len(top.T) > 20))
    may_name[top.is_text.nonzero()[1][headed(top.cells[top.is_text].tolist(), LABEL_WORDS)]] = True
    worded, codes = np.flatnonzero(may_name).tolist(), defaultdict(count(1).__next__, {"-": 0})
    coding: Any = dict.fromkeys(worded, codes.__getitem__)
    delimiter = separator.strip(" ") or None
    rest = np.loadtxt(
        path, float, None, delimiter, coding, len(head), ndmin=2, encoding="utf-8", quotechar='"'
    )
    if rest.shape != tail.cells.shape or np.isinf(rest).any():
        raise ValueError
    tail.numbers[:], words, at = rest, _table([[*codes]], "", ".")[0], rest[:, worded].astype(int)
    for ours, theirs in (
        (tail.numbers, words.numbers),
        (tail.cells, words.cells),
        (tail.is_text, words.is_text),
    ):
        ours[:, worded] = theirs[at]
    return table


def _workbook(path: Path, sheet: str | None) -> list[list[str]]:
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.TEXT_BYTES.check(sum(member.file_size for member in archive.infolist()), "The workbook")
    with CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"It has no sheet {sheet!r}. Its sheets are {listed(book.sheet_names, 10)}.")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in (book.sheet_names if sheet is None else [sheet])
        }
    numeric = [n for n, rows in sheets.items() if sum(bool({int, float} & {*map(type, r)}) for r in rows) > 1]
    if len(numeric) > 1:
        raise InputError(f"The sheets {listed(numeric, 10)} hold numbers. Choose one with sheet= (--sheet).")
    chosen = numeric[0] if numeric else max(sheets, key=lambda name: len(sheets[name]))
    if len(sheets) > 1:
        log.info("Reading the sheet %s.", chosen)
    return [[*map(_typed, row)] for row in sheets[chosen]]


def _typed(cell: object) -> str:
    """A workbook's cell as text. An exponent keeps a number's point from being taken for anything else."""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text + "e0" if isinstance(cell, float) and EITHER.fullmatch(text) else text
