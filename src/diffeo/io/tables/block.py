"""The block of a table that holds its data, without the titles, units and notes around it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.errors import InputError
from diffeo.io.reading import Options
from diffeo.io.tables.cells import read_cells
from diffeo.io.tables.numbers import decimal_mark, to_numbers

_SUBJECTS = "subject specimen individual participant patient series curve trial sample shape image file"
SUBJECT_WORDS = {"id", "name"} | {word + end for word in _SUBJECTS.split() for end in ("", "id", "name")}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "missing", "-", "–", "—", ".", "?"}
_UNIT = re.compile(
    r"|-|[(\[].*[)\]]|[mcµμunk]?[msgv]|px|pixels?|sec|min|h|years?|deg|units?|%", re.IGNORECASE
)
# A spreadsheet's errors, such as #N/A and #DIV/0!, are no comments.
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]$)|```")
_VALUE = re.compile(r"^[\d#-]|\d[.,]\d|^(nan|n/?a|inf)$", re.IGNORECASE)
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|notes?|source|remarks?|comments?)\b:?", re.IGNORECASE
)
_HEADED_ROWS = 3  # Enough to see past missing values at the end of the first.


@dataclass(frozen=True)
class Table:
    """Cells as text, and as numbers with NaN for the rest. `lines` has each cell's line in the file."""

    cells: np.ndarray
    numbers: np.ndarray
    lines: np.ndarray

    def __getitem__(self, index: Any) -> "Table":
        return Table(self.cells[index], self.numbers[index], self.lines[index])

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def transposed(self) -> "Table":
        return Table(self.cells.T, self.numbers.T, self.lines.T)

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self.numbers)

    @cached_property
    def is_filled(self) -> np.ndarray:
        filled = self.is_number.copy()
        filled[~filled] = self.cells[~filled] != ""
        return filled

    @cached_property
    def is_text(self) -> np.ndarray:
        """True for cells that are neither numbers nor missing."""
        text = ~self.is_number
        text[text] = [cell.lower() not in _MISSING for cell in self.cells[text]]
        return text

    @property
    def has_header(self) -> bool:
        """Whether the first row has text above a column of numbers, or nothing but text."""
        above_numbers = self.is_text[0] & (self.is_number[1:].sum(axis=0) > self.is_text[1:].sum(axis=0))
        return bool(above_numbers.any() or (self.is_text[0].any() and not self.is_number[0].any()))

    @property
    def words(self) -> list[str]:
        """The first row as bare words: "X (mm)" and "x_mm" are both "x"."""
        return [
            c if number else bare_word(c) for c, number in zip(self.cells[0], self.is_number[0], strict=True)
        ]

    def values(self) -> np.ndarray:
        """The numbers, if no cell is text."""
        if self.is_text.any():
            raise InputError(
                f"Line {self.lines[self.is_text][0]} has {self.cells[self.is_text][0][:40]!r} where a number "
                "is expected. Correct it, or write NA if the value is missing."
            )
        return self.numbers


def bare_word(cell: str) -> str:
    words = re.findall(r"[^\W_]+", re.sub(r"\(.*\)|\[.*\]", "", cell).lower())
    filler = ("in", "coord", "coordinate", "pos", "position", "location")
    kept = [word for k, word in enumerate(words) if word not in filler and not (k and _UNIT.fullmatch(word))]
    return "".join(kept or words)


def groups(keys: np.ndarray) -> dict[str, list[int]]:
    """The rows of each key, in order of appearance. A blank repeats the key above, as merged cells do."""
    rows: dict[str, list[int]] = {}
    key = ""
    for k, cell in enumerate(keys):
        key = cell or key
        rows.setdefault(key, []).append(k)
    return rows


