"""CSV output that a spreadsheet opens as it was meant: text stays text, and never runs as a formula."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from diffeo.io import atomic

# The apostrophe is among these so that taking the guard off always gives the original back.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n']")


def write_table(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write rows of text and numbers, atomically."""
    with atomic.writing(path) as draft:
        write_rows(draft, header, rows)


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    text = "".join(csv_line(row, separator) + "\n" for row in (header, *rows))
    # Excel needs a byte-order mark to see UTF-8. Other programs are happier without one.
    path.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace"))


def csv_line(cells: Sequence[Any], separator: str = ",") -> str:
    return separator.join(_quoted(cell) if isinstance(cell, str) else str(cell) for cell in cells)


def without_guard(text: str) -> str:
    """The text before `csv_line` put an apostrophe in front of it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def distinct(names: Sequence[str]) -> list[str]:
    """The names, numbered if any is blank or repeated."""
    if all(names) and len({name.casefold() for name in names}) == len(names):
        return list(names)
    return [f"{name or 'subject'}-{k + 1}" for k, name in enumerate(names)]


def _quoted(text: str) -> str:
    guarded = "'" + text if _FORMULA.match(text) else text
    return guarded if re.fullmatch(r"[\w.]*", guarded) else '"' + guarded.replace('"', '""') + '"'
