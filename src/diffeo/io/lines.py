"""Lines of numbers in the plain text formats."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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


def plain_text(path: Path) -> str:
    """A file's text with one kind of line break, and without the zeros that some programs pad it with."""
    text = read_text(path).replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def coordinates(lines: Sequence[Line], widths: Sequence[int] = (2, 3)) -> np.ndarray:
    """One point a line, each with as many coordinates as the first."""
    rows = [line.numbers() for line in lines]
    for line, row in zip(lines, rows, strict=True):
        if len(row) not in widths:
            raise line.error(f"where {' or '.join(map(str, widths))} coordinates are expected.")
        widths = [len(row)]
    return np.array(rows).reshape(-1, widths[0])


def all_numbers(text: str, dtype: Any) -> np.ndarray:
    """Every number in a long text, whatever its lines."""
    parts = [np.empty(0, dtype)]
    for block in re.findall(r"(?s)\S.{0,65536}\S*", text):
        # This reads whole numbers thrice as fast, but reports neither other words nor overflow.
        is_whole = not block.encode().translate(None, b"0123456789 \t\r\n")
        if is_whole and (whole := np.fromstring(block, np.int64, sep=" ")).max() < 2**62:
            parts.append(whole.astype(dtype, copy=False))
        else:
            parts.append(
                np.loadtxt([block.replace("\n", " ").replace("\r", " ")], dtype, comments=None, ndmin=1)
            )
    return np.concatenate(parts)


def word_starts(text: str) -> np.ndarray:
    """Where each word of an ASCII text starts."""
    in_word = np.frombuffer(f" {text}".encode("ascii"), np.uint8) > ord(" ")
    return np.flatnonzero(in_word[1:] & ~in_word[:-1])


def spaced_runs(
    keys: np.ndarray, sizes: np.ndarray, numbers: np.ndarray, forms: Mapping[str, str] | None = None
) -> str:
    """A line for each key, with so many items, each a whole number or in the form that `forms` gives."""
    changes = np.flatnonzero((keys[1:] != keys[:-1]) | (sizes[1:] != sizes[:-1])) + 1
    starts = [0, *changes.tolist()][: len(keys)]
    template = "".join(
        (keys[start] + f" {forms[keys[start]] if forms else '%d'}" * int(sizes[start]) + "\n")
        * (stop - start)
        for start, stop in zip(starts, [*starts[1:], len(keys)], strict=False)
    )
    return template % tuple(numbers.tolist())


def spaced(rows: np.ndarray, prefix: str = "") -> list[str]:
    """One line a row, with every digit kept."""
    line = prefix + " ".join(["%r"] * rows.shape[1]) + "\n"
    return (line * len(rows) % tuple(rows.ravel().tolist())).splitlines()


def write_lines(path: Path, lines: Sequence[str]) -> None:
    """A line break inside one of `lines`, such as a name's, becomes a space."""
    path.write_bytes("".join(" ".join(line.splitlines()) + "\n" for line in lines).encode(errors="replace"))