def read_table(path: Path, options: Options, trim: bool = True) -> Table:
    """The header, if there is one, and the rows of data. Without `trim`, the data need not be numbers."""
    cells, lines, separator = read_cells(path, options.sheet)
    cells, lines = _uncommented(cells, lines)
    numbers = to_numbers(cells, options.decimal or decimal_mark(cells, lines, separator))
    table = Table(cells, numbers, np.broadcast_to(lines[:, None], cells.shape))
    if trim and table.is_number.any():
        table = _trimmed(table)
    else:
        table = table[int(table.is_filled.sum(axis=1).argmax()) :]
    used = table.is_filled.any(axis=0)
    return table if used.all() else table[:, used]


def _uncommented(cells: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Drop comments, except one just above the data with as many cells: NumPy writes headers so."""
    kept = np.array([_COMMENT.match(cell) is None for cell in cells[:, 0]])
    if not kept.any():
        raise InputError("The table holds nothing but comments.")
    first = int(kept.argmax())
    if first and lines[first - 1] == lines[first] - 1:
        width = np.flatnonzero((cells[kept][:_HEADED_ROWS] != "").any(axis=0))[-1] + 1
        header = cells[first - 1, : np.flatnonzero(cells[first - 1] != "")[-1] + 1].tolist()
        header = header[1:] if header[0] == "#" and len(header) > width else header
        if len(header) == width > 1:
            cells[first - 1] = [header[0].lstrip("# "), *header[1:], *[""] * (cells.shape[1] - width)]
            kept[first - 1] = True
    return cells[kept], lines[kept]


def _trimmed(table: Table) -> Table:
    filled = table.is_filled.sum(axis=1)
    counts, texts = table.is_number.sum(axis=1), table.is_text.sum(axis=1)
    usual, width = np.median(counts[counts > 0]), np.median(filled[counts > 0])
    # A line such as "Exported, 2024" has a number, but is no data.
    is_data = (texts == 0) | ((counts > 0) & ((counts >= min(2, usual)) | (filled >= width)))
    keep = np.ones(len(table), bool)
    units = [k for k in range(1, int((counts > 0).argmax())) if _gives_units(table, k)]
    keep[units] = is_data[units] = False
    first, last = np.flatnonzero(is_data)[[0, -1]]

    def merit(row: int) -> tuple[float, int]:
        """Titles come before the header. A row with values among its words is more likely faulty data."""
        is_words = not any(_VALUE.search(cell) for cell in table.cells[row])
        return min(filled[row], width), row if is_words else -row

    header = max(np.flatnonzero(keep[:first]).tolist(), key=merit, default=None)
    if header is not None and (filled[header] > width / 2 or (filled[header] > 1 and width <= 4)):
        first = header
        alike = first + 1 + np.flatnonzero(counts[first + 1 :] == counts[header])
        keep[alike] &= (table.cells[alike] != table.cells[header]).any(axis=1)  # The header, said again.
    keep[:first] = False
    for k in range(len(table) - 1, first, -1):
        if not _is_note(table, k, below_data=k > last):
            break
        keep[k] = False
    return table[keep]


def _gives_units(table: Table, row: int) -> bool:
    """Whether a row below the header says "mm" or the like. A labelled row of dashes is a missing point."""
    cells = table.cells[row]
    start = int(table.is_text[row, 1:].any() and table.is_text[row + 1 :, 0].all())
    return all(map(_UNIT.fullmatch, cells[start:])) and table.is_text[row - 1].any()


def _is_note(table: Table, row: int, below_data: bool) -> bool:
    """Whether one of the last rows is a remark or a total. A lone label may be a missing landmark's."""
    column = int(np.argmax(table.cells[row] != ""))
    cell = table.cells[row, column]
    if _SUMMARY.fullmatch(cell):
        return True
    among_labels = table.is_text[:row, column].mean() > 0.5
    wordy = len(cell.split()) > max(len(label.split()) for label in table.cells[:row, column]) or ":" in cell
    return below_data and table.is_text[row, column] and (wordy or not among_labels)
