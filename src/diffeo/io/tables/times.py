"""Cells as times."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from diffeo.io.tables.table import Table

CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d))?([.,]\d+)?")
DAY = 86_400
_NUMBERED = re.compile(r"([^\W\d_]+)[ _=.]?(-?\d+(?:\.\d+)?)")
_MEASURED = re.compile(r"^(-?\d+(?:\.\d+)?) ?(%|nm|m?s|sec|min|hr?|d|days?)$")  # As good as "time 12".
_DATED = re.compile(r"\d+(:\d\d|[ ./-]\w+[ ./-]\d\d|-\d\d$).*")
_DAY_FIRST = re.compile(r"^(\d\d?)[./-](\d\d?)[./-](\d{4})")


def stem(cell: str) -> str:
    """The word before the number in "t12", "V3" or "age 1.25". For a date or a clock time, "date"."""
    cell = _MEASURED.sub(r"time\1", cell)
    return "date" if _DATED.fullmatch(cell) else m[1].lower() if (m := _NUMBERED.fullmatch(cell)) else ""


def usual_stem(line: Table) -> str:
    stems = Counter(map(stem, line.cells[:: 1 + len(line) // 100]))
    return next((word for word, count in stems.items() if 2 * count > stems.total()), "")


def as_times(column: Table) -> Table:
    """The column with its dates, clock times or numbered headings as numbers, if all its cells are alike."""
    if not column.is_text.any():
        return column
    cells, found = column[column.is_filled].texts, column.numbers.copy()
    if (word := stem(cells[0])) not in ("", "date") and {*map(stem, cells)} == {word}:
        if len({re.sub(r"[\d. -]", "", cell.lower()) for cell in cells}) == 1:  # Not 30 min, then 1 h.
            found[column.is_filled] = [float(re.findall(r"-?\d+(?:\.\d+)?", cell)[0]) for cell in cells]
    elif all(map(CLOCK.fullmatch, cells)):
        seconds = np.array([_seconds(*CLOCK.findall(cell)[0]) for cell in cells])
        midnights = np.diff(seconds, prepend=seconds[0]) < -DAY / 2
        found[column.is_filled] = seconds + DAY * midnights.cumsum()
    elif dates := _dates(cells):
        seconds = np.array([date.replace(tzinfo=date.tzinfo or UTC).timestamp() for date in dates])
        found[column.is_filled] = (seconds - seconds.min()) / DAY
    return replace(column, numbers=found, is_text=column.is_text & np.isnan(found))


def _seconds(hours: str, minutes: str, seconds: str, fraction: str) -> float:
    if fraction and not seconds:  # As in spreadsheets, 1:30 is hours and minutes, and 1:30.0 is not.
        hours, minutes, seconds = "0", hours, minutes
    return 3600 * int(hours) + 60 * int(minutes) + float("0" + seconds + fraction.replace(",", "."))


def _dates(cells: list[str]) -> list[datetime] | None:
    """ISO dates, or dates such as 31/01/2024 if day and month can be told apart."""
    padded, readings = [re.sub(r"\b(\d)(?=[./:-])", r"0\1", cell.replace("/", "-")) for cell in cells], []
    for order in (r"\3-\2-\1", r"\3-\1-\2"):
        with suppress(ValueError):
            readings.append([datetime.fromisoformat(_DAY_FIRST.sub(order, cell)) for cell in padded])
    # With points between its parts, a date always starts with the day.
    return readings[0] if readings and (readings[0] == readings[-1] or "." in cells[0][:3]) else None


def is_ordered(column: Table) -> bool:
    steps = np.diff(column.numbers[column.is_number])
    return len(steps) > 0 and bool((steps * steps[0] > 0).all())


def is_even(column: Table) -> bool:
    """Whether more steps are equal than chance gives, up to the rounding of printed times."""
    steps = np.diff(column.numbers[column.is_number])
    return len(steps) > 3 and bool(np.ptp(steps) < 0.05 * abs(steps.mean()))
