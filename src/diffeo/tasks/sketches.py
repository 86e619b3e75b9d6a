"""Rough registrations by the thousand, for tasks that learn from warps and need none to be exact."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.data.pyramid import filled, shrink
from diffeo.losses import SSD
from diffeo.spaces.space import Space
from diffeo.tasks.matching import Term, descend, matching

_TOLERANCE = 3e-3
_FIRST_STEP = 0.2  # As a share of the space's scale.
_VALUES_AT_ONCE = 2**15


class _Stage(NamedTuple):
    spacing: float  # As a share of the space's scale.
    iterations: int


# Signals have many details to a length, so they begin far coarser.
_SIGNAL_STAGES = (_Stage(4, 6), _Stage(1.4, 8), _Stage(1 / 16, 15))
_IMAGE_STAGES = (_Stage(1 / 2, 6), _Stage(1 / 4, 15))


def stacked(images: Sequence[Image]) -> np.ndarray:
    """`(n, channels, *shape)`, with gaps filled, from images on one grid."""
    return np.array([filled(image).channels() for image in images], images[0].grid.precision)


class Sketches:
    """Images on one grid, shrunk for each stage of a registration in a space with details of `scale`."""

    def __init__(self, images: Sequence[Image], scale: float) -> None:
        self.values, self.grid, self._scale = stacked(images), images[0].grid, scale
        self._stages = _SIGNAL_STAGES if self.grid.ndim == 1 else _IMAGE_STAGES
        as_channels = Image(self.values.reshape(-1, *self.grid.shape), self.grid, 0)
        self._levels = [
            [
                Image(part, small.grid, 0)
                for part in small.channels().reshape(len(images), -1, *small.grid.shape)
            ]
            for small in self._shrunk(as_channels)
        ]

    @property
    def finest(self) -> list[Image]:
        return self._levels[-1]

    def fit(self, space: Space, moving: Image, rows: np.ndarray, noise_variance: float) -> np.ndarray:
        """The parameters that carry `moving` onto each of the images that `rows` numbers."""
        params = np.zeros((len(rows), *space.shape), self.values.dtype)
        for stage, source, level in zip(
            self._stages, self._shrunk(filled(moving)), self._levels, strict=True
        ):
            weight = 0.5 / noise_variance * self.grid.size / level[0].grid.size
            size = 1 + _VALUES_AT_ONCE // level[0].array.size
            for batch in (slice(first, first + size) for first in range(0, len(rows), size)):
                match = matching(source, [level[row] for row in rows[batch]], SSD(), dtype=params.dtype)
                params[batch] = descend(
                    space,
                    params[batch],
                    [Term(match, weight)],
                    iterations=stage.iterations,
                    tolerance=_TOLERANCE,
                    first_step=_FIRST_STEP * space.scale,
                )[1]
        return params

    def _shrunk(self, image: Image) -> list[Image]:
        return [shrink(image, stage.spacing * self._scale) for stage in self._stages]
