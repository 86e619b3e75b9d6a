"""What lies beyond an image: its background, if it shows one."""

from functools import lru_cache
from itertools import product

import numpy as np

from diffeo.data.probes import probes, values_at
from diffeo.kernels.devices import Array

_NOISE = 0.05  # The share of an image's range by which samples of its background may differ.
_ALONG_AN_EDGE = 30


@np.errstate(invalid="ignore")
def background_samples(values: Array, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """For `(batch, channels, *shape)` images: whether each has a background, and samples that hold it.

    The background is the level that most of the box's edges share, where the corners count for half: a body
    that a field of view cuts reaches its sides long before its corners. Labels share a level if `exact`.
    The samples are `(ndim, batch, channels)` indices.
    """
    shape = values.shape[2:]
    places, weights = _outline(shape)
    seen = values_at(values, places).astype(np.float64)
    outline = seen[..., : len(weights)]
    levels, tolerance = np.take_along_axis(outline, _median(outline, weights)[..., None], -1), 0.0
    if not exact:
        tolerance = _NOISE * (np.fmax.reduce(seen, axis=2) - np.fmin.reduce(seen, axis=2))[..., None]
    agree = (np.abs(outline - levels) <= tolerance) | (np.isnan(outline) & np.isnan(levels))
    votes = agree.all(axis=1, keepdims=True) * weights
    return 2 * votes.sum(axis=(1, 2)) > weights.sum(), places[:, _median(outline, votes > 0)]


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The index of the weighted median along the last axis."""
    order = values.argsort(axis=-1, kind="stable")
    totals = np.take_along_axis(np.broadcast_to(weights, values.shape), order, -1).cumsum(axis=-1)
    return np.take_along_axis(order, (2 * totals >= totals[..., -1:]).argmax(axis=-1)[..., None], -1)[..., 0]


@lru_cache(64)
def _outline(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """`(ndim, n)` indices of the corners, the edges and then the inside; and weights for the first two."""
    ends = [(0, length - 1) for length in shape]
    corners = list(product(*ends))
    along = [np.linspace(*end, _ALONG_AN_EDGE + 2)[1:-1].round().astype(int) for end in ends]
    edges = [place for k in range(len(shape)) for place in product(*ends[:k], along[k], *ends[k + 1 :])]
    weights = np.repeat([len(edges) // len(corners), 1], [len(corners), len(edges)])
    return np.concatenate([np.transpose(corners + edges), probes(shape, 256)], axis=1), weights
