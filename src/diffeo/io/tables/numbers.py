"""From cells to numbers, whichever marks they are written with."""

import re
from itertools import islice

import numpy as np

from diffeo.io.tables.table import ambiguous

EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # Its mark may be decimal, or may group thousands.
_WRITTEN = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{other}' \xa0\u202f’]\d{{3}})+)(\{mark}\d*)?(?<=\d)([eE][+-]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def to_numbers(cells: list[str], decimal: str) -> np.ndarray:
    """The cells' values, with NaN for those that are missing or text."""
    # `float` must not take 1_000 for a number, nor 1.000 for one among decimal commas.
    plain = "\0".join(cells).translate(str.maketrans("_.,", "??." if decimal == "," else "?.,")).split("\0")
    values: list[float] = []
    remaining = map(float, (cell or "nan" for cell in plain))
    while len(values) < len(cells):  # Only the cells that `float` refuses cost a turn.
        try:
            values.extend(remaining)
        except ValueError:
            cell = cells[len(values)] if _WRITTEN[decimal].fullmatch(cells[len(values)]) else ""
            values.append(float(re.sub(rf"[^\deE+{decimal}-]", "", cell).replace(",", ".") or "nan"))
    return np.where(np.isinf(found := np.array(values)), np.nan, found)


def decimal_mark(cells: np.ndarray, separator: str) -> str:
    """The mark that most numbers imply. Semicolons between cells suggest commas."""
    texts = cells.ravel().tolist()
    if separator != ";" and not any(_readings(text) for text in texts if "," in text):
        return "."
    marked = (_readings(text) for text in texts if "," in text or "." in text)
    if votes := [*islice((marks for marks in marked if len(marks) == 1), 1000)]:
        return max(".,", key=votes.count)
    marks = {text[-4] for text in filter(EITHER.fullmatch, texts)}
    if not marks or (separator == ";" and marks == {","}):
        return ","
    # A column with three decimals in every cell has no thousands.
    mixed = (any(map(EITHER.fullmatch, c)) and any(t.lstrip("+-").isdecimal() for t in c) for c in cells.T)
    if marks == {"."} and not any(mixed):
        return "."
    at = next(k for k, text in enumerate(texts) if EITHER.fullmatch(text))
    raise ambiguous(f"{texts[at]} on line {at // cells.shape[1] + 1} has decimals", "decimal", "'.' or ','")


def _readings(cell: str) -> str:
    """The decimal marks with which a cell is a number."""
    return "".join(mark for mark, pattern in _WRITTEN.items() if pattern.fullmatch(cell))
