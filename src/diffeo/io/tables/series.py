"""Signals in tables: series in columns or in rows, or one row a sample with a column of subjects."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.reading import Options, listed
from diffeo.io.spreadsheet import distinct
from diffeo.io.tables.block import SUBJECT_WORDS, Table, bare_word, groups
from diffeo.io.tables.layout import TIME_WORD, in_columns, is_even, is_increasing, times

_log = logging.getLogger(__name__)
_DESCRIBING_WORDS = SUBJECT_WORDS | {"class", "label", "group", "sex", "gender", "target", "condition"}
_COUNTING_WORDS = ("", "index", "no", "n", "row", "sample", "unnamed0")


def signals(table: Table, options: Options) -> list[Image]:
    """One signal for each series, or, unless many are expected, one signal with a channel for each."""
    if options.layout != "rows" and (found := _long_form(table)):
        return found
    if options.layout == "rows" or (options.layout == "auto" and not in_columns(table)):
        table = table.transposed
    names, body = _split_names(table)
    body = _in_numbered_order(body)
    clocks = _time_columns(names, body, options.time)
    # Each series belongs to the nearest time column on its left, or else to the first.
    clock_of = {
        k: max((c for c in clocks if c < k), default=min(clocks, default=None))
        for k in range(len(names))
        if k not in clocks
        and body.is_number[:, k].any()
        and not _describes(names[k], body[:, k], bool(clocks))
    }
    if not clock_of:
        raise InputError("It holds times, but no series.")
    if empty := [name for k, name in enumerate(names) if name and not body.is_filled[:, k].any()]:
        _log.info("Passed over series without values: %s", listed(empty))
    axes = {k: _Axis(None if k is None else _clock(body[:, k])) for k in [None, *clocks]}
    values = body[:, [*clock_of]].values()
    if not options.many and len(clocks) < 2:
        return [axes[min(clocks, default=None)].signal(values, "")]
    return [axes[c].signal(values[:, [j]], names[k]) for j, (k, c) in enumerate(clock_of.items())]


def tabulated(items: Sequence[Image]) -> tuple[list[str], list[list[Any]]]:
    """A header and one row a sample: a column for each signal if they share their times."""
    if {(image.ndim, image.n_channels) for image in items} != {(1, items[0].n_channels)}:
        raise InputError("A table holds signals with equally many channels. Use .npy, .tif or .nii.gz.")
    names, count = distinct([image.name for image in items]), items[0].n_channels
    channels = ["value"] if count == 1 else [f"channel_{k + 1}" for k in range(count)]
    blocks = [np.column_stack([image.grid.points(), image.channels().T]) for image in items]
    if len(items) == 1:
        return ["time", *channels], blocks[0].tolist()
    if count == 1 and len({image.grid for image in items}) == 1:
        return ["time", *names], np.column_stack([blocks[0], *(block[:, 1] for block in blocks[1:])]).tolist()
    rows = [[name, *row] for name, block in zip(names, blocks, strict=True) for row in block.tolist()]
    return ["subject", "time", *channels], rows


def _long_form(table: Table) -> list[Image]:
    words, body = table.words, table[1:]
    clock = next((k for k, word in enumerate(words) if TIME_WORD.fullmatch(word)), None)
    keys = [k for k, word in enumerate(words) if word in SUBJECT_WORDS] or [
        k for k in range(len(words)) if k != clock and len(body) and body.is_text[:, k].all()
    ]
    if clock is None or not keys or is_increasing(times(body[:, clock])):
        return []
    subjects = groups(body.cells[:, keys[0]])
    if len(subjects) > len(body) / 2:
        return []
    columns = [
        k for k, word in enumerate(words) if k != clock and body.is_number[:, k].any()
        if not _describes(word, body[:, k], timed=True)
    ]  # fmt: skip
    values, axis = body[:, columns].values(), _clock(body[:, clock])
    return [_Axis(axis[rows]).signal(values[rows], name) for name, rows in subjects.items()]


def _split_names(table: Table) -> tuple[list[str], Table]:
    """Each column's heading, and the rows of samples. Rows that describe the subjects are taken out."""
    rest = table[:, 1:] if table.cells.shape[1] > 1 else table
    describing: Any = rest.is_text.any(axis=1) & ~rest.is_number.any(axis=1)
    labelled = table.is_text[:, 0]
    describing[labelled] |= np.isin([*map(bare_word, table.cells[labelled, 0])], [*_DESCRIBING_WORDS])
    corner_heads = not table.is_number[0, 0] and len(table) > 2 and times(table[1:, 0]) is not None
    if corner_heads and (table.is_text[0, 0] or is_increasing(times(table[1:, 0]))):
        describing[0] |= times(table[:, 0]) is None
    if not describing.any() and _holds_codes(rest):
        describing[0] = True
    if describing.all():
        raise InputError("It holds no samples in this layout.")
    candidates = table.cells[describing].tolist() or [[""] * table.cells.shape[1]]
    names = max(candidates, key=lambda row: len(set(row)))
    if len(set(names[1:])) < len(names) / 2:
        names = [names[0] if TIME_WORD.fullmatch(bare_word(names[0])) else ""] + [""] * (len(names) - 1)
    return names, table[~describing]


