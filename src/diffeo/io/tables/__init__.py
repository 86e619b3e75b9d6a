"""CSV files and workbooks, which may hold landmarks or series."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.reading import Options
from diffeo.io.spreadsheet import write_rows
from diffeo.io.tables import landmarks, series
from diffeo.io.tables.block import Table, read_table
from diffeo.io.tables.layout import TIME_WORD, roughness, times


def read(path: Path, options: Options) -> list[Data]:
    table = read_table(path, options)
    if not table.is_number.any():
        raise InputError("The table holds no numbers.")
    if options.layout == "landmarks" or (options.layout == "auto" and _holds_landmarks(table, options)):
        return [*landmarks.shapes(table)]
    return [*series.signals(table, options)]


def write(path: Path, items: Sequence[Any]) -> None:
    write_rows(path, *(landmarks if isinstance(items[0], Shape) else series).tabulated(items))


def _holds_landmarks(table: Table, options: Options) -> bool:
    if options.time or (any(map(TIME_WORD.fullmatch, table.words)) and "x1" not in table.words):
        return False
    if landmarks.names_coordinates(table):
        return True
    if any(TIME_WORD.fullmatch(word.rstrip("0123456789")) for word in table.words):
        return False
    body = table[int(table.has_header) :]
    numeric = body.numbers[:, body.is_number.any(axis=0)]
    labelled = body.is_text.all(axis=0).any() and not (
        body.is_text[:, 0].all() and times(body[:, 0]) is not None
    )
    counted = len(numeric) > 4 and (np.diff(numeric[:, 0]) > 0).all()
    if numeric.shape[1] not in (2, 3, 3 + counted) or (table.has_header and not labelled):
        return False
    if labelled or not (options.many or counted):
        return True
    if options.many and counted and roughness(numeric[:, -1]) < 0.25:
        return False
    raise InputError(
        f"It is ambiguous: its {numeric.shape[1]} columns have no headings, and may be landmarks or series. "
        "Head them x, y, z, or time and names; or pass layout= (--layout) 'landmarks' or 'columns'."
    )
