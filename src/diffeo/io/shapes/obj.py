"""Wavefront OBJ. VTK's reader splits vertices along texture seams, and drops groups and colours."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data import elements as kinds
from diffeo.data.coerce import Data
from diffeo.data.elements import check_indices, runs, types_by_size
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import all_numbers, plain_text, spaced, spaced_runs, word_starts
from diffeo.io.reading import Options
from diffeo.io.shapes import conversion
from diffeo.io.shapes.skeletons import MARK, cut, filled, packed, unpacked

_KEYS = ("v", "vt", "vn")  # In the order in which a face's corner names them.
_WIDTHS = {"vt": 2, "vn": 3}
_TYPES = (*kinds.VERTICES, *kinds.LINES, *kinds.POLYGONS)
_AS_SPACES = str.maketrans("flp/", "    ")


def read(path: Path, options: Options) -> list[Data]:
    # Every line then starts after a line break, which patterns find far sooner than a `^`.
    text = "\n" + re.sub(r"\\\n", " ", plain_text(path))
    numbers, (types, sizes, corners) = _vertices(text), _cells(text)
    check_indices(corners[:, 0], len(numbers), "A cell")
    values = {"RGB": numbers[:, 3:]} if numbers.shape[1] == 6 else {}
    header: dict[str, Any] = {"format": "obj", "text": packed(text), "width": numbers.shape[1], "order": {}}
    header["space"] = conversion.space_in(text[:4096])
    for column, key, name in ((1, "vt", "TCoords"), (2, "vn", "Normals")):
        lines = _lines_of(text, key)
        order = _one_for_each_point(corners[:, 0], corners[:, column], len(numbers), lines.count("\n"))
        if order is not None and len(lines[:200].split("\n")[1].split()) > _WIDTHS[key]:
            header["order"][key], values[name] = order, _numbers(lines, _WIDTHS[key])[np.argsort(order)]
        elif key == "vn" and lines:
            header |= _corner_normals(corners[:, 0], corners[:, 2], _numbers(lines, 3))
    header["texture"] = values["TCoords"].copy() if "TCoords" in values else None
    return [conversion.mesh_shape(numbers[:, :3], (types, sizes, corners[:, 0]), header, point_data=values)]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape = conversion.with_cell_types(path, conversion.in_file_space(items[0]), _TYPES)
    header, names = conversion.header_for(shape, "obj"), conversion.arrays_by_use(shape, "point")
    conversion.report_values(path, shape, names.values())
    arrays = {
        key: shape.point_data[names[use]]
        for key, use in (("vt", "texture"), ("vn", "normals"))
        if use in names
    }
    vertices = shape.points
    if "colours" in names:
        colours = shape.point_data[names["colours"]][:, :3]
        vertices = np.hstack(
            [vertices, colours if header.get("width") == 6 else conversion.colour_bytes(colours) / 255]
        )
    if not header or {*arrays} != {*header["order"]}:
        text = _new_text(shape, {"v": vertices} | arrays)
    else:
        text = _with_rows(unpacked(header["text"]), "v", header["width"], vertices)
        for key, order in header["order"].items():
            if key == "vn" or not np.array_equal(arrays[key], header["texture"]):
                text = _with_rows(text, key, _WIDTHS[key], arrays[key][order])
        text = (_with_corner_normals(text, header) if "normals" in header else text)[1:]
    path.write_bytes(text.encode())


def _lines_of(text: str, key: str) -> str:
    """The lines that start with `key`, without comments."""
    return re.sub("#.*", "", "".join(re.findall(rf"\n[ \t]*{key}[ \t].*+(?:\n{key} .*+)*+", text)))


def _numbers(lines: str, count: int) -> np.ndarray:
    return np.loadtxt(lines.replace(",", ".").split("\n"), usecols=range(1, count + 1), ndmin=2)


def _vertices(text: str) -> np.ndarray:
    """Each vertex's coordinates, with its colour if all have one."""
    if not (lines := _lines_of(text, "v")):
        raise InputError(conversion.NO_POINTS)
    has_colours = len(lines[:400].split("\n")[1].split()) == 7 and len(lines.split()) == 7 * lines.count("\n")
    return _numbers(lines, 6 if has_colours else 3)


def _cut_numbers(text: str, key: str, count: int) -> tuple[str, list[str]]:
    return cut(text, rf"(\n[ \t]*{key}[ \t]+)(" + r"[ \t]+".join([r"[^\s#]+"] * count) + ")")


def _with_rows(text: str, key: str, count: int, rows: np.ndarray) -> str:
    """With `rows` in place of the first `count` numbers on each line that starts with `key`."""
    return filled(_cut_numbers(text, key, count)[0], spaced(rows))


