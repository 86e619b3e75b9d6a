"""A few samples that stand for an image, for judgements that must cost far less than a pass over it."""

import math
from functools import lru_cache

import numpy as np

from diffeo.kernels.devices import Array, namespace, to_host

_GOLDEN_RATIO = (1 + 5**0.5) / 2


def scattered(size: int, count: int) -> np.ndarray:
    """Up to `count` indices below `size`, in no step that a row's length could match."""
    return np.arange(size) if size <= count else (np.arange(count) * _GOLDEN_RATIO % 1 * size).astype(int)


@lru_cache(64)
def probes(shape: tuple[int, ...], count: int) -> np.ndarray:
    """`(ndim, n)` indices, scattered over an array."""
    return np.array(np.unravel_index(scattered(math.prod(shape), count), shape))


def values_at(values: Array, indices: np.ndarray) -> np.ndarray:
    """What `(ndim, ...)` indices select along the last axes, on the host."""
    return to_host(values[(..., *namespace(values).asarray(indices))])
