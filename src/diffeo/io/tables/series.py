"""Signals in tables: series in columns or in rows, or one row a sample with a column of subjects."""

from dataclasses import replace

import numpy as np

from diffeo.data.elements import starts_of
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.reading import Options, listed
from diffeo.io.tables.layout import in_columns, split_samples
from diffeo.io.tables.table import (
    INDEX_WORDS,
    LABEL_WORDS,
    SUBJECT_WORDS,
    TIME_WORDS,
    Table,
    ambiguous,
    bare_word,
    counts_up,
    headed,
    log,
    span,
    subjects,
)
from diffeo.io.tables.times import CLOCK, DAY, as_times, is_even, is_ordered, usual_stem

_UNTIMED = "or pass time=False (--no-time)"


def signals(table: Table, options: Options) -> list[Image]:
    """One signal for each series, or, unless many are expected, one signal with a channel for each."""
    if options.layout != "rows" and (found := _long_form(table[0].texts, table[1:])):
        return found
    is_down = options.layout == "columns" or (options.layout == "auto" and in_columns(table))
    names, body = split_samples(table, is_down, options.header)
    timing = [] if options.time is False else headed(names, TIME_WORDS)
    timing = timing or [0] * (_starts_with_times(names, body) if options.time is None else options.time)
    clock = _clock(names, body, timing, slice(None)) if timing else None
    names, values = _series(names, body, timing)
    grids: dict[bytes, Grid] = {}
    parts = zip(values.T.copy()[..., None], names, strict=True) if options.many else [(values, "")]
    return [_signal(part, clock, name, grids) for part, name in parts]