def _cells(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Types and sizes, and for each corner its v, vt and vn from 0, with -1 for none."""
    lines = _lines_of(text, "[flp]")
    spaces = lines.translate(_AS_SPACES)
    letters, starts = np.frombuffer(lines.encode("ascii"), np.uint8), word_starts(spaces)
    numbers, heads = all_numbers(spaces, np.int64), np.flatnonzero(letters > ord("9"))
    if "/" in lines:
        follows = letters[starts - 1] == ord("/")
        firsts = np.flatnonzero(~follows)
        counts = np.diff(firsts, append=len(starts))
        places = runs(3 * np.arange(len(firsts)), counts) + (follows & (letters[starts - 2] == ord("/")))
        corners, starts = np.zeros((len(firsts), 3), np.int64), starts[firsts]
        corners.ravel()[places] = numbers
    else:
        corners = np.pad(numbers[:, None], [(0, 0), (0, 2)])
    sizes = np.diff(np.searchsorted(starts, heads), append=len(starts))
    if (numbers < 0).any():  # These count back from the latest.
        keys = np.array(re.findall(r"\n[ \t]*(v[tn]?|[flp])[ \t]", text))
        latest = np.cumsum(keys[:, None] == _KEYS, axis=0)[~np.isin(keys, _KEYS)]
        corners += np.where(corners < 0, latest.repeat(sizes, axis=0) + 1, 0)
    letter = letters[heads]
    types = np.select(
        [(letter == ord("l")) & (sizes > 2), (letter == ord("p")) & (sizes > 1)],
        [kinds.POLY_LINE, kinds.POLY_VERTEX],
        types_by_size(sizes).astype(int),
    )
    return types.astype(np.uint8), sizes, corners - 1


def _one_for_each_point(
    points: np.ndarray, rows: np.ndarray, n_points: int, n_rows: int
) -> np.ndarray | None:
    """The point that each row of normals or texture coordinates is for, if they pair off."""
    if n_rows != n_points or rows.max(initial=0) >= n_rows:
        return None
    order, used = np.arange(n_points), rows >= 0
    order[rows[used]] = points[used]
    pairs_off = (order[rows[used]] == points[used]).all() and np.bincount(order).max() == 1
    return order if pairs_off else None


def _corner_normals(points: np.ndarray, rows: np.ndarray, normals: np.ndarray) -> dict[str, Any]:
    """A normal that several points share turns differently at each, so each of them gets a copy."""
    used, base = rows >= 0, points.max(initial=0) + 1
    check_indices(rows[used], len(normals), "A face's normal")
    spare = np.setdiff1d(np.arange(len(normals)), rows)
    pairs, copies = np.unique(
        np.concatenate([rows[used] * base + points[used], spare * base]), return_inverse=True
    )
    return {
        "normals": (normals[pairs // base], pairs % base),
        "originals": pairs // base,
        "copies": copies[: used.sum()],
    }


def _with_corner_normals(text: str, header: dict[str, Any]) -> str:
    """With the file's own list of normals if all copies still agree, and else with the copies."""
    normals, originals = header["normals"][0], header["originals"]
    shared = normals[np.unique(originals, return_index=True)[1]]
    if np.allclose(shared[originals], normals, atol=1e-6, equal_nan=True):
        return _with_rows(text, "vn", 3, shared)
    # Faces may only name normals that came before them, so all go where the first was.
    text = _cut_numbers(text, "vn", 3)[0].replace(MARK, "\nvn ".join(spaced(normals)), 1)
    text = re.sub(rf"\n[ \t]*vn[ \t]+{MARK}.*", "", text)
    text, faces = cut(text, r"(\n[ \t]*)([flp][ \t][^#\n]*)")
    corners, _ = cut("\n".join(faces), r"(/-?\d*/)(-?0*[1-9]\d*)")
    return filled(text, filled(corners, [*map(str, (header["copies"] + 1).tolist())]).split("\n"))


def _new_text(shape: Shape, arrays: dict[str, np.ndarray]) -> str:
    types, sizes, indices, *_ = shape.as_elements()
    lines = [f"# {note}"] if (note := conversion.space_note(shape)) else []
    for key, rows in arrays.items():
        lines += spaced(rows, f"{key} ")
    corner = "/".join("%d" if key in arrays else "" for key in _KEYS).rstrip("/")
    # Only a face's corners name normals.
    is_face = np.isin(types, kinds.POLYGONS)
    letters = np.select([is_face, np.isin(types, kinds.LINES)], ["f", "l"], "p")
    repeats = np.where(is_face, len(arrays), 1)
    forms = {"f": corner, "l": "%d", "p": "%d"}
    numbers = (indices + 1).repeat(repeats.repeat(sizes))
    return "\n".join([*lines, spaced_runs(letters, sizes, numbers, forms)])
