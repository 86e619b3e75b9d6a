"""Deformetrica's text files of control points and momenta."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.errors import InputError
from diffeo.io import atomic
from diffeo.io.lines import coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import read_errors


def read_control_points(path: str | os.PathLike[str]) -> np.ndarray:
    """`(points, ndim)`, from one row a point."""
    with read_errors(Path(path), "control points"):
        points = checks.finite_array(coordinates(read_lines(Path(path)), (1, 2, 3)), "It")
        if len(points) == 0:
            raise InputError("It holds no points.")
        return points


def read_momenta(path: str | os.PathLike[str]) -> np.ndarray:
    """`(subjects, points, ndim)`, from a header of those three sizes and a block of rows for each subject."""
    with read_errors(Path(path), "momenta"):
        header, *body = read_lines(Path(path))
        sizes = [int(word) if word.isdecimal() else 0 for word in header.text.split()]
        if len(sizes) != 3 or min(sizes) < 1 or sizes[2] > 3:
            raise header.error("where the numbers of subjects, points and dimensions are expected.")
        if sizes[0] * sizes[1] != len(body):
            raise header.error(f"but {len(body)} rows follow. The file may be truncated.")
        return checks.finite_array(coordinates(body, sizes[2:]), "It").reshape(sizes)


def write_control_points(path: str | os.PathLike[str], points: ArrayLike) -> None:
    array = checks.finite_array(points, "points")
    if array.ndim != 2:
        raise InputError(f"points must be (n, ndim), but are {array.shape}.")
    with atomic.writing(path) as draft:
        write_lines(draft, spaced(array))


def write_momenta(path: str | os.PathLike[str], momenta: ArrayLike) -> None:
    """Write `(subjects, points, ndim)` momenta, or one subject's."""
    array = checks.finite_array(momenta, "momenta")
    if array.ndim not in (2, 3):
        raise InputError(f"momenta must be (subjects, points, ndim), but are {array.shape}.")
    blocks = array if array.ndim == 3 else array[None]
    lines = [" ".join(map(str, blocks.shape)), *(line for block in blocks for line in ["", *spaced(block)])]
    with atomic.writing(path) as draft:
        write_lines(draft, lines)
