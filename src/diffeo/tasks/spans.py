"""Signals that cover different stretches of time."""

from collections.abc import Sequence

import numpy as np

from diffeo.data.image import Image
from diffeo.data.interpolation import resample

_PROBES = 100


def known_span(image: Image) -> np.ndarray:
    """The image's bounds; for a signal, without the missing values that pad its ends."""
    if image.ndim > 1 or not np.isnan(image.array).any():
        return image.bounds
    known = np.flatnonzero(~np.isnan(image.channels()).all(axis=0))
    return np.sort(image.grid.to_world(known[[0, -1], None]).T)


def matching_ends(span: np.ndarray, onto: np.ndarray) -> np.ndarray:
    """The pose that stretches one `(1, 2)` span over another."""
    stretch = np.ptp(onto) / np.ptp(span)
    return np.array([[stretch, onto[0, 0] - stretch * span[0, 0]], [0, 1]])


def are_stretched(signals: Sequence[Image]) -> bool:
    """Whether signals of unequal spans agree better with their ends matched than on their own clock.

    The same gesture at different speeds does. Recordings that were cut short, or begin with a gap, do not.
    """
    spans = np.concatenate([known_span(signal) for signal in signals])
    if (spans == spans[0]).all() or not np.ptp(spans, axis=1).all():
        return False
    shared = spans[:, 0].max(), spans[:, 1].min()
    return bool(shared[0] >= shared[1] or _spread(signals, spans) < _spread(signals, [shared] * len(spans)))


def _spread(signals: Sequence[Image], windows: Sequence[Sequence[float]] | np.ndarray) -> float:
    """The variance across the signals' windows, each of which is first brought to mean 0 and variance 1."""
    readings = [
        resample(signal.channels()[None], signal.grid, np.linspace(*window, _PROBES)[None, :, None])[0]
        for signal, window in zip(signals, windows, strict=True)
    ]
    values = np.ma.masked_invalid(readings)
    values = values - values.mean(axis=2, keepdims=True)
    return float((values / values.std(axis=(1, 2), keepdims=True)).var(axis=0).filled(1).mean())
