"""STL, which lists each triangle's corners. VTK's reader drops its colours, names and flat triangles."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data.coerce import Data
from diffeo.data.elements import TRIANGLE, area_vectors
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.lines import all_numbers
from diffeo.io.reading import Options, check_stored
from diffeo.io.shapes import conversion

_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_TEXT = "facet normal %.6g %.6g %.6g\n outer loop\n%s\n%s\n%s\n endloop\nendfacet\n"
_SCRAMBLERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9], np.uint64)


def read(path: Path, options: Options) -> list[Data]:
    content = path.read_bytes()
    count = int.from_bytes(content[80:84], "little")
    # Binary files may start with "solid" too.
    is_text = len(content) != 84 + 50 * count and re.match(
        rb"\W*solid[^\0]*(facet|endsolid)", content[:4096], re.I
    )
    corners, header = _read_text(content.decode("latin-1")) if is_text else _read_binary(content, count)
    points, indices = _merged(corners.reshape(-1, 3))
    listing = np.full(len(corners), TRIANGLE, np.uint8), np.full(len(corners), 3), indices
    return [conversion.mesh_shape(points, listing, header | {"format": "stl"})]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape = conversion.in_file_space(items[0])
    if shape.cells is None or shape.cells.shape[1] != 3:
        raise InputError(conversion.NO_TRIANGLES)
    conversion.report_values(path, conversion.with_cell_types(path, shape, [TRIANGLE]))
    header, points = conversion.header_for(shape, "stl"), shape.points.astype(np.float32)
    areas = area_vectors(shape.points, shape.cells)
    with np.errstate(invalid="ignore"):
        normals = np.nan_to_num(areas / np.sqrt(np.einsum("ij,ij->i", areas, areas))[:, None])
    if "solids" in header:
        path.write_bytes(_text(points, shape.cells, normals, header["solids"]).encode("latin-1"))
        return
    facets = np.empty(len(normals), _FACET)
    facets["normal"], facets["corners"] = normals, points.take(shape.cells, axis=0)
    facets["attribute"] = header.get("attributes", 0)
    title = header.get("title", f"diffeo {conversion.space_note(shape)}").encode("latin-1")
    path.write_bytes(b"".join([title.ljust(80), len(facets).to_bytes(4, "little"), facets.data]))


def _read_binary(content: bytes, count: int) -> tuple[np.ndarray, dict[str, Any]]:
    check_stored(84 + 50 * count, len(content))
    limits.POINTS.check(count, "The mesh")
    facets, title = np.frombuffer(content, _FACET, count, 84), content[:80].decode("latin-1")
    header = {"title": title, "space": conversion.space_in(title), "attributes": facets["attribute"].copy()}
    return facets["corners"], header


def _read_text(text: str) -> tuple[np.ndarray, dict[str, Any]]:
    lower, solids, rows, position = text.lower().replace("\r", "\n"), [], [], 0
    while (start := lower.find("solid", position)) >= 0:
        title = re.match(r"[^\r\n]*", text[start + 5 : start + 4096])[0]  # type: ignore[index]
        end = lower.find("endsolid", start)
        body = lower[start + 5 + len(title) : end if end >= 0 else None]
        if end < 0 and not body.rstrip().endswith("endfacet"):
            raise InputError("The file is truncated: its last facet does not end.")
        found = re.findall(r"vertex(.*)", body)
        if len(found) != 3 * body.count("endfacet"):
            raise InputError("Not all its facets have three vertices.")
        rows += found
        solids.append((title, len(found) // 3))
        position = lower.find("\n", end) if end >= 0 and "\n" in lower[end : end + 4096] else len(lower)
    # Each vertex is spelled out about six times, and is parsed once.
    numbers: dict[str, int] = defaultdict(itertools.count().__next__)
    which = np.fromiter(map(numbers.__getitem__, rows), np.int64, len(rows))
    points = all_numbers(" ".join(numbers).replace(",", "."), np.float32).reshape(len(numbers), 3)
    corners = points.take(which, axis=0).reshape(-1, 3, 3)
    return corners, {"solids": solids, "space": conversion.space_in(solids[0][0])}


def _merged(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points in the order in which they first occur, and which of them each corner is."""
    if len(corners) == 0:
        raise InputError(conversion.NO_POINTS)
    corners = corners + np.float32(0)  # -0 becomes 0.
    # Sorting one key is ten times as quick as sorting rows. Rows are compared afterwards.
    keys = np.zeros(len(corners), np.uint64)
    for column, scrambler in zip(corners.view(np.uint32).T, _SCRAMBLERS, strict=True):
        keys = (keys ^ (keys >> np.uint64(29)) ^ column) * scrambler
    order = np.argsort(keys)
    bits = corners.view(np.uint32).take(order, axis=0)
    differs = bits[1:] != bits[:-1]
    starts = np.flatnonzero(np.concatenate([[True], differs[:, 0] | differs[:, 1] | differs[:, 2]]))
    firsts, is_first = np.minimum.reduceat(order, starts), np.zeros(len(order), bool)
    is_first[firsts] = True
    indices = np.empty(len(order), np.int64)
    indices[order] = np.repeat(np.cumsum(is_first)[firsts] - 1, np.diff(starts, append=len(order)))
    return corners[is_first], indices


def _text(
    points: np.ndarray, cells: np.ndarray, normals: np.ndarray, solids: Sequence[tuple[str, int]]
) -> str:
    vertices = ("  vertex %.9g %.9g %.9g\n" * len(points) % tuple(points.ravel().tolist())).splitlines()
    rows, parts = np.hstack([normals.astype(object), np.array(vertices, object)[cells]]), []
    for title, count in solids:
        parts += [
            f"solid{title}\n",
            _TEXT * count % tuple(rows[:count].ravel().tolist()),
            f"endsolid{title}\n",
        ]
        rows = rows[count:]
    return "".join(parts)
