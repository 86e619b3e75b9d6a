"""The PLY container: elements, each with rows of properties that are numbers or lists of numbers."""

import re
import struct
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from diffeo import limits
from diffeo.data.elements import runs, starts_of
from diffeo.errors import InputError
from diffeo.io.lines import all_numbers
from diffeo.io.reading import check_stored

_NAMES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_NAMES |= {"float": "f4", "double": "f8"}
TYPES = {name: np.dtype(code) for old, code in _NAMES.items() for name in (old, np.dtype(code).name)}
_ORDERS: dict[str, Any] = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}


class Property(NamedTuple):
    type: str
    values: np.ndarray  # Of all rows, end to end.
    size_type: str | None = None  # For a list, as is the length of each row's:
    sizes: np.ndarray | None = None


class Element(NamedTuple):
    rows: int
    properties: dict[str, Property]


@dataclass
class Ply:
    encoding: str = "binary_little_endian"
    comments: list[str] = field(default_factory=list)  # Whole lines of the header.
    elements: dict[str, Element] = field(default_factory=dict)

    def stored(self, name: str | None) -> np.dtype:
        """How a type lies in the body. A text body is handled as one array of doubles."""
        return (
            np.dtype(float)
            if self.encoding == "ascii"
            else TYPES[str(name)].newbyteorder(_ORDERS[self.encoding])
        )


def parse(content: bytes) -> Ply:
    end = re.search(rb"end_header[ \t]*(\r\n|\n|\r)", content)
    if not content.lstrip(b"\xef\xbb\xbf").startswith(b"ply") or not end:
        raise InputError("It has no header from 'ply' to 'end_header'.")
    ply, body = _parse_header(content[: end.start()].decode(errors="surrogateescape")), content[end.end() :]
    if ply.encoding == "ascii":
        body = all_numbers(body.decode("latin-1"), float).tobytes()
    position = 0
    for element in ply.elements.values():
        position = _read_rows(ply, element, body, position)
    return ply


def serialise(ply: Ply) -> bytes:
    lines = ["ply", f"format {ply.encoding} 1.0", *ply.comments]
    for name, element in ply.elements.items():
        lines.append(f"element {name} {element.rows}")
        for key, p in element.properties.items():
            lines.append(f"property {f'list {p.size_type} ' if p.size_type else ''}{p.type} {key}")
    head = "\n".join([*lines, "end_header\n"]).encode(errors="surrogateescape")
    return b"".join([head, *(_rows(ply, element) for element in ply.elements.values() if element.rows)])


def _parse_header(text: str) -> Ply:
    ply, empty = Ply(), np.empty(0)
    properties: dict[str, Property] = {}
    for line in re.split("[\r\n]+", text)[1:]:
        match line.split():
            case ["format", encoding, _] if encoding in _ORDERS:
                ply.encoding = encoding
            case ["element", name, count] if count.isdecimal() and name not in ply.elements:
                limits.POINTS.check(int(count), "The mesh")
                properties = {}
                ply.elements[name] = Element(int(count), properties)
            case ["property", "list", size, item, name] if {size, item} <= {
                *TYPES
            } and name not in properties:
                properties[name] = Property(item, empty, size)
            case ["property", item, name] if item in TYPES and name not in properties:
                properties[name] = Property(item, empty)
            case ["format" | "element" | "property", *_]:
                raise InputError(f"Its header has the line {line[:60]!r}, which is no PLY or comes twice.")
            case [_, *_]:
                ply.comments.append(line)
    return ply


