"""Checks of a mesh file's header. VTK takes the memory that it asks for, and crashes on a short PLY file."""

import re
from pathlib import Path
from typing import Literal

from diffeo import limits
from diffeo.errors import InputError
from diffeo.io.reading import check_stored

_COUNTS = re.compile(rb'(?:^POINTS |^element \w+ |NumberOf(?:Points|Polys|Cells)=")(\d+)', re.MULTILINE)
_PLY_TYPES = {1: b"char int8", 2: b"short int16", 4: b"int int32 float float32", 8: b"double float64"}
_PLY_BYTES = {name: size for size, names in _PLY_TYPES.items() for name in names.split()}


def head(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(4096)


def check_header(path: Path) -> None:
    start, size = head(path), path.stat().st_size
    for count in map(int, _COUNTS.findall(start)):
        limits.POINTS.check(count, "The mesh")
        check_stored(count, size, compressed=b"compressor=" in start)
    if path.suffix.lower() == ".stl" and b"facet" not in start:
        check_stored(84 + 50 * int.from_bytes(start[80:84], "little"), size)
    if path.suffix.lower() == ".ply":
        _check_ply(path.read_bytes())


def _check_ply(content: bytes) -> None:
    header, body = re.split(rb"end_header\r?\n", content, maxsplit=1)
    elements = [
        (int(text.split()[1]), re.findall(rb"^property (?:list +u?(\w+) +)?u?(\w+)", text, re.MULTILINE))
        for text in header.split(b"\nelement ")[1:]
    ]
    if b"format ascii" in header:
        if len(body.splitlines()) < sum(count for count, _ in elements):
            raise InputError("The file is truncated: it has fewer lines than its header announces.")
        return
    order: Literal["big", "little"] = "big" if b"big_endian" in header else "little"
    end = 0
    for count, properties in elements:
        sizes = [(_PLY_BYTES.get(length, 0), _PLY_BYTES[item]) for length, item in properties]
        if not any(length for length, _ in sizes):
            end += count * sum(item for _, item in sizes)
            continue
        for length, item in sizes * count:
            end += length + item * (int.from_bytes(body[end : end + length], order) if length else 1)
    check_stored(end, len(body))
