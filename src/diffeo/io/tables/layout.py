"""Whether a table's series run down its columns or along its rows, and which of its rows are samples."""

import re

import numpy as np

from diffeo.errors import InputError
from diffeo.io.tables.table import (
    LABEL_WORDS,
    SUBJECT_WORDS,
    TIME_WORDS,
    Table,
    ambiguous,
    bare_word,
    counts_up,
    log,
    span,
)
from diffeo.io.tables.times import as_times, is_even, is_ordered, stem, usual_stem


def in_columns(table: Table) -> bool:
    """The answer of the first clue that holds for only one of the two layouts."""
    top, side = table[0, 1:], table[1:, 0]
    lists_subjects = bare_word(table.cells[0, 0]) in SUBJECT_WORDS - {"sample"}
    if (
        lists_subjects
        and len(top) > 3
        and is_ordered(top)
        and not (side.numbers % 1 > 0).any()
        and usual_stem(side) != "date"
    ):
        return False
    has_named_rows = lists_subjects and bool(top.is_text.all())
    for clue in (_is_lone_series, _has_times, _has_finer_times, _has_names, _is_smooth):
        down, across = clue(table), clue(table.T) or (clue is _has_names and has_named_rows)
        if down != across:
            if clue is _is_smooth:
                log.info("Judging by its values, a table's series are its %s.", "columns" if down else "rows")
            return down
    raise ambiguous("the series are in rows or in columns", "layout", "'rows' or 'columns'")


def _is_lone_series(table: Table) -> bool:
    return int(table.is_number.any(axis=0).sum()) == 1


def _has_times(table: Table) -> bool:
    side = table[1:, 0]
    timing = [k for k in np.flatnonzero(table.is_text[0]) if bare_word(table.cells[0, k]) in TIME_WORDS]
    if any(usual_stem(table[1:, k]) in TIME_WORDS for k in [0, *timing]) or any(
        is_ordered(table[1:, k]) for k in timing
    ):
        return True
    return is_even(side) and not counts_up(side.numbers[side.is_number])


def _has_finer_times(table: Table) -> bool:
    """Where numbers head both the rows and the columns, those of the subjects are whole."""
    return bool(table.is_number[0, 1:].all() and (table.numbers[1:, 0] % 1 > 0).any()) and _has_times(table)


def _has_names(table: Table) -> bool:
    """R gives the headings V1 or X1 to samples and to series alike, so those are no names."""
    top = table[0, 1:][table.is_number[1:, 1:].any(axis=0)]
    return len(top) > 0 and bool(top.is_text.all()) and usual_stem(top) not in {"v", "x", *TIME_WORDS}


def _is_smooth(table: Table) -> bool:
    """Whether what sets the series apart changes slowly down the columns, and not along the rows."""
    corner = table[1:1000, 1:1000]
    values = corner.numbers[np.ix_(corner.is_number.any(axis=1), corner.is_number.any(axis=0))]
    if len(values) < 8:
        return False
    for axis in (0, 1)[: 1 + (values.shape[1] > 2)]:
        values = values - np.nanmean(values, axis=axis, keepdims=True)
    few = values.shape[1] <= min(30, len(values) / 3)  # A few subjects that are sorted also change slowly.
    return _roughness(values) < 0.25 and bool(few or _roughness(values.T) > 0.5)


def _roughness(values: np.ndarray) -> float:
    """0 for smooth columns, and about 1 for columns in random order."""
    steps, spread = np.diff(values, axis=0), np.nanvar(values)
    return 1.0 if np.isnan(steps).all() or not spread else np.nanmean(steps**2) / (2 * spread)


def split_samples(table: Table, is_down: bool, header: bool | None) -> tuple[list[str], Table]:
    """Each column's name, and the rows of samples, without the rows that describe the series."""
    table = table if is_down else table.T
    side, rest = table[:, 0], table[:, int(table.cells.shape[1] > 1) :]
    usual, describes = usual_stem(side), np.zeros(len(table), bool)
    is_regular = bool(usual) or 2 * side.is_number.sum() >= len(side)
    is_odd = ~table.is_number.any(axis=1) & rest.is_text.any(axis=1)
    for k in np.flatnonzero(side.is_text):
        if side.cells[k][0].isalpha() and not (usual and stem(side.cells[k]) == usual):
            describes[k] = bare_word(side.cells[k]) in LABEL_WORDS | TIME_WORDS
            is_odd[k] |= is_regular and (k == 0 or not is_down)  # A heading, such as "weight" beside t1, t2.
    describes[0] |= bool(header) or (not side.is_filled[0] and is_ordered(as_times(side)))
    if not (is_sample := ~describes & ~is_odd & table.is_number.any(axis=1)).any():
        raise InputError("It holds no samples in this layout.")
    is_odd[span(is_sample)] = False  # Among the samples, it is a fault to report.
    if header is None and bare_word(side.cells[0]) not in TIME_WORDS:
        first = np.flatnonzero(is_sample)[:100]
        is_beside = side.is_text[first[0]] or describes[0] or (is_even(side) and len(table.T) > 1)
        describes[first[0]] = _holds_codes((rest if is_beside else table)[first])
    margin = (row.texts for row in table[describes | is_odd]) if (describes | is_odd).any() else ()
    names = max(margin, key=lambda row: len({*row}), default=[""] * len(table.T))
    is_classes = 2 * len({*names[1:]}) < len(names) and bare_word(names[0]) not in TIME_WORDS
    return [""] * len(names) if is_classes else names, table[~(describes | is_odd)]


def _holds_codes(top: Table) -> bool:
    """Whether the first row numbers or classifies the series: whole numbers that they do not run on from."""
    first, below = top.numbers[0], top.numbers[1:5]
    is_counted = counts_up(first) and (first[0] == 0 or len(first) > 3)
    is_unlike = len(top) > 2 and ((top.numbers % 1 > 0).mean() > 0.25 or is_counted)
    if not (is_unlike and (first % 1 == 0).all() and np.ptp(first)):
        return False
    jump, *steps = np.sqrt(np.mean(np.nan_to_num(np.diff(top.numbers[:5], axis=0)) ** 2, axis=1))
    # In rough series no step stands out, and then the way that the numbers are written decides.
    is_rough = max(steps) > np.nanstd(below) / 2
    return jump > 2 * max(steps) or (is_rough and not any(re.search(r"\.0+$", c) for c in top[0].texts))
