"""Whether a table's series run down its columns or along its rows, and which cells are times."""

import logging
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from diffeo.errors import InputError
from diffeo.io.tables.block import SUBJECT_WORDS, Table, bare_word

_TIME = (
    r"t|time(?:stamp|point|step)?|date(?:time)?|age|ms|frame|(?:sec|second|minute|hour|day|week|month|year)s?"
)
TIME_WORD = re.compile(_TIME)
# Headings that count a series' samples, such as "t12", "V3" or "age 1.25".
_SAMPLE = re.compile(rf"(?:{_TIME}|v|x|col|att)[ _=]?(-?\d+(?:\.\d+)?)", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
_DATE = re.compile(r"^(\d\d?)[./-](\d\d?)[./-](\d{4})")
_ANY_DATE = re.compile(r"\d\d?[ ./-]\w+[ ./-]\d\d")
_SECONDS_A_DAY = 86_400

_log = logging.getLogger(__name__)


def times(line: Table) -> np.ndarray | None:
    """A row's or column's cells as times, if all are: numbers, ISO dates, clock times or counted samples."""
    if line.is_number.all():
        return line.numbers
    if all(matches := [_SAMPLE.fullmatch(cell) for cell in line.cells]):
        return np.array([float(match[1]) for match in matches if match])
    if all(matches := [_CLOCK.fullmatch(cell) for cell in line.cells]):
        parts = [[float(part.replace(",", ".")) for part in match.groups("0")] for match in matches if match]
        return np.array(parts) @ [3600, 60, 1]
    dates = _dates(line.cells)
    if dates is None:
        return None
    seconds = np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])
    return (seconds - seconds.min()) / _SECONDS_A_DAY


def _dates(cells: np.ndarray) -> list[datetime] | None:
    """ISO dates, or dates such as 31/01/2024 if day and month can be told apart."""
    readings = []
    for pattern in (r"\3-\2-\1", r"\3-\1-\2"):
        with suppress(ValueError):
            padded = (re.sub(r"\b(\d)(?=[./:-])", r"0\1", cell) for cell in cells)
            readings.append(
                [datetime.fromisoformat(_DATE.sub(pattern, cell).replace("/", "-")) for cell in padded]
            )
    # With points between its parts, a date always starts with the day.
    return readings[0] if readings and (readings[0] == readings[-1] or "." in cells[0][:3]) else None


def is_increasing(values: np.ndarray | None) -> bool:
    return values is not None and len(values) > 1 and bool((np.diff(values) > 0).all())


def is_even(values: np.ndarray) -> bool:
    """Whether steps are equal, up to the rounding of printed times."""
    steps = np.diff(values)
    return is_increasing(values) and bool(np.ptp(steps) <= 0.05 * steps.mean())


def roughness(values: np.ndarray) -> float:
    """0 for smooth columns, and about 1 for columns in random order."""
    steps, present = np.diff(values, axis=0), values[~np.isnan(values)]
    if np.isnan(steps).all() or present.var() == 0:
        return 1.0
    return float(np.nanmean(steps**2) / (2 * present.var()))


def in_columns(table: Table) -> bool:
    """The answer of the first clue that holds for only one of the two layouts."""
    for clue in (
        _is_lone_series,
        _has_time_heading,
        _has_fine_times,
        _has_names,
        _has_clock,
        _is_smooth,
        _is_ragged,
    ):
        down, across = clue(table), clue(table.transposed)
        if down != across:
            if clue in (_is_smooth, _is_ragged):
                _log.info(
                    "Judging by its values, the table's series are its %s.", "columns" if down else "rows"
                )
            return down
    raise InputError(
        "It is ambiguous whether the series are in rows or in columns. "
        "Name the series or add a time heading, or pass layout= (--layout) 'rows' or 'columns'."
    )


def _is_lone_series(table: Table) -> bool:
    return int(table.is_number.any(axis=0).sum()) == 1


def _has_time_heading(table: Table) -> bool:
    """Whether a column is headed as time and runs in order, which a column of subjects' ages does not."""
    columns = [table[1:, k] for k, word in enumerate(table.words) if TIME_WORD.fullmatch(word)]
    return any(map(_runs_in_order, columns))


def _runs_in_order(column: Table) -> bool:
    column = column[column.cells != ""]
    found = times(column) if len(column) else None
    if found is None:
        return len(column) > 0 and all(map(_ANY_DATE.match, column.cells))
    return is_increasing(found) or is_increasing(-found)


def _has_fine_times(table: Table) -> bool:
    """Under a corner headed as time, subjects may be numbered. Times are seldom 1, 2, 3."""
    return _has_time_heading(table) and not _counts_rows(table.numbers[1:, 0])


def _has_names(table: Table) -> bool:
    """Whether the first row names subjects, as opposed to samples."""
    # Lines of remarks or classes may follow the samples.
    numeric = table.is_number[1:, 1:]
    top, side = table[0, 1:][numeric.any(axis=0)], table[1:, 0][numeric.any(axis=1)]
    if len(top) == 0 or len(side) == 0:
        return False
    counts_samples = bool(side.is_text.all()) and times(side) is not None
    under_subject = bare_word(table.cells[0, 0]) in SUBJECT_WORDS - {"sample"}
    if under_subject and times(side) is not None:
        return counts_samples or (is_increasing(times(side)) and not _counts_rows(side.numbers))
    return counts_samples or (bool(top.is_text.all()) and times(top[1:] if len(top) > 2 else top) is None)


def _has_clock(table: Table) -> bool:
    """Whether the first column rises in even steps that are not just row numbers."""
    side = table.numbers[1:, 0]
    return len(side) > 4 and is_even(side) and not _counts_rows(side)


def _counts_rows(values: np.ndarray) -> bool:
    return bool((np.diff(values) == 1).all() and (values % 1 == 0).all())


def _is_smooth(table: Table) -> bool:
    """Whether what sets the series apart changes slowly down the columns, and not along the rows."""
    values = table.numbers[1:, 1:]
    present = ~np.isnan(values)
    values = values[present.any(axis=1)][:, present.any(axis=0)]
    if len(values) < 8:
        return False
    if values.shape[1] < 3:
        return roughness(values - np.nanmean(values, axis=0)) < 0.25
    for axis in (0, 1):
        values = values - np.nanmean(values, axis=axis, keepdims=True)
    # A few subjects that are sorted also change slowly.
    few = values.shape[1] <= min(30, len(values) / 3)
    return roughness(values) < 0.25 and bool(few or roughness(values.T) > 0.5)


def _is_ragged(table: Table) -> bool:
    """Whether columns have no gaps, but several end early."""
    present = table.is_number[1:, 1:]
    return bool((present[1:] <= present[:-1]).all() and ((~present).sum(axis=0) > 1).sum() > 1)
