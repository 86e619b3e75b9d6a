"""How the values of two roughly aligned images relate, which decides the loss that suits them."""

import numpy as np

from diffeo.data.interpolation import resample
from diffeo.kernels.devices import to_host
from diffeo.tasks.matching.pairs import Pair

_BINS = 12
_TAIL = 0.005  # The share of values at either end that the outer bins take in.
_NEAR_PERFECT = 0.02  # An error below this share of the variance needs no explaining.
# A curve counts if a line leaves this much more error. Most scans of different people stay under it, and
# another exposure or modality gives 0.4 to 2.
_CURVED = 0.3


def differ_in_tone(pair: Pair, pose: np.ndarray) -> bool:
    """Whether a curve predicts one image's values from the other's far better than a line does.

    Misalignment and noise defeat a line and a curve alike, so they do not count.
    """
    small = pair.thumbnail.posed(pose)
    moving, fixed = to_host(small.moving.channels()), to_host(small.fixed.channels())
    seen = resample(moving[None], small.moving.grid, small.fixed.grid.points()[None], outside=np.nan)[0]
    gains = []
    for a, b in zip(seen, fixed.reshape(len(fixed), -1), strict=False):
        known = np.isfinite(a + b)
        a, b = a[known].astype(float), b[known].astype(float)
        if len(a) > _BINS**2 and np.ptp(a) and np.ptp(b):
            a, b = (a - a.mean()) / a.std(), (b - b.mean()) / b.std()
            gains.append(max(_gain_of_curve(a, b), _gain_of_curve(b, a)))
    return bool(gains) and float(np.mean(gains)) > _CURVED


def _gain_of_curve(x: np.ndarray, y: np.ndarray) -> float:
    """How much more squared error a line leaves than one that bends in each bin of `x`, as a share."""
    tail = int(_TAIL * len(x))
    low, high = np.partition(x, [tail, -1 - tail])[[tail, -1 - tail]]
    bins = ((x - low) * (_BINS / (high - low or 1))).clip(0, _BINS - 1).astype(int)
    errors = y - np.mean(x * y) * x
    removed = np.sum(np.bincount(bins, errors) ** 2 / np.maximum(np.bincount(bins), 1))
    return float(removed / (np.sum(errors**2) - removed + _NEAR_PERFECT * len(x)))
