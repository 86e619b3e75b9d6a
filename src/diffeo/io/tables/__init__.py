"""CSV files and workbooks, which may hold landmarks or series."""

from pathlib import Path

from diffeo.data.coerce import Data
from diffeo.io.reading import Options
from diffeo.io.tables import landmarks, series
from diffeo.io.tables.block import accounted_for
from diffeo.io.tables.writing import write

__all__ = ["read", "write"]


def read(path: Path, options: Options) -> list[Data]:
    with accounted_for(path, options) as table:
        is_open = options.layout == "auto" and not options.time
        if options.layout == "landmarks" or (is_open and landmarks.holds_landmarks(table, options)):
            return [*landmarks.shapes(table, options)]
        return [*series.signals(table, options)]
