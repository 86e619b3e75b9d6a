"""Points ordered into compact tiles, and the boxes around those, by which direct sums skip distant pairs."""

import math
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.lddmm.tiles import TILE, box_count, enclose


def tile_order(points: np.ndarray) -> np.ndarray:
    """An order in which each tile of points is compact: slabs, cut into columns, cut into tiles."""
    count, columns = len(points), points.T.astype(float, order="C")
    low = columns.min(axis=1)
    extents = columns.max(axis=1) - low
    extents = np.maximum(extents, 1e-3 * extents.max()) + 1e-300
    order = place = np.arange(count)
    axes, size = np.argsort(extents, kind="stable"), TILE * math.ceil(count / TILE)
    for done, axis in enumerate(axes):
        # One key sorts within each part so far and keeps the order of ties. It is far faster than lexsort.
        along = (columns[axis][order] - low[axis]) / (2 * extents[axis])
        order = order[np.argsort(place // size + along + place * (1e-6 / count))]
        left = extents[axes[done:]] / extents[axis]
        cuts = max(1, round((size / TILE / left.prod()) ** (1 / len(left))))
        size = TILE * math.ceil(size / TILE / cuts)
    return order


class Sorting:
    """Puts arrays of `(rows, n, ndim)` in the tile order of `(rows or 1, n, ndim)` points, and back."""

    def __init__(self, points: np.ndarray) -> None:
        self._orders = [tile_order(row) for row in points]

    def applied(self, vectors: np.ndarray) -> np.ndarray:
        return np.stack([row.take(order, axis=0) for row, order in zip(vectors, cycle(self._orders))])

    def undone(self, vectors: np.ndarray) -> np.ndarray:
        out = np.empty_like(vectors)
        for row, order in zip(range(len(out)), cycle(self._orders)):
            out[row, order] = vectors[row]
        return out


@cache
def no_boxes(dtype: np.dtype, xp: Any) -> Array:
    return xp.empty((1, 1, 0, 1), dtype)


def empty_boxes(states: Array, ndim: int) -> Array:
    rows, count, _, points = states.shape
    return namespace(states).empty((rows, count, box_count(points), 2 * ndim + 1), states.dtype)


def boxes_around(states: Array, ndim: int, reach: Array | None) -> Array:
    """The boxes of all states, given each row's squared `reach`. None asks for sums over all points."""
    if reach is None:
        return no_boxes(states.dtype, namespace(states))
    boxes = empty_boxes(states, ndim)
    enclose(len(states), boxes.shape[1] * boxes.shape[2], boxes, states, 0, reach, cost=100)
    return boxes
