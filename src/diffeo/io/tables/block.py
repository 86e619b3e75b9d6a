"""The block of a table that holds its header and its data, without the titles, units and notes around it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.errors import InputError
from diffeo.io.reading import Options, listed
from diffeo.io.tables.cells import read_cells
from diffeo.io.tables.table import TIME_WORDS, UNIT, Table, ambiguous, bare_word, headed, log, span

_LIKE_A_VALUE = re.compile(r"[\d#<>≤≥~+.-]|\w+ [\d.,]+[.,]\d+$|inf$", re.IGNORECASE)
_WORD = re.compile(r"(?<!\S)[^\d\s]|: ")
_SUMMARIES: dict[str, Any] = dict.fromkeys(["total", "totals", "grandtotal", "sum"], np.nansum)
_SUMMARIES |= {"mean": np.nanmean, "average": np.nanmean, "sd": partial(np.nanstd, ddof=1)}
_SUMMARIES |= {"median": np.nanmedian, "min": np.nanmin, "max": np.nanmax}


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
    first, end = (is_data if is_data.any() else counts > 0).argmax(), len(table)
    # The header has a cell above half of the columns of numbers, apart from the first.
    heads = (table.cells[:first, numeric][:, int(numeric.sum() > 1) :] != "").mean(axis=1) >= 0.5
    rows = np.flatnonzero(heads).tolist()
    start = max(rows, key=lambda k: _merit_as_header(table[k], numeric, k), default=first)
    while end > first + 1 and _ends_in_note(table[first:end], numeric, is_data[end - 1]):
        end -= 1
    kept = np.zeros(len(table), bool)
    kept[start:end] = True
    for k in odd[odd > start]:
        kept[k] &= table[k].texts != table[start].texts  # The header, said again.
    for k in takewhile(lambda k: not counts[k], range(start + 1, end)):
        if _gives_units(table[k]):
            kept[k] = False
            log.info("The row %s of a table is taken for its units.", listed(table[k].texts))
    return table[kept][:, span(table.is_filled[kept].any(axis=0))]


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
    """Whether the last row is empty, a remark, or a total of the rows above."""
    row, above, column = table[-1], table[:-1], table.is_text[-1].argmax()
    if not row.is_text.any() or _LIKE_A_VALUE.match(cell := row.cells[column]):
        return not any(row.texts)
    if (summary := _SUMMARIES.get(bare_word(cell))) is None:
        # A landmark or a series that lacks its numbers has a label like the others.
        is_wordy = len(_WORD.findall(cell)) > max(
            1, *(len(_WORD.findall(c)) for c in above.cells[:99, column])
        )
        is_alone = numeric.sum() > 1 and numeric[column] and not row.is_number.any()
        return (is_wordy or is_alone) and not (is_data or row.is_number[:column].any())
    if not (is_data and above.is_text[:, column].any()):
        return True
    # Among other labels, only the numbers tell a total from a subject that is called Max.
    given = np.flatnonzero(row.is_number & above.is_number.any(axis=0) & (np.arange(len(row)) > column))
    values = above.numbers[:, given][[bare_word(c) not in _SUMMARIES for c in above.cells[:, column]]]
    rounding = 0.005 * np.nanmax(abs(values), axis=0, initial=0)
    return len(values) > 1 and bool((abs(summary(values, axis=0) - row.numbers[given]) <= rounding).all())


def split_header(table: Table, told: bool | None) -> tuple[list[str], Table]:
    """The headings, which are blank if there are none, and the rows below them."""
    top, numeric = table[0], table[1:].is_number.any(axis=0)
    is_from_pandas = [*filter(None, top.cells)] == [*map(str, range(max(2, top.is_filled.sum())))]
    if told is None and is_from_pandas and top.cells[0]:
        raise ambiguous(f"the row {listed(top.texts)} is a header", "header", "True, or False (--no-header)")
    if told is None:
        told = is_from_pandas or bool(top.is_text[numeric].any() and not top.is_number.any())
    return (top.texts, table[1:]) if told else ([""] * len(top), table)
