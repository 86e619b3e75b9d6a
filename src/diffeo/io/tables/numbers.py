"""From cells to numbers, whichever marks they are written with."""

import math
import re
from collections.abc import Iterable
from itertools import islice, repeat

import numpy as np

from diffeo.errors import InputError

_NUMERIC = re.compile(r"[+-]?[.,]?\d[\d.,]*(?:[eE][+-]?\d+)?")
# One mark before three digits may be a decimal mark, or may group thousands.
EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' \u00a0\u202f’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
_MOST_VOTES = 1000


def to_numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """The cells' values, with NaN for those that are missing or text."""
    filled = cells != ""
    texts = cells[filled]
    # `float` reads most cells. It must not take 1_000 for a number, nor 1.000 for one among decimal commas.
    plain: Iterable[str] = texts.tolist()
    for old, new in [("_", "?")] + [(".", "?"), (",", ".")] * (decimal == ","):
        plain = map(str.replace, plain, repeat(old), repeat(new))
    values = _floats(plain)
    rest = np.isnan(values)
    known = {text: _to_number(text, decimal) for text in set(texts[rest])}
    values[rest] = [known[text] for text in texts[rest]]
    numbers = np.full(cells.shape, np.nan)
    numbers[filled] = np.where(np.isinf(values), np.nan, values)
    return numbers


def _floats(texts: Iterable[str]) -> np.ndarray:
    """NaN where `float` fails. Only those cells cost a turn of the loop."""
    values: list[float] = []
    remaining = map(float, texts)
    while True:
        try:
            values.extend(remaining)
            return np.array(values)
        except ValueError:
            values.append(math.nan)


def _to_number(cell: str, decimal: str) -> float:
    grouped = _GROUPED.fullmatch(cell)
    if grouped and grouped[1] != decimal:
        cell = cell.replace(grouped[1], "")
    cell = cell.replace(decimal, ".")
    return float(cell) if _NUMERIC.fullmatch(cell) and cell.count(".") < 2 and "," not in cell else math.nan


def decimal_mark(cells: np.ndarray, lines: np.ndarray, separator: str) -> str:
    """The mark that most numbers imply. Semicolons between cells suggest commas."""
    texts = cells.ravel().tolist()
    if separator != ";" and not any(_NUMERIC.fullmatch(text) for text in texts if "," in text):
        return "."
    marked = (text for text in texts if ("," in text or "." in text) and _NUMERIC.fullmatch(text))
    if votes := [*islice(filter(None, map(_vote, marked)), _MOST_VOTES)]:
        return max(".,", key=votes.count)
    doubtful = [*filter(EITHER.fullmatch, texts)]
    marks = {text[-4] for text in doubtful}
    if not doubtful or (separator == ";" and marks == {","}):
        return ","
    # A column with three decimals in every cell has no thousands.
    if len(marks) == 1 and not any(map(_mixes_with_whole_numbers, cells.T)):
        return marks.pop()
    raise InputError(
        f"{doubtful[0]!r} on line {lines[texts.index(doubtful[0]) // cells.shape[1]]} is ambiguous: its mark "
        "may be decimal, or may group thousands. Give the decimal mark with decimal= (--decimal)."
    )


def _vote(cell: str) -> str:
    """The decimal mark that a number implies, if any. Dates such as 1.2.2024 imply none."""
    if EITHER.fullmatch(cell):
        return ""
    if grouped := _GROUPED.fullmatch(cell):
        return "." if grouped[1] == "," else ","
    marks = re.findall(r"[.,]", cell)
    return marks[0] if len(marks) == 1 else ""


def _mixes_with_whole_numbers(column: np.ndarray) -> bool:
    """Whether a column has numbers such as 1.234 beside numbers such as 987."""
    return any(map(EITHER.fullmatch, column)) and any(cell.lstrip("+-").isdecimal() for cell in column)
