"""The block of a table that holds its header and its data, and the account of its numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np

from diffeo.errors import InputError
from diffeo.io.reading import Options, listed
from diffeo.io.tables import margins
from diffeo.io.tables.cells import read_cells
from diffeo.io.tables.table import SUBJECT_WORDS, TIME_WORDS, Table, ambiguous, headed, log, span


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
    counts, filling = np.count_nonzero(table.is_number, axis=1), table.is_number.sum(axis=0)
    if not counts.any():
        raise InputError("The table holds no numbers.")
    numeric = filling >= np.maximum(table.is_text[counts > 0].sum(axis=0), 1)
    # A row of data has numbers where the others do, or else nothing but numbers and missing values.
    is_data = counts >= min(2, np.median(counts[counts > 0]))
    odd = np.flatnonzero(~is_data | table.is_text[:, numeric].any(axis=1))
    is_data[odd] = (table.cells[odd] != "").any(axis=1) & ~table.is_text[odd].any(axis=1)
    first = (is_data if is_data.any() else counts > 0).argmax()
    if counts[first] == 1 < counts[-1] and table.numbers[first, 0] == len(table) - first - 1:
        first += 1  # It counts the points, as in elastix.
    fullest = np.flatnonzero(2 * filling * numeric >= (filling * numeric).max())
    start = margins.header_row(table[:first], fullest)
    end = first + margins.footer_start(table[first:], numeric, is_data[first:])
    kept = np.zeros(len(table), bool)
    kept[start:end] = True
    for k in odd[odd > start]:
        if table[k].texts == table[start].texts:
            kept[k] = False
            log.info("A table repeats its header. The rows above and below it are read as one set.")
    for k in takewhile(lambda k: not counts[k], range(start + 1, end)):
        if margins.gives_units(table[k]):
            kept[k] = False
            log.info("The row %s of a table is taken for its units.", listed(table[k].texts))
    return table[kept][:, span(table.is_filled[kept].any(axis=0))]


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
