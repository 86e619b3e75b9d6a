"""Where a table's header and its data end: what tells them from titles, units, notes and totals."""

import re
from typing import Any

import numpy as np

from diffeo.io.reading import listed
from diffeo.io.tables.table import TIME_WORDS, UNIT, Table, bare_word, headed, log

_LIKE_A_VALUE = re.compile(r"[\d#<>≤≥~+.-]|\w+ [\d.,]+[.,]\d+$|inf$", re.IGNORECASE)
_WORD = re.compile(r"(?<!\S)[^\d\s]|: ")
_SUMMARIES: dict[str, Any] = dict.fromkeys(["total", "totals", "grandtotal", "sum"], np.nansum)
_SUMMARIES |= {**dict.fromkeys(["mean", "average", "avg"], np.nanmean), "median": np.nanmedian}
_SUMMARIES |= {"min": np.nanmin, "max": np.nanmax}
_FOOTERS = {*_SUMMARIES, "n", "count", "sd", "std", "stdev", "stddev", "se", "sem", "variance", "range"}
_LONGEST_FOOTER = 12


def header_row(above: Table, fullest: np.ndarray) -> int:
    """The row `above` the data that heads half of its `fullest` columns, or else the data's first."""

    def merit(k: int) -> tuple[int, ...]:
        """Titles come before the header. Units, and data with a fault in them, come after it."""
        row = above[k]
        is_sound = not (gives_units(row) or any(map(_LIKE_A_VALUE.match, row.cells[row.is_text])))
        is_known = is_sound and bool(headed(row.texts, {"x", *TIME_WORDS}))
        if not (is_known or (is_sound and not row.is_number.any())):
            return False, False, -k
        return is_known, True, len({*row.cells[fullest]}), k

    heads = (above.cells[:, fullest[int(len(fullest) > 1) :]] != "").mean(axis=1) >= 0.5
    rows = np.flatnonzero(heads & (above.is_text.any(axis=1) | (above.cells[:, 0] == ""))).tolist()
    best, lengths = max(rows, key=merit, default=len(above)), [len(c.split()) for c in above.cells[:, 0]]
    # Over a lone column, a title is longer than the heading, and a first value such as ND is not.
    while len(above.T) == 1 and best - 1 in rows and lengths[best - 1] <= lengths[best]:
        best -= 1
    return best


def gives_units(row: Table) -> bool:
    """Whether a row says "mm" or the like, after at most a label. A label and dashes are a missing point."""
    cells = [*filter(None, row.texts)]
    is_labelled = row.is_text[0] and row.is_text[1:].any()
    return len(cells) > 0 and all(cell == "-" or UNIT.fullmatch(cell) for cell in cells[int(is_labelled) :])


def footer_start(rows: Table, numeric: np.ndarray, is_data: np.ndarray) -> int:
    """Where the notes and the summaries at the end of the `rows` begin."""
    end = len(rows)
    while end > 1 and _ends_in_note(rows[:end], numeric, is_data[end - 1]):
        end -= 1
    if notes := [" ".join(filter(None, row.texts))[:40] for row in rows[end:] if any(row.texts)]:
        log.info("Passed over these notes below a table: %s", listed(notes))
    last = range(max(2, end - _LONGEST_FOOTER), end)
    summary = next((k for k in last if _ends_in_summary(rows[: k + 1])), end)
    for row in rows[summary:end]:
        if row.is_number.any() and not headed(row.texts, _FOOTERS):
            raise row.fault(row.is_filled, "below a summary of the rows. Delete the summary")
    return summary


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
    if summary is None or table.is_number[1:-1, column].any():
        return summary is not None
    given = row.is_number & table.is_number[1:-1].any(axis=0)
    given[0] &= not given[column:].any()  # ImageJ numbers its summaries too.
    # The first row may be a header of numbers.
    for values in (table.numbers[:-1, given], table.numbers[1:-1, given]):
        errors = abs(summary(values, axis=0) - row.numbers[given])
        if given.any() and len(values) > 1 and (errors <= 0.005 * np.nanmax(abs(values), axis=0)).all():
            return True
    return False
