"""OBJ and OFF. VTK has no reader for OFF, and its reader of OBJ splits vertices along texture seams."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import Line, coordinates, read_lines, spaced, write_lines
from diffeo.io.reading import Options
from diffeo.io.shapes.meshes import in_three_dimensions, mesh_shape


def read(path: Path, options: Options) -> list[Data]:
    lines = [Line(line.number, text) for line in read_lines(path) if (text := line.text.partition("#")[0])]
    points, faces, curves = _read_obj(lines) if path.suffix.lower() == ".obj" else _read_off(lines)
    triangles = [(face[0], *edge) for face in faces for edge in pairwise(face[1:])]
    segments = [edge for curve in curves for edge in pairwise(curve)]
    return [mesh_shape(path, points, np.array(triangles or segments))]


def write(path: Path, items: Sequence[Shape]) -> None:
    points, cells = spaced(in_three_dimensions(items[0])), items[0].cells
    cells = np.empty((0, 3), int) if cells is None else cells
    if path.suffix.lower() == ".obj":
        key = "f" if cells.shape[1] == 3 else "l"
        write_lines(path, [f"v {row}" for row in points] + [f"{key} {row}" for row in spaced(cells + 1)])
    else:
        counted = [f"{cells.shape[1]} {row}" for row in spaced(cells)]
        write_lines(path, ["OFF", f"{len(points)} {len(cells)} 0", *points, *counted])


def _read_obj(lines: list[Line]) -> tuple[np.ndarray, list[list[int]], list[list[int]]]:
    vertices: list[Line] = []
    cells: dict[str, list[list[int]]] = {"f": [], "l": []}
    for line in lines:
        key, *words = line.text.split()
        if key == "v":
            vertices.append(Line(line.number, " ".join(words[:3])))
        elif key in cells:
            # Indices start at 1, and negative ones count back from the latest vertex.
            indices = _indices(line, [word.partition("/")[0] for word in words])
            cells[key].append([k - 1 if k >= 0 else k + len(vertices) for k in indices])
    return coordinates(vertices, [3]), cells["f"], cells["l"]


def _read_off(lines: list[Line]) -> tuple[np.ndarray, list[list[int]], list[list[int]]]:
    _, found, rest = lines[0].text.upper().partition("OFF")
    header, *body = [Line(lines[0].number, rest), *lines[1:]] if rest.strip() else lines[1:]
    if not found or len(header.text.split()) < 2:
        raise InputError("It does not start with OFF and the numbers of vertices and faces.")
    n_points = header.amount(header.text.split()[0], len(body))
    n_cells = header.amount(header.text.split()[1], len(body) - n_points)
    vertices = [Line(line.number, " ".join(line.text.split()[:3])) for line in body[:n_points]]
    cells = []
    for line in body[n_points : n_points + n_cells]:
        size, *words = line.text.split()
        if _indices(line, [size])[0] > len(words):
            raise line.error("which has too few vertices.")
        cells.append(_indices(line, words[: int(size)]))
    return coordinates(vertices, [3]), cells, cells


def _indices(line: Line, words: list[str]) -> list[int]:
    try:
        return [int(word) for word in words]
    except ValueError:
        raise line.error("where indices of vertices are expected.") from None