def _in_numbered_order(body: Table) -> Table:
    """Samples headed t1, t10, t2 and so on, as sorting the headings leaves them, go by those numbers."""
    if not body.is_text[:, 0].all():
        return body
    heads = [re.fullmatch(r"(\D+)(\d{1,9})", cell) for cell in body.cells[:, 0].tolist()]
    numbers = [int(head[2]) for head in heads if head and heads[0] and head[1] == heads[0][1]]
    return body[np.argsort(numbers)] if len(set(numbers)) == len(body) else body


def _holds_codes(table: Table) -> bool:
    """Whether the first row numbers the subjects or their classes: whole numbers, above fractions."""
    first, rest = table.numbers[0], table.numbers[1:][table.is_number[1:]]
    return bool((first % 1 == 0).all() and len(set(first)) > 1 and rest.size and (rest % 1 != 0).mean() > 0.8)


def _describes(heading: str, column: Table, timed: bool) -> bool:
    """Whether a column is about the samples, and not a series."""
    word = bare_word(heading)
    counts = timed and word in _COUNTING_WORDS and bool((np.diff(column.numbers) == 1).all())
    return word in _DESCRIBING_WORDS or counts


def _time_columns(names: list[str], body: Table, told: bool | None) -> list[int]:
    if told is False:
        return []
    headed = [k for k, name in enumerate(names) if TIME_WORD.fullmatch(bare_word(name))]
    if headed or told:
        return headed or [0]
    # A faulty cell must not hide that the rest are times. It is reported when they are read.
    numeric = body.is_number[:, 0]
    first = body.numbers[numeric, 0] if numeric.mean() > 0.75 else times(body[:, 0])
    if first is None or not is_increasing(first) or len(names) == 1:
        return []
    if body.is_text[:, 0].all() or is_even(first) or bare_word(names[0]) in SUBJECT_WORDS:
        return [0]
    verdict = _first_is_time(names, body.numbers)
    if verdict is not None:
        return [0] * verdict
    raise InputError(
        f"It is ambiguous whether the rising values from {body.cells[0, 0]} to {body.cells[-1, 0]} are times "
        "or a series. Head them 'time', or pass time=True or time=False (--time, --no-time)."
    )


def _first_is_time(names: list[str], columns: np.ndarray) -> bool | None:
    """Whether an unevenly rising first column is unlike the others, in its name or its values."""
    first, *stems = (re.sub(r"[\d_ ]+", "", name.lower()) for name in names)
    if first and first == stems[0]:
        return False
    if all(stems) and (not first or (len(stems) > 1 and len(set(stems)) <= len(stems) / 2)):
        return True
    if len(columns) > 7 and not any(is_increasing(column[~np.isnan(column)]) for column in columns.T[1:]):
        return True
    complete = columns[~np.isnan(columns).any(axis=1)]
    if len(stems) < 4 or len(complete) == 0:
        return None
    own, *others = np.linalg.norm(complete.T - np.median(complete[:, 1:], axis=1), axis=1)
    return True if own > 4 * max(others) else False if own < 2 * max(others) else None


class _Axis:
    """A column of times, or none for row numbers. Signals that use the same rows share one grid."""

    def __init__(self, clock: Table | None) -> None:
        self._clock = clock
        self._grids: dict[bytes, tuple[Grid, np.ndarray]] = {}

    def signal(self, values: np.ndarray, name: str) -> Image:
        """A signal from its first value to its last, in order of time. Gaps between them stay NaN."""
        used = ~np.isnan(values).all(axis=1)
        if used.sum() < 2:
            raise InputError(
                f"The series {name or 'in it'} has {used.sum()} values, and a signal needs 2 or more."
            )
        span = slice(used.argmax(), len(used) - used[::-1].argmax())
        used[span] |= self._clock is None or self._clock.is_number[span]
        if used.tobytes() not in self._grids:
            rows = np.flatnonzero(used)
            when = rows.astype(float) if self._clock is None else _checked_times(self._clock[rows])
            self._grids[used.tobytes()] = Grid.from_axes(np.sort(when)), rows[np.argsort(when)]
        grid, rows = self._grids[used.tobytes()]
        return (
            Image(values[rows, 0], grid, name=name)
            if values.shape[1] == 1
            else Image(values[rows], grid, -1, name)
        )


def _clock(column: Table) -> Table:
    """A column of times, with dates and clock times as numbers."""
    filled = column.is_number | column.is_text
    found = times(column[filled])
    if found is None:
        odd = next((k for k in np.flatnonzero(filled) if times(column[[k]]) is None), filled.argmax())
        raise InputError(
            f"Line {column.lines[odd]} has {column.cells[odd]!r}, which is no time, or an ambiguous one. "
            "Write a number, a date such as 2024-01-31, or a clock time such as 12:30:00."
        )
    numbers = column.numbers.copy()
    numbers[filled] = found
    return Table(column.cells, numbers, column.lines)


def _checked_times(clock: Table) -> np.ndarray:
    if not clock.is_number.all():
        raise InputError(f"Line {clock.lines[~clock.is_number][0]} has a value, but no time. Fill it in.")
    order = np.argsort(clock.numbers, kind="stable")
    again = np.sort(order[1:][np.diff(clock.numbers[order]) == 0])
    if len(again):
        raise InputError(
            f"The time {clock.cells[again[0]]} comes again on line {clock.lines[again[0]]}. Keep one."
        )
    return clock.numbers
