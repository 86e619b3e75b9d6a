"""The levels of a coarse-to-fine registration: how fine the space and the data are, and for how long."""

import math
from typing import NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.tasks.choices import sample_spacing
from diffeo.tasks.pairs import Pair

# In 1, 2 and 3 dimensions:
_FEWEST_DETAILS = (3, 4, 8)  # across the object, in the coarsest space;
_FEWEST_SAMPLES = (12, 12, 18)  # across the object, in the coarsest image;
_MOST_SAMPLES = (4096, 768, 128)  # across the object, in the finest image, unless the space asks for more.

_WORK = 4e6  # Samples times iterations, at each level.
_ITERATIONS = (20, 150)


class Level(NamedTuple):
    refine: bool  # Whether the space is refined before the level begins.
    spacing: float  # Of the images.
    blur: float  # The factor by which the losses of shapes are widened.
    iterations: int


def schedule(pairs: list[Pair], scale: float, refinable: bool) -> list[Level]:
    """Levels that end in a space of `scale`, halving the spacing of the images and the size of details."""
    images = [pair.fixed for pair in pairs if isinstance(pair.fixed, Image)]
    data = (images or [pair.moving for pair in pairs])[0]
    axis = data.ndim - 1
    size = sample_spacing(data) * data.grid.size ** (1 / data.ndim) if images else np.diff(data.bounds).max()
    refinements = _halvings(size / _FEWEST_DETAILS[axis], scale) if refinable else 0
    if not images:
        count = max(refinements, 2)
        return [Level(k < refinements, 0.0, 2.0**k, _ITERATIONS[1]) for k in range(count, -1, -1)]
    native = sample_spacing(data)
    finest = min(size / _MOST_SAMPLES[axis], scale / 2)
    finest = finest if finest > 1.2 * native else native
    # A space finer than two samples takes its last levels on the same images.
    extra = min(refinements, _halvings(2 * finest, scale))
    shrinkings = _halvings(size / _FEWEST_SAMPLES[axis], finest)
    levels = []
    for k in range(max(refinements, shrinkings + extra), -1, -1):
        spacing = finest * 2 ** min(max(k - extra, 0), shrinkings)
        iterations = np.clip(_WORK / (size / spacing) ** data.ndim, *_ITERATIONS) * (2 if extra else 1)
        levels.append(Level(k < refinements, spacing, 2.0**k, int(iterations)))
    return levels


def _halvings(large: float, small: float) -> int:
    return max(0, math.floor(math.log2(large / small) + 0.3)) if large > 0 else 0
