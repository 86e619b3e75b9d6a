"""A text file with marks in place of the numbers that a warp changes. All else in it comes back as it was."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from diffeo.errors import InputError
from diffeo.io.lines import Line

MARK = "\0"


def cut(text: str, pattern: str) -> tuple[str, list[str]]:
    """The text with a mark in place of the second of the pattern's two groups, and what stood there."""
    parts = re.split(pattern, text)
    pieces = parts[2::3]
    parts[2::3] = [MARK] * len(pieces)
    return "".join(parts), pieces


def marked(lines: Iterable[Line], chosen: Iterable[Line]) -> str:
    """The lines as text, with a mark in place of the chosen ones."""
    numbers = {line.number for line in chosen}
    return "\n".join(MARK if line.number in numbers else line.text.replace(MARK, "") for line in lines)


def filled(text: str, pieces: Sequence[str]) -> str:
    between = text.split(MARK)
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
