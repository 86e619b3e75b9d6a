"""The data that a space is asked to cover."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo.data.coerce import Data, as_data
from diffeo.data.grid import Grid
from diffeo.errors import InputError


def things_in(data: Any) -> Sequence[Data | Grid]:
    """One image, shape, grid or bare array, or a list of those, as a list."""
    several = isinstance(data, tuple | list) and all(getattr(item, "ndim", 0) for item in data)
    return [
        item if isinstance(item, Grid) else as_data(item, "data") for item in (data if several else [data])
    ]


def boxes_of(things: Sequence[Data | Grid]) -> np.ndarray:
    """`(n, ndim, 2)`: the bounds of each."""
    if len(dimensions := {thing.ndim for thing in things}) != 1:
        raise InputError(
            f"data must be one or more images or shapes of one dimension, but has {sorted(dimensions)}."
        )
    return np.array([thing.bounds for thing in things])


def union(boxes: np.ndarray) -> np.ndarray:
    """The `(ndim, 2)` box around all of `boxes`."""
    return np.stack([boxes.min(axis=(0, 2)), boxes.max(axis=(0, 2))], axis=1)
