"""What a figure shows, apart from what draws it: Matplotlib for users' figures, or the browser for pages."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np


class Raster(NamedTuple):
    """`(rows, columns, 3)` bytes that fill `box`. The first row lies at the lowest y."""

    pixels: np.ndarray
    box: np.ndarray


class Lines(NamedTuple):
    """`(lines, points, 2 or 3)` positions, broken at NaN. Widths are in points."""

    points: np.ndarray
    colour: str
    width: float = 1.0
    opacity: float = 1.0


class Dots(NamedTuple):
    points: np.ndarray
    colour: str
    width: float = 5.0


class Surface(NamedTuple):
    """Triangles with `(n, 3)` bytes of colour at their vertices. x is right, y is up and z is nearer."""

    points: np.ndarray
    triangles: np.ndarray
    colours: np.ndarray


class Key(NamedTuple):
    """A colour bar: evenly spaced colours, and evenly spaced labels."""

    colours: tuple[str, ...]
    labels: tuple[str, ...]


Mark: TypeAlias = Raster | Lines | Dots | Surface


@dataclass(frozen=True)
class Scene:
    """Marks in a `(2 or 3, 2)` box. With `labels` it is a chart with axes; without, a picture to scale."""

    marks: list[Mark]
    box: np.ndarray
    y_down: bool = False
    labels: tuple[str, str] | None = None
    legend: dict[str, str] = field(default_factory=dict)
    key: Key | None = None


def chart(marks: list[Lines | Dots], x_label: str, y_label: str) -> Scene:
    """A chart just large enough for its marks."""
    box = box_around(np.concatenate([mark.points.reshape(-1, 2) for mark in marks]), margin=0.04)
    return Scene(list(marks), box, labels=(x_label, y_label))


def holding(scene: Scene) -> Scene:
    """The scene, with a box that cuts none of its lines and dots."""
    ndim = len(scene.box)
    points = [mark.points.reshape(-1, ndim) for mark in scene.marks if not isinstance(mark, Raster)]
    return replace(scene, box=box_around(np.concatenate([scene.box.T, *points]), margin=0.015))


def curves(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The points of `Lines` from coordinates that broadcast to `(lines, points)`."""
    return np.stack(np.broadcast_arrays(np.atleast_2d(x), y), axis=-1, dtype=float)


def box_around(points: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """`(ndim, 2)`: the bounds of the finite points, with no empty side, wider by a share of each side."""
    finite = points[np.isfinite(points).all(axis=1)].astype(float)
    if len(finite) == 0:
        finite = np.zeros((1, points.shape[1]))
    low, high = finite.min(axis=0), finite.max(axis=0)
    slack = np.where(high > low, margin * (high - low), np.maximum(0.5, 1e-6 * abs(high)))
    return np.column_stack([low - slack, high + slack])


def arrows(starts: np.ndarray, ends: np.ndarray, largest_head: float) -> np.ndarray:
    """The points of `Lines` that draw an arrow from each start to its end."""
    shaft = ends - starts
    length = np.linalg.norm(shaft, axis=-1, keepdims=True)
    head = shaft * np.minimum(0.4, largest_head / np.maximum(length, 1e-300))
    side = np.zeros_like(head)
    side[..., 0], side[..., 1] = -0.45 * head[..., 1], 0.45 * head[..., 0]
    return np.stack([starts, ends, ends - head + side, ends, ends - head - side], axis=-2)


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spread indices below `count`, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
