"""A text file with marks in place of the numbers that a warp changes. All else in it comes back as it was."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from diffeo.errors import InputError
from diffeo.io.lines import Line

MARKS = "\0\1\2"


def cut(text: str, pattern: str, mark: str = MARKS[0]) -> tuple[str, list[str]]:
    """The text with `mark` in place of the second of the pattern's two groups, and what stood there."""
    parts = re.split(pattern, text)
    pieces = parts[2::3]
    parts[2::3] = [mark] * len(pieces)
    return "".join(parts), pieces


def marked(lines: Iterable[Line], chosen: Iterable[Line]) -> str:
    """The lines as text, with a mark in place of the chosen ones."""
    numbers = {line.number for line in chosen}
    return "\n".join(
        MARKS[0] if line.number in numbers else line.text.replace(MARKS[0], "") for line in lines
    )


def filled(text: str, pieces: Sequence[str], mark: str = MARKS[0]) -> str:
    between = text.split(mark)
    if len(between) != len(pieces) + 1:
        raise InputError("The shape's header does not fit its points. Write shape.bare() instead.")
    parts = [""] * (2 * len(pieces) + 1)
    parts[::2], parts[1::2] = between, pieces
    return "".join(parts)


def packed(text: str) -> np.ndarray:
    """Long text as an array, which a .diffeo file keeps outside its JSON."""
    return np.frombuffer(text.encode(errors="replace"), np.uint8)


def unpacked(array: np.ndarray) -> str:
    return array.tobytes().decode()
