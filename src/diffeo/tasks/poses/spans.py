"""Signals that cover different stretches of time, and pictures of different sizes."""

from collections.abc import Sequence

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample

_PROBES = {1: 100, 2: 48}  # Along each axis.


def known_span(image: Image) -> np.ndarray:
    """The image's bounds; for a signal, without the missing values that pad its ends."""
    if image.ndim > 1 or not np.isnan(image.array).any():
        return image.bounds
    known = np.flatnonzero(~np.isnan(image.channels()).all(axis=0))
    return np.sort(image.grid.to_world(known[[0, -1], None]).T)


def matching_ends(span: np.ndarray, onto: np.ndarray) -> np.ndarray:
    """The pose that stretches one `(ndim, 2)` span over another."""
    stretch = np.ptp(onto, axis=1) / np.ptp(span, axis=1)
    pose = np.diag([*stretch, 1.0])
    pose[:-1, -1] = onto[:, 0] - stretch * span[:, 0]
    return pose


def matching_centres(span: np.ndarray, onto: np.ndarray) -> np.ndarray:
    """The pose that shifts the middle of one span to that of another."""
    pose = np.eye(len(span) + 1)
    pose[:-1, -1] = (onto - span).mean(axis=1)
    return pose


SPAN_POSES = {"ends": matching_ends, "centres": matching_centres}


def best_overlay(images: Sequence[Image]) -> str:
    """How signals or pictures of unequal spans agree best: "none", or one of `SPAN_POSES`.

    Pictures may be one view at several resolutions, cropped around their middle, or cropped from a corner.
    """
    if images[0].ndim == 1:
        return "ends" if are_stretched(images) else "none"
    boxes = np.array([image.bounds for image in images])
    sides = np.ptp(boxes, axis=2)
    if (boxes == boxes[0]).all() or not sides.all():
        return "none"
    shared = sides.min(axis=0)[:, None]
    windows = {
        "ends": boxes,
        "centres": boxes.mean(axis=2, keepdims=True) + shared * [-0.5, 0.5],
        "none": boxes[..., :1] + shared * [0, 1],
    }
    return min(windows, key=lambda name: _spread(images, windows[name]))


def are_stretched(signals: Sequence[Image]) -> bool:
    """Whether signals of unequal spans agree better with their ends matched than on their own clock.

    The same gesture at different speeds does. Recordings that were cut short, or begin with a gap, do not.
    """
    spans = np.concatenate([known_span(signal) for signal in signals])
    if (spans == spans[0]).all() or not np.ptp(spans, axis=1).all():
        return False
    shared = spans[:, 0].max(), spans[:, 1].min()
    return bool(shared[0] >= shared[1] or _spread(signals, spans) < _spread(signals, [shared] * len(spans)))


def _spread(images: Sequence[Image], windows: Sequence[Sequence[float]] | np.ndarray) -> float:
    """The variance across the images' windows, each of which is first brought to mean 0 and variance 1."""
    probes = (Grid.spanning(window, [_PROBES[images[0].ndim]] * images[0].ndim) for window in windows)
    readings = [
        resample(image.channels()[None], image.grid, grid.points()[None])[0]
        for image, grid in zip(images, probes, strict=True)
    ]
    values = np.ma.masked_invalid(readings)
    values = values - values.mean(axis=2, keepdims=True)
    return float((values / values.std(axis=(1, 2), keepdims=True)).var(axis=0).filled(1).mean())