def _at_every_byte(body: bytes | np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A view whose item k is the number that starts at byte k."""
    return np.ndarray(max(len(body) - dtype.itemsize + 1, 0), dtype, body, strides=(1,))


def _positions(
    ply: Ply, element: Element, start: int
) -> tuple[list[tuple[np.ndarray, np.ndarray]], np.ndarray]:
    """Where each property starts in each row and where its values lie, in bytes; and where each row ends."""
    widths = [
        ply.stored(p.type).itemsize
        if p.sizes is None
        else ply.stored(p.size_type).itemsize + ply.stored(p.type).itemsize * p.sizes
        for p in element.properties.values()
    ]
    places = []
    cursor = start + starts_of(np.zeros(element.rows, np.int64) + sum(widths))
    for p, width in zip(element.properties.values(), widths, strict=True):
        if p.sizes is None:
            places.append((cursor, cursor))
        else:
            places.append(
                (
                    cursor,
                    runs(cursor + ply.stored(p.size_type).itemsize, p.sizes, ply.stored(p.type).itemsize),
                )
            )
        cursor = cursor + width
    return places, cursor


def _read_rows(ply: Ply, element: Element, body: bytes, start: int) -> int:
    """Fill in the element's values, and return where it ends."""
    if not (element.rows and element.properties):
        for name, p in element.properties.items():
            sizes = np.empty(0, np.int64) if p.size_type else None
            element.properties[name] = p._replace(values=np.empty(0, TYPES[p.type]), sizes=sizes)
        return start
    sizes, end = _list_sizes(ply, element, body, start)
    check_stored(end, len(body))
    lists = [name for name, p in element.properties.items() if p.size_type]
    for name, column in zip(lists, sizes.T, strict=True):
        element.properties[name] = element.properties[name]._replace(sizes=np.array(column))
    for (name, p), (_, places) in zip(
        element.properties.items(), _positions(ply, element, start)[0], strict=True
    ):
        with np.errstate(invalid="ignore", over="ignore"):
            values = _at_every_byte(body, ply.stored(p.type))[places].astype(TYPES[p.type])
        element.properties[name] = p._replace(values=values)
    return end


def _list_sizes(ply: Ply, element: Element, body: bytes, start: int) -> tuple[np.ndarray, int]:
    """`(rows, lists)` lengths, and where the element ends. Rows are walked only if unlike the first."""
    lists, skip = [], 0
    for p in element.properties.values():
        if p.size_type:
            size = ply.stored(p.size_type)
            lists.append(
                (skip, struct.Struct(_ORDERS[ply.encoding] + size.char), size, ply.stored(p.type).itemsize)
            )
        skip = 0 if p.size_type else skip + ply.stored(p.type).itemsize

    def walk(rows: int) -> tuple[np.ndarray, int]:
        found, position = [], start
        for _ in range(rows):
            for before, counter, _size, width in lists:
                position += before + counter.size
                check_stored(position, len(body))
                count = int(counter.unpack_from(body, position - counter.size)[0])
                if count < 0:
                    raise InputError(f"A list in it has the length {count}.")
                found.append((position - counter.size, count))
                position += count * width
            position += skip
        return np.array(found, np.int64).reshape(rows, len(lists), 2), position

    [first], end = walk(1)
    stride = end - start
    end = start + stride * element.rows
    if not lists or (
        end <= len(body)
        and all(
            (_at_every_byte(body, size)[position:end:stride] == count).all()
            for (position, count), (_, _, size, _) in zip(first, lists, strict=True)
        )
    ):
        return np.broadcast_to(first[:, 1], (element.rows, len(lists))), end
    every, end = walk(element.rows)
    return every[..., 1], end


def _rows(ply: Ply, element: Element) -> bytes:
    places, ends = _positions(ply, element, 0)
    body, parts = np.zeros(ends[-1], np.uint8), []
    for p, (starts, items) in zip(element.properties.values(), places, strict=True):
        parts += [(p.type, items, p.values), *([(p.size_type, starts, p.sizes)] if p.size_type else [])]
    for kind, positions, values in parts:
        _at_every_byte(body, ply.stored(kind))[positions] = values
    if ply.encoding != "ascii":
        return body.tobytes()
    formats = np.empty(len(body) // 8, "S5")  # Padded with zeros, which are taken out.
    for kind, positions, _ in parts:
        formats[positions // 8] = {"f": b"%.9g", "d": b"%r"}.get(TYPES[str(kind)].char, b"%d")
    letters = formats.view(np.uint8).reshape(-1, 5)
    letters[:, 4], letters[ends // 8 - 1, 4] = ord(" "), ord("\n")
    are_whole = all(TYPES[p.type].kind != "f" for p in element.properties.values())
    numbers = body.view(float).astype(np.int64 if are_whole else float)
    return formats.tobytes().replace(b"\0", b"") % tuple(numbers.tolist())
