"""Lines of numbers in the plain text formats."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from diffeo.errors import InputError
from diffeo.io.reading import read_text


class Line(NamedTuple):
    number: int
    text: str

    def error(self, problem: str) -> InputError:
        return InputError(f"Line {self.number} is {self.text[:60]!r}, {problem}")

    def numbers(self, text: str | None = None) -> list[float]:
        """The numbers on the line, or in a part of it. Spaces part them, so a comma is a decimal mark."""
        words = (self.text if text is None else text).replace(",", ".").split()
        try:
            return [np.nan if word.upper() == "NA" else float(word) for word in words]
        except ValueError:
            raise self.error("where numbers are expected.") from None

    def amount(self, text: str, most: int) -> int:
        """A count that the line announces, which the `most` lines after it must be able to hold."""
        digits = text.strip()
        if not (digits.isdecimal() and len(digits) < 19):
            raise self.error("where a count is expected.")
        if int(digits) > most:
            raise self.error(f"but only {most} lines follow. The file may be truncated.")
        return int(digits)


def read_lines(path: Path) -> list[Line]:
    """The lines that are not blank, stripped."""
    return [Line(k, line.strip()) for k, line in enumerate(read_text(path).splitlines(), 1) if line.strip()]


def coordinates(lines: Sequence[Line], widths: Sequence[int] = (2, 3)) -> np.ndarray:
    """One point a line, each with as many coordinates as the first."""
    rows = [line.numbers() for line in lines]
    for line, row in zip(lines, rows, strict=True):
        if len(row) not in widths:
            raise line.error(f"where {' or '.join(map(str, widths))} coordinates are expected.")
        widths = [len(row)]
    return np.array(rows).reshape(-1, widths[0])


def spaced(rows: np.ndarray, prefix: str = "") -> list[str]:
    """One line a row, with every digit kept."""
    line = prefix + " ".join(["%r"] * rows.shape[1]) + "\n"
    return (line * len(rows) % tuple(rows.ravel().tolist())).splitlines()


def write_lines(path: Path, lines: Sequence[str]) -> None:
    """A line break inside one of `lines`, such as a name's, becomes a space."""
    path.write_bytes("".join(" ".join(line.splitlines()) + "\n" for line in lines).encode(errors="replace"))
