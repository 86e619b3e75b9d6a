"""From users' cells, bounds and data to a tessellation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.spaces.covering import boxes_of, union
from diffeo.spaces.cpab.boxes import Boxes
from diffeo.spaces.cpab.intervals import Intervals
from diffeo.spaces.cpab.tessellation import Tessellation
from diffeo.spaces.cpab.triangulation import Triangulation

_DIMENSIONS = {"intervals": 1, "crossed": 2, "kuhn": 3, "five": 3, "twenty-four": 3, "boxes": None}
_SHAPE_MARGIN = 0.15  # Room for a shape's outermost points to move, as a share of its size.


def tessellate(cells: Any, bounds: Any, knots: Any, name: Any, volume_preserving: bool) -> Tessellation:
    axes = _even_knots(cells, bounds) if knots is None else _given_knots(knots, bounds)
    if any((np.diff(axis) <= 0).any() for axis in axes):
        raise InputError(
            "The cells have no width. Pass increasing knots, or bounds with each low below its high."
        )
    if checks.one_of(name, ("auto", *_DIMENSIONS), "tessellation") == "auto":
        name = {1: "intervals", 2: "crossed", 3: "twenty-four" if volume_preserving else "kuhn"}.get(
            len(axes), "boxes"
        )
    if _DIMENSIONS[name] not in (None, len(axes)):
        raise InputError(
            f"tessellation {name!r} is {_DIMENSIONS[name]}-dimensional, but cells has {len(axes)} axes."
        )
    if len(axes) == 1:
        return Intervals("intervals", axes)
    return (Boxes if name == "boxes" else Triangulation)(name, axes)


def _even_knots(cells: Any, bounds: Any) -> tuple[np.ndarray, ...]:
    box = None if bounds is None else np.atleast_2d(checks.finite_array(bounds, "bounds")).astype(float)
    counts = cell_counts(cells, 1 if box is None else len(box))
    box = np.tile([0.0, 1.0], (len(counts), 1)) if box is None else box
    if box.shape != (len(counts), 2) or not np.isfinite(np.diff(box)).all():
        raise InputError(
            f"bounds has shape {box.shape}. Pass one (low, high) for each of {len(counts)} axes."
        )
    limits.CELLS.check(
        math.prod(counts) if len(counts) <= 3 else sum(counts), f"cells={counts}", "Use fewer."
    )
    return tuple(np.linspace(low, high, n + 1) for n, (low, high) in zip(counts, box, strict=True))


def _given_knots(knots: Any, bounds: Any) -> tuple[np.ndarray, ...]:
    axis = checks.finite_array(knots, "knots").astype(float)
    if axis.ndim != 1 or len(axis) < 2 or bounds is not None:
        raise InputError("knots must be two or more positions on a line. They replace cells and bounds.")
    limits.CELLS.check(len(axis) - 1, "knots")
    return (axis,)


def cell_counts(cells: Any, ndim: int) -> tuple[int, ...]:
    """One count for each axis. A single number stands for all `ndim`."""
    several = isinstance(cells, tuple | list) or getattr(cells, "ndim", 0) > 0
    if several and len(cells) == 0:
        raise InputError("cells is empty. Pass the number of cells along each axis.")
    return tuple(checks.count(n, "Each of cells") for n in (cells if several else [cells] * ndim))


def box_around(data: Sequence[Data | Grid]) -> np.ndarray:
    """The bounds of all images, with room around shapes, and some depth where the data are flat."""
    boxes = boxes_of(data)
    longest = np.ptp(boxes, axis=(0, 2)).max() or 1.0
    roomy = np.array([isinstance(item, Shape) for item in data])[:, None] | (np.ptp(boxes, axis=(0, 2)) == 0)
    return union(boxes + _SHAPE_MARGIN * longest * roomy[..., None] * [-1, 1])
