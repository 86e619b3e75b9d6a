"""Geomview's OFF, with the normals, colours and texture coordinates of its variants."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from diffeo.data import elements as kinds
from diffeo.data.coerce import Data
from diffeo.data.elements import runs, starts_of, types_by_size
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import all_numbers, plain_text, spaced, spaced_runs, word_starts
from diffeo.io.reading import Options
from diffeo.io.shapes import conversion

_GAP = r"(?:\s|#.*+)*+"
_HEADER = re.compile(rf"{_GAP}(\w*)OFF{_GAP}(\d+)[ \t]+(\d+).*", re.IGNORECASE)
_LETTERS = {"texture": "ST", "colours": "C", "normals": "N"}  # A vertex lists them in the opposite order.
_TYPES = (kinds.VERTEX, kinds.LINE, *kinds.POLYGONS)


def read(path: Path, options: Options) -> list[Data]:
    text = plain_text(path)
    if not (head := _HEADER.match(text)):
        raise InputError("It does not start with OFF and the numbers of vertices and faces.")
    n_points, n_cells = int(head[2]), int(head[3])
    # Spaces part the numbers, so a comma is a decimal mark.
    rows = [*filter(str.strip, re.sub("#.*", "", text[head.end() :]).replace(",", ".").split("\n"))]
    if len(rows) < n_points + n_cells:
        raise InputError(f"It is truncated: {len(rows)} lines follow its header, of {n_points + n_cells}.")
    if n_points == 0:
        raise InputError(conversion.NO_POINTS)
    points, point_data = _vertices(rows[:n_points], head[1].upper())
    faces = rows[n_points : n_points + n_cells]
    sizes, indices, cell_data, is_ragged = _faces(faces)
    header = {
        "format": "off",
        "space": conversion.space_in(text[:4096]),
        "comments": re.findall("#.*", text),
        "edges": [*head[0].rpartition("\n")[2].partition("#")[0].upper().rpartition("OFF")[2].split(), "0"][
            2
        ],
        # Colours that only some faces have make no array.
        "tails": [" ".join(row.split()[n + 1 :]) for row, n in zip(faces, sizes, strict=True)]
        if is_ragged
        else (),
    }
    listing = types_by_size(sizes), sizes, indices
    return [conversion.mesh_shape(points, listing, header, point_data=point_data, cell_data=cell_data)]


def write(path: Path, items: Sequence[Shape]) -> None:
    header = conversion.header_for(items[0], "off")
    # Few programs read comments in OFF, so a new file has no note, and is in LPS.
    shape = (conversion.in_file_space if header else conversion.in_three_dimensions)(items[0])
    shape = conversion.with_cell_types(path, shape, _TYPES)
    names = conversion.arrays_by_use(shape, "point")
    colours = conversion.arrays_by_use(shape, "cell").get("colours", "")
    conversion.report_values(path, shape, names.values(), [colours])
    _, sizes, indices, *_ = shape.as_elements()
    columns = [shape.points, *(shape.point_data[names[use]] for use in reversed(_LETTERS) if use in names)]
    vertices = map(" ".join, zip(*map(spaced, columns), strict=True))
    faces = spaced_runs(sizes.astype(str), sizes, indices).splitlines()
    if tails := spaced(shape.cell_data[colours]) if colours else header.get("tails"):
        faces = [f"{face} {tail}".rstrip() for face, tail in zip(faces, tails, strict=True)]
    keyword = "".join(letters for use, letters in _LETTERS.items() if use in names) + "OFF"
    counts = f"{len(shape.points)} {len(sizes)} {header.get('edges', 0)}"
    path.write_bytes(
        "\n".join([keyword, *header.get("comments", ()), counts, *vertices, *faces, ""]).encode()
    )


def _vertices(rows: list[str], letters: str) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    numbers, values = np.loadtxt(rows, ndmin=2), {}
    start, stop = 3 + 3 * ("N" in letters), numbers.shape[1] - 2 * ("ST" in letters)
    if stop - start not in (0, 3, 4):
        raise InputError(
            f"Its vertices have {numbers.shape[1]} numbers, which {letters}OFF does not explain."
        )
    if "N" in letters:
        values["Normals"] = numbers[:, 3:6]
    if stop > start:
        values |= _colours(numbers[:, start:stop], rows[0].split()[start:stop])
    if "ST" in letters:
        values["TCoords"] = numbers[:, stop:]
    return numbers[:, :3], values


def _faces(rows: list[str]) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray], bool]:
    """Sizes and indices; colours if all faces have one; and whether other numbers follow the indices."""
    text = "\n".join([*rows, ""])
    numbers, ends = (
        all_numbers(text, float),
        np.flatnonzero(np.frombuffer(text.encode("ascii"), np.uint8) == 10),
    )
    lengths = np.diff(np.searchsorted(word_starts(text), ends), prepend=0)
    starts = starts_of(lengths)
    if not (fit := (numbers[starts] >= 0) & (numbers[starts] < lengths)).all():
        raise InputError(f"No face has the {numbers[starts][~fit][0]:.0f} vertices that one announces.")
    sizes = numbers[starts].astype(np.int64)
    indices, rest = numbers[runs(starts + 1, sizes)], lengths - sizes - 1
    if not (np.abs(indices) < 2**53).all() or (indices != np.rint(indices)).any():
        raise InputError("Its faces' vertices are not all whole numbers.")
    if len(rest) and rest[0] in (3, 4) and (rest == rest[0]).all():
        colours = numbers[runs(starts + 1 + sizes, rest)].reshape(len(rest), -1)
        return sizes, indices.astype(np.int64), _colours(colours, rows[0].split()[-rest[0] :]), False
    return sizes, indices.astype(np.int64), {}, bool(rest.any())


def _colours(numbers: np.ndarray, first: list[str]) -> dict[str, np.ndarray]:
    """Whole numbers run to 255, and those with a decimal point to 1."""
    is_whole = all(map(str.isdecimal, first)) and np.isin(numbers, np.arange(256)).all()
    return {"RGBA"[: len(first)]: numbers.astype(np.uint8) if is_whole else numbers}
