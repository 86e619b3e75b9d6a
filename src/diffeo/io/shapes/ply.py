"""PLY meshes. VTK's reader drops the properties that it does not know, and splits textured vertices."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.elements import POLYGONS, types_by_size
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.reading import Options
from diffeo.io.shapes import conversion
from diffeo.io.shapes.ply_records import TYPES, Element, Ply, Property, parse, serialise

# The properties that make one array, named as VTK names it. The first of each use is written.
_GROUPS = [
    ("Normals", "normals", ("nx", "ny", "nz")),
    ("Normals", "normals", ("normal_x", "normal_y", "normal_z")),
    ("RGBA", "colours", ("red", "green", "blue", "alpha")),
    ("RGB", "colours", ("red", "green", "blue")),
    ("RGB", "colours", ("diffuse_red", "diffuse_green", "diffuse_blue")),
    ("TCoords", "texture", ("texture_u", "texture_v")),
    ("TCoords", "texture", ("s", "t")),
    ("TCoords", "texture", ("u", "v")),
]
_CORNERS = ("vertex_indices", "vertex_index")


def read(path: Path, options: Options) -> list[Data]:
    ply = parse(path.read_bytes())
    # The header lists every property in order, and keeps the values of those that no field takes.
    declared = {
        name: (element.rows, {key: (p.type, p.size_type) for key, p in element.properties.items()})
        for name, element in ply.elements.items()
    }
    vertex, face = (ply.elements.get(name, Element(0, {})) for name in ("vertex", "face"))
    if not {*"xy"} <= {*vertex.properties}:
        raise InputError(conversion.NO_POINTS)
    flat = Property("", np.zeros(vertex.rows, np.float32))
    points = np.stack([vertex.properties.pop(axis, flat).values for axis in "xyz"], axis=1)
    corners = next((face.properties.pop(name) for name in _CORNERS if name in face.properties), None)
    sizes, indices = (np.empty(0, np.int64),) * 2
    if corners is not None and corners.sizes is not None:
        sizes, indices = corners.sizes, corners.values.astype(np.int64)
    point_data, point_groups = _taken_arrays(vertex)
    cell_data, cell_groups = _taken_arrays(face) if len(sizes) else ({}, {})
    header = {
        "format": "ply",
        "space": conversion.space_in("\n".join(ply.comments)),
        "encoding": ply.encoding,
        "comments": ply.comments,
        "declared": declared,
        "groups": {"point": point_groups, "cell": cell_groups},
        "others": {name: element.properties for name, element in ply.elements.items()},
    }
    listing = types_by_size(sizes), sizes, indices
    return [conversion.mesh_shape(points, listing, header, point_data=point_data, cell_data=cell_data)]


def write(path: Path, items: Sequence[Shape]) -> None:
    shape = conversion.in_file_space(items[0])
    header, note = conversion.header_for(shape, "ply"), conversion.space_note(shape)
    if not header:
        if shape.cells is not None and shape.cells.shape[1] == 2:
            raise InputError(conversion.NO_TRIANGLES)
        shape = conversion.with_cell_types(path, shape, POLYGONS)
    declared, ply = (
        header.get("declared", {}),
        Ply(header.get("encoding", Ply.encoding), [*header.get("comments", ())]),
    )
    if note not in "\n".join(ply.comments):
        ply.comments.append(f"comment {note}")
    _, sizes, indices, *_ = shape.as_elements()
    face_types = declared.get("face", (0, {}))[1]
    corners = next((name for name in _CORNERS if name in face_types), _CORNERS[0])
    vertex = {axis: _property(column) for axis, column in zip("xyz", shape.points.T, strict=True)}
    face = {corners: _property(indices.astype(np.int32), sizes)}
    held = _add_arrays(vertex, shape, "point", header), _add_arrays(face, shape, "cell", header)
    conversion.report_values(path, shape, *held)
    own = {"vertex": Element(len(shape.points), vertex)}
    if len(sizes) or corners in face_types:
        own["face"] = Element(len(sizes), face)
    for name in declared | own:
        rows, types = declared.get(name, (0, {}))
        rows, given = own.get(name, (rows, {}))
        found = {key: Property(*p) for key, p in header.get("others", {}).get(name, {}).items()} | given
        ordered = {
            key: _as_declared(found[key], *types.get(key, (None, None)))
            for key in types | found
            if key in found
        }
        ply.elements[name] = Element(rows, ordered)
    path.write_bytes(serialise(ply))


def _taken_arrays(element: Element) -> tuple[dict[str, np.ndarray], dict[str, tuple[str, ...]]]:
    """Take out the properties that make arrays, and say which were joined. Lists of unlike lengths stay."""
    left, arrays, groups = element.properties, {}, {}
    for name, _, keys in _GROUPS:
        if name not in left and name not in arrays and all(k in left and not left[k].size_type for k in keys):
            arrays[name], groups[name] = np.stack([left.pop(key).values for key in keys], axis=1), keys
    for name, p in [*left.items()]:
        if p.sizes is None:
            arrays[name] = left.pop(name).values
        elif len(p.values) and (p.sizes == p.sizes[0]).all():
            arrays[name] = left.pop(name).values.reshape(element.rows, -1)
    return arrays, groups


def _add_arrays(
    properties: dict[str, Property], shape: Shape, where: str, header: dict[str, Any]
) -> list[str]:
    """Add the values at each "point" or "cell", and return the names of those that PLY can hold."""
    arrays = {
        name: values for name, values in getattr(shape, f"{where}_data").items() if values.dtype.kind != "U"
    }
    uses = {name: use for use, name in conversion.arrays_by_use(shape, where).items()}
    for name, values in arrays.items():
        rows, own = values.reshape(len(values), -1), header.get("groups", {}).get(where, {}).get(name, ())
        choices = [own, *(keys for _, use, keys in _GROUPS if use == uses.get(name))]
        keys = next((keys for keys in choices if len(keys) == rows.shape[1]), None)
        if keys and not {*keys} & {*properties}:
            if uses.get(name) == "colours" and keys is not own:
                rows = conversion.colour_bytes(rows)
            properties |= {key: _property(column) for key, column in zip(keys, rows.T, strict=True)}
        else:
            sizes = np.full(len(rows), rows.shape[1]) if values.ndim > 1 else None
            properties[conversion.unused_name(re.sub(r"\s", "_", name), properties)] = _property(
                rows.ravel(), sizes
            )
    return [*arrays]


def _property(values: np.ndarray, sizes: np.ndarray | None = None) -> Property:
    """PLY has no booleans and no integers of 64 bits."""
    if values.dtype.name not in TYPES:
        narrow = np.uint8 if values.dtype == bool else np.int32 if values.dtype.kind in "iu" else np.float32
        values = values.astype(narrow if (values.astype(narrow) == values).all() else np.float64)
    kind = next(name for name, dtype in TYPES.items() if dtype == values.dtype)
    return Property(
        kind, values, None if sizes is None else "uchar" if sizes.max(initial=0) < 256 else "int", sizes
    )


def _as_declared(p: Property, kind: str | None, size_type: str | None) -> Property:
    """With the types that the file had, where those still hold the values."""
    with np.errstate(invalid="ignore", over="ignore"):
        if kind and np.array_equal(p.values.astype(TYPES[kind]), p.values, equal_nan=True):
            p = p._replace(type=kind)
        if size_type and p.sizes is not None and (p.sizes.astype(TYPES[size_type]) == p.sizes).all():
            p = p._replace(size_type=size_type)
    return p
