"""Shapes and signals as tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.spreadsheet import distinct, write_rows


def write(path: Path, items: Sequence[Any]) -> None:
    write_rows(path, *(_of_shapes if isinstance(items[0], Shape) else _of_signals)(items))


def _of_shapes(items: Sequence[Shape]) -> tuple[list[str], list[list[Any]]]:
    """A header and one row a point."""
    if len({shape.ndim for shape in items}) > 1:
        raise InputError("The shapes differ in dimension, so they do not share a table.")
    several, labelled = len(items) > 1, any(shape.labels for shape in items)
    names = distinct([shape.name for shape in items])
    rows = [
        [name] * several + [shape.labels[k] if shape.labels else ""] * labelled + point
        for shape, name in zip(items, names, strict=True)
        for k, point in enumerate(shape.points.tolist())
    ]
    return ["specimen"] * several + ["label"] * labelled + [*"xyz"[: items[0].ndim]], rows


def _of_signals(items: Sequence[Image]) -> tuple[list[str], list[list[Any]]]:
    """A header and one row a sample: a column for each signal if they share their times."""
    if {(image.ndim, image.n_channels) for image in items} != {(1, items[0].n_channels)}:
        raise InputError("A table holds signals with equally many channels. Use .npy, .tif or .nii.gz.")
    names, count = distinct([image.name for image in items]), items[0].n_channels
    channels = ["value"] if count == 1 else [f"channel_{k + 1}" for k in range(count)]
    blocks = [np.column_stack([image.grid.points(), image.channels().T]) for image in items]
    if len(items) == 1:
        return ["time", *channels], blocks[0].tolist()
    if count == 1 and len({image.grid for image in items}) == 1:
        return ["time", *names], np.column_stack([blocks[0], *(block[:, 1] for block in blocks[1:])]).tolist()
    rows = [[name, *row] for name, block in zip(names, blocks, strict=True) for row in block.tolist()]
    return ["subject", "time", *channels], rows