def _long_form(names: list[str], body: Table) -> list[Image]:
    if not (timing := headed(names, TIME_WORDS)):
        return []
    body = body[body.is_filled.any(axis=1)]
    runs_once = any(is_ordered(as_times(body[:, k])) for k in timing)
    # Beside times that never start again, text on their right remarks on the samples.
    worded = [k for k in np.flatnonzero(body.is_text.all(axis=0)).tolist() if k < timing[0] or not runs_once]
    keys = headed(names, SUBJECT_WORDS) or [k for k in worded if k not in timing]
    if "" in (groups := subjects(body, keys)) or (len(groups) == 1 and runs_once):
        return []
    sizes = np.array([*map(len, groups.values())])
    order, starts = np.concatenate([*groups.values()]), starts_of(sizes)
    body = body if counts_up(order) else body[order]
    rows, firsts = [*map(slice, starts, starts + sizes)], np.repeat(starts, sizes)
    clock = _clock(names, body, timing, rows[sizes.argmax()])
    if CLOCK.fullmatch(clock.cells[0]):  # Each subject starts on a day of its own.
        clock = replace(clock, numbers=clock.numbers - clock.numbers[firsts] // DAY * DAY)
    # What is fixed for each subject, such as its weight, is no channel.
    columns = enumerate(np.nan_to_num(body.numbers).T)
    traits = [k for k, values in columns if (values == values[firsts]).all() and np.ptp(values)]
    _, values = _series(names, body, [*timing, *keys, *traits])
    return [_signal(values[own], clock[own], name, {}) for name, own in zip(groups, rows, strict=True)]


def _starts_with_times(names: list[str], body: Table) -> bool:
    """Whether a first column that is not headed as time holds times."""
    side, words = body[:, 0], [bare_word(name).rstrip("0123456789") for name in names[:2]]
    if len(names) == 1 or not is_ordered(side) or (words[0] == words[1] and all(names[:2])):
        return bool(usual_stem(side))
    values = f"the values from {side[:1].texts[0]} to {side[-1:].texts[0]}"
    is_index = any(names) and words[0] in INDEX_WORDS | SUBJECT_WORDS
    stands_alone = len(body) > 7 and not any(map(is_ordered, body.T[1:]))
    if not (is_even(side) or is_index or stands_alone):
        # Growth curves and decays are in order too, but each of those resembles the others.
        whole = body.numbers[body.is_number.all(axis=1)]
        own, *others = np.linalg.norm(whole.T - np.median(whole, axis=1), axis=1)
        if len(others) > 1 and own < 2 * max(others):
            return False
        raise ambiguous(f"{values} are times or a series", "time", "True, or False (--no-time)")
    log.info("In a table, %s are taken for times.", values)
    return True


def _clock(names: list[str], body: Table, timing: list[int], own: slice) -> Table:
    """The one column of times. Counts of frames, and constants in a subject's `own` rows, give way."""
    if len(timing) > 1:
        timing = [k for k in timing if len({*body[own, k].texts}) > 1] or timing
        timing = [k for k in timing if bare_word(names[k]) != "frame"] or timing
    if len(timing) > 1:
        rivals = listed([names[k] for k in timing])
        raise InputError(
            f"It is ambiguous which of {rivals} gives the times. Join them, or rename all but one."
        )
    if (clock := as_times(body[:, timing[0]])).is_text.any():
        odd = np.array([as_times(clock[k : k + 1]).is_text[0] for k in range(len(clock))])
        cause = f"for a time. Write a number, a date such as 2024-01-31, or a time such as 23:30; {_UNTIMED}"
        raise clock.fault(odd if odd.any() else clock.is_text, cause)
    clock.values()  # Marks the times as taken.
    return clock


def _series(names: list[str], body: Table, taken: list[int]) -> tuple[list[str], np.ndarray]:
    """The columns of numbers that are not `taken`, but for whole numbers that count or classify the rows."""
    is_series, labelling = body.is_number.any(axis=0), headed(names, LABEL_WORDS)
    counts_rows = len(taken) > 0 and len(body) > 4 and counts_up(body.numbers[:, 0])
    labelling += [0] * (any(names) and (counts_rows or bare_word(names[0]) in INDEX_WORDS))
    is_series[labelling] = (body.numbers[:, labelling] % 1 > 0).any(axis=0)
    is_series[taken] = False
    if empty := [names[k] for k in np.flatnonzero(~body.is_filled.any(axis=0)) if names[k]]:
        log.info("Passed over series without values: %s.", listed(empty, 20))
    if not is_series.any():
        raise InputError("It holds times or labels, but no series.")
    return [names[k] for k in np.flatnonzero(is_series)], body.T[is_series].T.values()


def _signal(values: np.ndarray, clock: Table | None, name: str, grids: dict[bytes, Grid]) -> Image:
    """A signal from its first value to its last, with NaN in its gaps. Equal times share one of `grids`."""
    kept = ~np.isnan(values).all(axis=1)
    if (count := np.count_nonzero(kept)) < 2:
        raise InputError(f"The series {name or 'in it'} has {count} values, and a signal needs 2 or more.")
    kept[span(kept)] |= clock is None or clock.is_number[span(kept)]
    if (key := kept.tobytes()) not in grids:
        grids[key] = Grid.from_axes(np.flatnonzero(kept)) if clock is None else _grid(clock[kept])
    values, has_channels = values if kept.all() else values[kept], values.shape[1] > 1
    return Image(values if has_channels else values[:, 0], grids[key], -1 if has_channels else None, name)


def _grid(clock: Table) -> Grid:
    """Rows keep their order, so times that fall give an axis that points backwards."""
    if not clock.is_number.all():
        raise clock.fault(~clock.is_number, "for the time of a value. Fill it in")
    steps = np.diff(clock.numbers)
    direction = 1 if 2 * np.count_nonzero(steps >= 0) >= len(steps) else -1
    if (odd := direction * steps <= 0).any():
        remedy = f"Sort the samples, or write times that do not start again, such as dates; {_UNTIMED}"
        raise clock[1:].fault(odd, f"for a time, which is repeated or out of order. {remedy}")
    grid = Grid.from_axes(direction * clock.numbers)
    return grid if direction > 0 else grid.transformed(np.diag([-1.0, 1.0]))
