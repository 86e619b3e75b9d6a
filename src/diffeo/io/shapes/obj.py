"""Wavefront OBJ. VTK's reader splits vertices along texture seams, and drops groups and colours."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data import elements as kinds
from diffeo.data.coerce import Data
from diffeo.data.elements import check_indices, types_by_size
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import all_numbers, number_rows, spaced, spaced_runs, word_starts
from diffeo.io.reading import Options, read_text
from diffeo.io.shapes import conversion
from diffeo.io.shapes.skeletons import MARKS, cut, filled, packed, unpacked

_KEYS = ("v", "vt", "vn")  # In the order in which a face's corner names them.
_MARK_OF = dict(zip(_KEYS, MARKS, strict=True))
_CELL = r"\n[ \t]*([flp][ \t][^#\n]*)"
_TYPES = (*kinds.VERTICES, *kinds.LINES, *kinds.POLYGONS)
_AS_SPACES = str.maketrans("flp/", "    ")


def read(path: Path, options: Options) -> list[Data]:
    # Every line then starts after a line break, which patterns find far sooner than a `^`.
    text = "\n" + read_text(path).replace("\r\n", "\n").replace("\r", "\n").replace("\\\n", " ")
    for mark in MARKS:
        text = text.replace(mark, "")
    skeleton, numbers = _cut_vertices(text)
    types, sizes, corners = _cells(text)
    check_indices(corners[:, 0], len(numbers), "A cell")
    header: dict[str, Any] = {"format": "obj", "space": conversion.space_in(text[:4096]), "order": {}}
    values = {"RGB": numbers[:, 3:]} if numbers.shape[1] == 6 else {}
    for column, name, width in ((1, "TCoords", 2), (2, "Normals", 3)):
        key = _KEYS[column]
        without, rows = cut(skeleton, _numbers_after(key, width), _MARK_OF[key])
        if not rows:
            continue
        order = _one_for_each_point(corners[:, 0], corners[:, column], len(numbers), len(rows))
        if order is not None:
            skeleton, header["order"][key] = without, order
            values[name] = number_rows(rows)[np.argsort(order)]
        elif key == "vn":
            skeleton = without
            header |= _corner_normals(corners[:, 0], corners[:, 2], number_rows(rows))
    header |= {"skeleton": packed(skeleton), "has_colours": "RGB" in values}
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
            [vertices, colours if header.get("has_colours") else conversion.colour_bytes(colours) / 255]
        )
    if not header or {*arrays} != {*header["order"]}:
        text = _new_text(shape, {"v": vertices} | arrays)
    else:
        text = filled(unpacked(header["skeleton"]), spaced(vertices))
        for key, order in header["order"].items():
            text = filled(text, spaced(arrays[key][order]), _MARK_OF[key])
        text = (_with_corner_normals(text, header) if "normals" in header else text)[1:]
    path.write_bytes(text.encode())


def _numbers_after(key: str, count: int) -> str:
    return rf"(\n[ \t]*{key}[ \t]+)(" + r"[ \t]+".join([r"[^\s#]+"] * count) + ")"


def _cut_vertices(text: str) -> tuple[str, np.ndarray]:
    """The skeleton, and each vertex's coordinates, with its colour if all have one."""
    skeleton, rows = cut(text, r"(\n[ \t]*v[ \t]+)([^#\n]*[^\s#])")
    if not rows:
        raise InputError(conversion.NO_POINTS)
    widths = {len(row.split()) for row in rows}
    if min(widths) < 3:
        raise InputError("A vertex has fewer than three coordinates. The file may be truncated.")
    if widths not in ({3}, {6}):
        skeleton, rows = cut(text, _numbers_after("v", 3))
    return skeleton, number_rows(rows)


def _cells(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Types and sizes, and for each corner its v, vt and vn from 0, with -1 for none."""
    joined = "\n".join([*re.findall(_CELL, text), ""])
    spaces = joined.translate(_AS_SPACES)
    letters, starts = np.frombuffer(joined.encode("ascii"), np.uint8), word_starts(spaces)
    numbers, ends = all_numbers(spaces, np.int64), np.flatnonzero(letters == ord("\n"))
    follows = letters[starts - 1] == ord("/")
    firsts, corner_of = np.flatnonzero(~follows), np.cumsum(~follows) - 1
    fields = np.arange(len(starts)) - firsts[corner_of] + (follows & (letters[starts - 2] == ord("/")))
    corners = np.zeros((len(firsts), 3), np.int64)
    corners[corner_of, fields] = numbers
    sizes = np.diff(np.searchsorted(starts[firsts], ends), prepend=0)
    if (numbers < 0).any():  # These count back from the latest.
        keys = np.array(re.findall(r"\n[ \t]*(v[tn]?|[flp])[ \t]", text))
        latest = np.cumsum(keys[:, None] == _KEYS, axis=0)[~np.isin(keys, _KEYS)]
        corners += np.where(corners < 0, latest.repeat(sizes, axis=0) + 1, 0)
    letter = letters[ends - np.diff(ends, prepend=-1) + 1]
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
    normals, originals, mark = header["normals"][0], header["originals"], _MARK_OF["vn"]
    shared = normals[np.unique(originals, return_index=True)[1]]
    if np.allclose(shared[originals], normals, atol=1e-6, equal_nan=True):
        return filled(text, spaced(shared), mark)
    # Faces may only name normals that came before them, so all go where the first was.
    text = re.sub(rf"\n[ \t]*vn[ \t]+{mark}.*", "", text.replace(mark, "\nvn ".join(spaced(normals)), 1))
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
