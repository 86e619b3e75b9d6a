"""`diffeo info`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import diffeo
from diffeo.cli import inputs, options
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.io import formats
from diffeo.io.reading import listed

_WORLDS = {"plain": "as stored", "picture": "pixels, (x, y) with y downwards", "lps": "LPS millimetres"}
_MOST_NUMBERS, _MOST_KINDS = 6, 5


def info(files: list[Path], /, *, reading: options.Reading = options.DEFAULT_READING) -> None:
    """Say what files hold, as diffeo reads them.

    Args:
        files: Data, warps or results, or their folders.
    """
    for given in files:
        result = inputs.result_file(given)
        path = result if result.exists() else given
        thing = _read(path, reading)
        title = f"{len(thing)} subjects" if isinstance(thing, list) else getattr(thing, "kind", "values")
        print(f"{path}: {title}")
        for key, value in _facts(thing):
            print(f"  {key.replace('_', ' ')}: {_brief(value)}")


def _read(path: Path, reading: options.Reading) -> Any:
    entry = formats.format_of(path)
    if path.is_dir() or (entry and entry.holds != "one" and entry.module not in ("arrays", "container")):
        items = diffeo.read_many(path, **reading.given)
        return items if len(items) > 1 else items[0]
    return diffeo.read(path, **reading.given)


def _facts(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, list):
        yield "names", [item.name for item in thing]
        kinds = Counter(map(_brief, thing)).most_common()
        yield from ((f"{count:,} of", kind) for kind, count in kinds[:_MOST_KINDS])
        if len(kinds) > _MOST_KINDS:
            yield "other sizes", len(kinds) - _MOST_KINDS
    elif isinstance(thing, Image):
        present = thing.array[np.isfinite(thing.array)]
        yield from {
            "shape": thing.grid.shape,
            "channels": thing.n_channels,
            "type": thing.array.dtype,
        }.items()
        yield from {"spacing": thing.grid.spacing, "bounds": thing.bounds}.items()
        yield "world", _WORLDS[thing.grid.frame]
        yield "values", f"{present.min():g} to {present.max():g}" if present.size else "none"
        yield "missing", thing.array.size - present.size
    elif isinstance(thing, Shape):
        yield from {"points": len(thing.points), "dimensions": thing.ndim, "labels": thing.labels}.items()
        yield from {"cells": 0 if thing.cells is None else len(thing.cells), "bounds": thing.bounds}.items()
        yield from {"world": _WORLDS[thing.frame], "missing": int((~thing.present).sum())}.items()
    elif isinstance(thing, Storable):
        if hasattr(thing, "names"):
            yield "subjects", len(thing.names)
        yield from thing.state().items()
    else:
        yield from thing.items() if isinstance(thing, dict) else [("content", thing)]


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _MOST_NUMBERS or value.dtype.kind != "f":
            spread = (
                f", {value.min():.4g} to {value.max():.4g}"
                if value.size and value.dtype.kind in "iuf"
                else ""
            )
            return " × ".join(map(str, value.shape)) + f" numbers{spread}"
        return str(value.astype(float).round(4).tolist())
    if isinstance(value, Grid):
        return f"{' × '.join(map(str, value.shape))} samples, spacing {_brief(value.spacing)}"
    if isinstance(value, Image):
        return _brief(value.grid) + (f", {value.n_channels} channels" if value.n_channels > 1 else "")
    if isinstance(value, Shape):
        cells = "" if value.cells is None else f", {len(value.cells):,} cells"
        return f"{len(value.points):,} points in {value.ndim}D{cells}"
    if isinstance(value, tuple | list | dict):
        return listed([_brief(item) for item in value])
    return f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)
