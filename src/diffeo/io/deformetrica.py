"""Deformetrica's text files of control points and momenta.

Deformetrica places an image's samples at their array indices. Each function converts between those and the
world, if it is given that image or its grid as `reference`.
"""

import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io import atomic
from diffeo.io.lines import coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import read_errors

Reference = Image | Grid | None


def has_cubic_voxels(grid: Grid) -> bool:
    sizes = np.linalg.svd(grid.affine[:-1, :-1], compute_uv=False)
    return grid.axes is None and bool(np.ptp(sizes) <= 1e-3 * sizes[0])


def sample_size(reference: Reference) -> float:
    """The length in the world of Deformetrica's unit. A kernel's width there is its width here over this."""
    if (grid := _grid_of(reference)) is None:
        return 1.0
    if not has_cubic_voxels(grid):
        raise InputError(
            "The image's samples are not equally far apart along all its axes, so a round kernel in diffeo "
            "is not round in Deformetrica's array indices. Resample the images to cubic voxels first."
        )
    return float(grid.spacing.mean())


def read_control_points(path: str | os.PathLike[str], reference: Reference = None) -> np.ndarray:
    """`(points, ndim)`, from one row a point."""
    with read_errors(Path(path), "control points"):
        points = checks.finite_array(coordinates(read_lines(Path(path)), (1, 2, 3)), "It")
        if len(points) == 0:
            raise InputError("It holds no points.")
        return _mapped(points, reference, to_world=True, shifts=True)


def read_momenta(path: str | os.PathLike[str], reference: Reference = None) -> np.ndarray:
    """`(subjects, points, ndim)`, from a header of those three sizes and a block of rows for each subject."""
    with read_errors(Path(path), "momenta"):
        header, *body = read_lines(Path(path))
        sizes = [int(word) if word.isdecimal() else 0 for word in header.text.split()]
        if len(sizes) != 3 or min(sizes) < 1 or sizes[2] > 3:
            raise header.error("where the numbers of subjects, points and dimensions are expected.")
        if sizes[0] * sizes[1] != len(body):
            raise header.error(f"but {len(body)} rows follow. The file may be truncated.")
        momenta = checks.finite_array(coordinates(body, sizes[2:]), "It").reshape(sizes)
        return _mapped(momenta, reference, to_world=True, shifts=False)


def write_control_points(
    path: str | os.PathLike[str], points: ArrayLike, reference: Reference = None
) -> None:
    array = checks.finite_array(points, "points")
    if array.ndim != 2:
        raise InputError(f"points must be (n, ndim), but are {array.shape}.")
    lines = spaced(_mapped(array, reference, to_world=False, shifts=True))
    with atomic.writing(path) as draft:
        write_lines(draft, lines)


def write_momenta(path: str | os.PathLike[str], momenta: ArrayLike, reference: Reference = None) -> None:
    """Write `(subjects, points, ndim)` momenta, or one subject's."""
    array = checks.finite_array(momenta, "momenta")
    if array.ndim not in (2, 3):
        raise InputError(f"momenta must be (subjects, points, ndim), but are {array.shape}.")
    blocks = _mapped(array if array.ndim == 3 else array[None], reference, to_world=False, shifts=False)
    lines = [" ".join(map(str, blocks.shape)), *(line for block in blocks for line in ["", *spaced(block)])]
    with atomic.writing(path) as draft:
        write_lines(draft, lines)


def _grid_of(reference: Reference) -> Grid | None:
    if not isinstance(reference, Reference):
        raise InputError(f"reference must be an Image or a Grid, but is a {type(reference).__name__}.")
    return reference.grid if isinstance(reference, Image) else reference


def _mapped(vectors: np.ndarray, reference: Reference, to_world: bool, shifts: bool) -> np.ndarray:
    """Momenta are velocities at their points, so they turn and scale as differences of positions do."""
    if (grid := _grid_of(reference)) is None:
        return vectors
    if vectors.shape[-1] != grid.ndim:
        raise InputError(f"The reference is {grid.ndim}D, but the points are {vectors.shape[-1]}D.")
    sample_size(grid)
    matrix = grid.affine if to_world else grid.inverse_affine
    return vectors @ matrix[:-1, :-1].T + shifts * matrix[:-1, -1]
