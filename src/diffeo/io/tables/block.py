"""The block of a table that holds its header and its data, without the titles, units and notes around it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.errors import InputError
from diffeo.io.reading import Options, listed
from diffeo.io.tables.cells import read_cells
from diffeo.io.tables.table import (
    SUBJECT_WORDS,
    TIME_WORDS,
    UNIT,
    Table,
    ambiguous,
    bare_word,
    headed,
    log,
    span,
)

_LIKE_A_VALUE = re.compile(r"[\d#<>≤≥~+.-]|\w+ [\d.,]+[.,]\d+$|inf$", re.IGNORECASE)
_WORD = re.compile(r"(?<!\S)[^\d\s]|: ")
_SUMMARIES: dict[str, Any] = dict.fromkeys(["total", "totals", "grandtotal", "sum"], np.nansum)
_SUMMARIES |= {**dict.fromkeys(["mean", "average", "avg"], np.nanmean), "median": np.nanmedian}
_SUMMARIES |= {"min": np.nanmin, "max": np.nanmax}
_FOOTERS = {*_SUMMARIES, "n", "count", "sd", "std", "stdev", "stddev", "se", "sem", "variance", "range"}


@contextmanager
def accounted_for(path: Path, options: Options) -> Iterator[Table]:
    """The block of a file. Afterwards, each line or column with numbers that nothing took is named."""
    whole = read_cells(path, options)
    block = _block(whole)
    yield block
    width = whole.used.shape[1]
    used = np.asfortranarray(whole.used[whole.places[:, 0] // width])
    if (left := whole.is_number & ~used).any():
        is_line = left.any(axis=1) & ~used.any(axis=1)
        names = [
            f"line {row.places[0] // width + 1} ({listed(row[:3].texts)})" for row in whole[is_line][:21]
        ]
        tops = dict(zip(block.places[0] % width, block[0].texts, strict=True))
        names += [f"column {k + 1} ({tops.get(k, '')})" for k in np.flatnonzero(left[~is_line].any(axis=0))]
        log.info("These numbers of a table are not read as data: %s.", listed(names, 20).replace(" ()", ""))


def _block(table: Table) -> Table:
    counts = np.count_nonzero(table.is_number, axis=1)
    if not counts.any():
        raise InputError("The table holds no numbers.")
    numeric = table.is_number.sum(axis=0) >= np.maximum(table.is_text[counts > 0].sum(axis=0), 1)
    is_data = counts >= min(2, np.median(counts[counts > 0]))
    odd = np.flatnonzero(~is_data | table.is_text[:, numeric].any(axis=1))
    is_data[odd] = (table.cells[odd] != "").any(axis=1) & ~table.is_text[odd].any(axis=1)
    first = (is_data if is_data.any() else counts > 0).argmax()
    first += counts[first] == 1 < counts[-1] and table.numbers[first, 0] == len(table) - first - 1  # A count.
    # The header has a cell above half of the fuller columns of numbers, apart from the first.
    filling = table.is_number.sum(axis=0) * numeric
    columns = np.flatnonzero(2 * filling >= filling.max())
    heads = table.is_text[:first].any(axis=1) | (table.cells[:first, 0] == "")
    heads &= (table.cells[:first, columns[int(len(columns) > 1) :]] != "").mean(axis=1) >= 0.5
    rows = np.flatnonzero(heads).tolist()
    start = max(rows, key=lambda k: _merit_as_header(table[k], numeric, k), default=first)
    while (
        table.cells.shape[1] == 1 and start - 1 in rows and _words(table[start - 1]) <= _words(table[start])
    ):
        start -= (
            1  # Above a lone column, only its length tells a title from a heading above a word such as ND.
        )
    end = len(table)
    while end > first + 1 and _ends_in_note(table[first:end], numeric, is_data[end - 1]):
        end -= 1
    if notes := [" ".join(filter(None, row.texts))[:40] for row in table[end:] if any(row.texts)]:
        log.info("Passed over these notes below a table: %s", listed(notes))
    footer = (k for k in range(max(first + 2, end - 12), end) if _ends_in_summary(table[first : k + 1]))
    end, last = next(footer, end), end
    if odd_ones := [
        row for row in table[end:last] if row.is_number.any() and not headed(row.texts, _FOOTERS)
    ]:
        raise odd_ones[0].fault(odd_ones[0].is_filled, "below a summary of the rows. Delete the summary")
    kept = np.zeros(len(table), bool)
    kept[start:end] = True
    for k in odd[odd > start]:
        if table[k].texts == table[start].texts:
            kept[k] = False
            log.info("A table repeats its header. The rows above and below it are read as one set.")
    for k in takewhile(lambda k: not counts[k], range(start + 1, end)):
        if _gives_units(table[k]):
            kept[k] = False
            log.info("The row %s of a table is taken for its units.", listed(table[k].texts))
    return table[kept][:, span(table.is_filled[kept].any(axis=0))]


def _words(row: Table) -> int:
    return len(row.cells[0].split())


def _merit_as_header(row: Table, numeric: np.ndarray, position: int) -> tuple[int, ...]:
    """Titles come before the header. Units, and data with a fault in them, come after it."""
    is_sound = not (_gives_units(row) or any(map(_LIKE_A_VALUE.match, row.cells[row.is_text])))
    is_known = is_sound and bool(headed(row.texts, {"x", *TIME_WORDS}))
    if not (is_known or (is_sound and not row.is_number.any())):
        return False, False, -position
    return is_known, True, len({*row.cells[numeric]}), position


def _gives_units(row: Table) -> bool:
    """Whether a row says "mm" or the like, after at most a label. A label and dashes are a missing point."""
    cells = [*filter(None, row.texts)]
    is_labelled = row.is_text[0] and row.is_text[1:].any()
    return len(cells) > 0 and all(cell == "-" or UNIT.fullmatch(cell) for cell in cells[int(is_labelled) :])


def _ends_in_note(table: Table, numeric: np.ndarray, is_data: bool) -> bool:
    """Whether the last row is empty or a remark. A landmark without numbers has a label like the others."""
    row, column = table[-1], table.is_text[-1].argmax()
    if not row.is_text.any() or _LIKE_A_VALUE.match(cell := row.cells[column]):
        return not any(row.texts)
    if is_data or row.is_number[:column].any() or any(row.cells[~row.is_filled]):
        return False
    longest = max(1, *(len(_WORD.findall(label)) for label in table.cells[:-1, column][:99]))
    is_alone = numeric.sum() > 1 and numeric[column] and not row.is_number.any()
    return is_alone or bare_word(cell) in _FOOTERS or len(_WORD.findall(cell)) > longest


def _ends_in_summary(table: Table) -> bool:
    """Among other labels, only the numbers tell a total from a subject that is called Max."""
    row, column = table[-1], table.is_text[-1].argmax()
    summary = _SUMMARIES.get(bare_word(row.cells[column]))
    if summary is None or not table.is_text[1:-1, column].any():
        return summary is not None
    given = row.is_number & table.is_number[1:-1].any(axis=0)
    given[0] &= not given[column:].any()  # ImageJ numbers its summaries too.
    # The first row may be a header of numbers.
    for values in (table.numbers[:-1, given], table.numbers[1:-1, given]):
        errors = abs(summary(values, axis=0) - row.numbers[given])
        if given.any() and len(values) > 1 and (errors <= 0.005 * np.nanmax(abs(values), axis=0)).all():
            return True
    return False


def split_header(table: Table, told: bool | None) -> tuple[list[str], Table]:
    """The headings, which are blank if there are none, and the rows below them."""
    top, numeric = table[0], table[1:].is_number.any(axis=0)
    is_from_pandas = [*filter(None, top.cells)] == [*map(str, range(max(2, top.is_filled.sum())))]
    if told is None and is_from_pandas and top.cells[0]:
        raise ambiguous(f"the row {listed(top.texts)} is a header", "header", "True, or False (--no-header)")
    if told is None:
        is_worded = any(cell[0] not in "<>≤≥~" for cell in top.cells[top.is_text & numeric])
        is_known = bool(headed(top.texts[:1], SUBJECT_WORDS | TIME_WORDS))
        told = is_from_pandas or is_known or (is_worded and not top.is_number.any())
    return (top.texts, table[1:]) if told else ([""] * len(top), table)
