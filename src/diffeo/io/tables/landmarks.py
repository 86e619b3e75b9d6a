"""Landmarks in tables: one row a point, or one row a specimen under x1, y1, x2, y2 and so on."""

import re

import numpy as np

from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS
from diffeo.io.reading import Options
from diffeo.io.tables.block import split_header
from diffeo.io.tables.table import (
    INDEX_WORDS,
    SUBJECT_WORDS,
    TIME_WORDS,
    Table,
    ambiguous,
    bare_word,
    counts_up,
    headed,
    run_starts,
    subjects,
)
from diffeo.io.tables.times import is_even, is_ordered, stem, usual_stem

# Headings of coordinates, in the order in which they are tried, and the frame that each implies.
_AXES = {
    ("x", "y", "z"): "plain",
    ("x", "y"): "plain",
    ("l", "p", "s"): "lps",
    ("r", "a", "s"): "lps",
    ("col", "row"): "picture",
    ("column", "row"): "picture",
    ("axis2", "axis1", "axis0"): "picture",
    ("axis1", "axis0"): "picture",
}
_COORDINATES = r"(?P<point>.+)(?P<axis>[xyz])", r"(?P<axis>[xyz])(?P<point>.+)"
_NO_NAME = re.compile(r"(v|x|var|column)?\d|")  # What R, MATLAB, Excel and pandas call a nameless column.


def holds_landmarks(table: Table, options: Options) -> bool:
    names, below = table[0].texts, table[1:]
    words = [*map(bare_word, names)]
    if points := _points(words):
        # Coordinates whose time changes from row to row are a track, unless each row is a specimen.
        keys = headed(names, SUBJECT_WORDS)
        is_track = any(2 * len(run_starts(below[:, k])) > len(below) for k in headed(names, TIME_WORDS))
        return (
            not is_track or "x1" in words or (len(points) > 1 and bool(keys) and "" in subjects(below, keys))
        )
    is_headed = not names[0] or table.is_text[0, below.is_number.any(axis=0)].any()
    body = below if is_headed else table
    columns = np.flatnonzero(body.is_number.any(axis=0))
    columns = columns[columns > 0] if is_headed and words[0] in INDEX_WORDS else columns
    if not 2 <= len(columns) <= 4 or TIME_WORDS & {*words, *map(stem, names), usual_stem(body[:, 0])}:
        return False
    filled = body[body.is_filled.any(axis=1)]
    if len(worded := np.flatnonzero(filled.is_text.all(axis=0))):
        if len(columns) < 4 and all(1 < len({*filled.cells[:, k]}) <= len(filled) / 2 for k in worded):
            question = (
                "its repeated labels name specimens or series. Head the columns x and y, or the times 'time'"
            )
            raise ambiguous(question, "layout", "'landmarks' or 'columns'")
        return len(columns) < 4
    first = body[:, columns[0]]
    is_rising = len(body) > 4 and is_ordered(first)
    is_named = is_headed and not all(_NO_NAME.fullmatch(words[k]) for k in columns)
    if is_named or len(columns) > 3 + is_rising or (options.many and is_even(first)):
        return False
    if is_rising or (options.many and not is_headed):
        raise ambiguous("its nameless columns are landmarks or series", "layout", "'landmarks' or 'columns'")
    return True


def shapes(table: Table, options: Options) -> list[Shape]:
    words = [*map(bare_word, table[0].texts)]
    points, axes = _points(words), _axes(words)
    names, body = split_header(table, bool(points) or options.header)
    filled = body[body.is_filled.any(axis=1)]
    columns = np.array([*points.values()] or [_nameless(names, filled)])
    others = [k for k in range(len(names)) if k not in columns and filled.is_filled[:, k].any()]
    # Where rows are known by their place alone, an empty one is a missing point.
    body = filled if len(points) > 1 or filled.is_filled[:, others].all(axis=0).any() else body
    values = body.values(np.s_[:, columns]) * (RAS_TO_LPS.diagonal()[:3] if axes == ("r", "a", "s") else 1)
    worded = [k for k in others if body.is_text[:, k].all()]
    keys = sorted(
        headed(names, SUBJECT_WORDS), key=lambda k: (words[k] in ("id", "name"), len(run_starts(body[:, k])))
    )
    if len(points) > 1:
        named = body[:, [*keys, *worded][0]].texts if keys or worded else [""] * len(body)
        return [Shape(row, labels=[*points], name=name) for row, name in zip(values, named, strict=True)]
    labelling = [k for k in headed(names, {"label", "landmark", "lm", "point", "name"}) if k in others]
    if options.many and not keys:
        keys = [k for k in (*worded, *others) if _is_in_blocks(body[:, k], body[:, labelling[:1]])][:1]
    groups, frame = subjects(body, keys), _AXES.get(axes, "plain")
    own = max(groups.values(), key=len)
    label = next((k for k in labelling + worded if len({*body[own, k].texts}) >= min(2, len(own))), None)
    return [
        Shape(
            values[rows, 0], labels=None if label is None else body[rows, label].texts, name=name, frame=frame
        )
        for name, rows in groups.items()
    ]


def _is_in_blocks(column: Table, labels: Table) -> bool:
    """Whether a column divides the rows into blocks of one length, or into blocks that repeat the labels."""
    sizes = np.diff([*(starts := run_starts(column)), len(column)])
    is_regular = np.ptp(sizes) == 0 or 0 < len({*labels.texts}) <= len(column) / 2
    return is_regular and 1 < len(starts) <= len(column) / 2 and len({*column[starts].texts}) == len(starts)


def _axes(words: list[str]) -> tuple[str, ...]:
    return next((axes for axes in _AXES if set(axes) <= set(words)), ())


def _points(words: list[str]) -> dict[str, list[int]]:
    """The columns of each point in a row: of one under x and y, or of several under x1 or nose_x."""
    if axes := _axes(words):
        if sum(word in {*axes, "axis3", "x1"} for word in words) > len(axes):
            raise InputError(f"It has more coordinates than {', '.join(axes)}. Keep one set, or number them.")
        return {"": [*map(words.index, axes)]}
    points: dict[str, list[int]] = {}
    for pattern in _COORDINATES:
        found: dict[str, dict[str, int]] = {}
        for k, word in enumerate(words):
            if match := re.fullmatch(pattern, word):
                found.setdefault(match["point"], {})[match["axis"]] = k
        points = points or {
            name: [at[a] for a in sorted(at)] for name, at in found.items() if {*"xy"} <= {*at}
        }
    if all(map(str.isdecimal, points)):  # Sorting the headings puts x10 before x2.
        points = dict(sorted(points.items(), key=lambda point: int(point[0])))
    if len({*map(len, points.values())}) > 1:
        raise InputError("Only some of its landmarks have a column for z.")
    return points


def _nameless(names: list[str], body: Table) -> list[int]:
    """The columns of numbers, without a first one that counts the rows."""
    first, *rest = np.flatnonzero(body.is_number.sum(axis=0) > body.is_text.sum(axis=0)).tolist()
    is_headed_so = any(names) and first in headed(names, INDEX_WORDS | SUBJECT_WORDS)
    is_index = len(rest) > 1 and (is_headed_so or (len(body) > 4 and counts_up(body.numbers[:, first])))
    if len(columns := rest if is_index else [first, *rest]) > 3:
        raise InputError(f"It has {len(columns)} columns of numbers. Head the coordinates x, y and z.")
    return columns
