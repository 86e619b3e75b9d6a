"""OBJ and OFF. VTK has no reader for OFF, and its reader of OBJ splits vertices along texture seams."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import spaced, write_lines
from diffeo.io.reading import Options, read_text
from diffeo.io.shapes.meshes import in_three_dimensions, mesh_shape

_OBJ_LINE = re.compile(r"^[ \t]*([vfl][ \t].*)", re.MULTILINE)
_OFF_HEADER = re.compile(r"\s*\w*OFF\s*(\d+)[ \t]+(\d+).*", re.IGNORECASE)


def read(path: Path, options: Options) -> list[Data]:
    # Spaces part the numbers, so a comma is a decimal mark.
    text = re.sub("#.*", "", read_text(path).replace("\r", "\n").replace(",", "."))
    points, cells = _read_obj(text) if path.suffix.lower() == ".obj" else _read_off(text)
    return [mesh_shape(path, points, cells)]


def write(path: Path, items: Sequence[Shape]) -> None:
    points, cells = in_three_dimensions(items[0]), items[0].cells
    cells = np.empty((0, 3), int) if cells is None else cells
    if path.suffix.lower() == ".obj":
        write_lines(path, spaced(points, "v ") + spaced(cells + 1, "f " if cells.shape[1] == 3 else "l "))
    else:
        header = ["OFF", f"{len(points)} {len(cells)} 0"]
        write_lines(path, header + spaced(points) + spaced(cells, f"{cells.shape[1]} "))


def _read_obj(text: str) -> tuple[np.ndarray, np.ndarray]:
    rows = np.array(_OBJ_LINE.findall(re.sub(r"/\S*", "", text)), object)
    keys = rows.astype("U1")
    are_faces = "f" in keys
    chosen = keys == ("f" if are_faces else "l")
    sizes = np.array([len(row.split()) - 1 for row in rows[chosen]], int)
    indices, owners = _cells(rows[chosen], sizes, are_faces)
    # Indices start at 1, and negative ones count back from the latest vertex.
    latest = np.cumsum(keys == "v")[chosen][owners, None]
    return _points(rows[keys == "v"], 1), np.where(indices < 0, indices + latest, indices - 1)


def _read_off(text: str) -> tuple[np.ndarray, np.ndarray]:
    header = _OFF_HEADER.match(text)
    if not header:
        raise InputError("It does not start with OFF and the numbers of vertices and faces.")
    n_points, n_cells = int(header[1]), int(header[2])
    rows = np.array([*filter(str.strip, text[header.end() :].splitlines())], object)
    if len(rows) < n_points + n_cells:
        raise InputError(f"It is truncated: {len(rows)} lines follow its header, of {n_points + n_cells}.")
    faces = rows[n_points : n_points + n_cells]
    sizes = np.loadtxt(faces, int, usecols=0, ndmin=1) if n_cells else np.empty(0, int)
    if sizes.max(initial=0) > max(map(len, faces), default=0):
        raise InputError(f"No face has the {sizes.max()} vertices that one announces.")
    return _points(rows[:n_points], 0), _cells(faces, sizes, sizes.max(initial=0) > 2)[0]


def _points(rows: np.ndarray, first: int) -> np.ndarray:
    return np.loadtxt(rows, usecols=range(first, first + 3), ndmin=2) if len(rows) else np.empty((0, 3))


def _cells(rows: np.ndarray, sizes: np.ndarray, are_faces: bool) -> tuple[np.ndarray, np.ndarray]:
    """Fans of triangles, or segments, from the indices after each row's first word; and the row of each."""
    width = 3 if are_faces else 2
    cells, owners = [np.empty((0, width), int)], [np.empty(0, int)]
    for size in np.unique(sizes[sizes >= width]):
        alike = np.flatnonzero(sizes == size)
        corners = [[0, k - 1, k][-width:] for k in range(width - 1, size)]
        cells += [
            np.loadtxt(rows[alike], int, usecols=range(1, size + 1), ndmin=2)[:, corners].reshape(-1, width)
        ]
        owners += [alike.repeat(len(corners))]
    order = np.argsort(np.concatenate(owners), kind="stable")
    return np.concatenate(cells)[order], np.concatenate(owners)[order]
