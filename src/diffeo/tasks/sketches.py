"""Rough registrations by the thousand, for tasks that learn from warps and need none to be exact."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.grid import Grid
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


def stacked(images: Sequence[Image], dtype: np.dtype) -> np.ndarray:
    """`(n, channels, *shape)`, with gaps filled, from images on one grid."""
    return np.array([filled(image).channels() for image in images], dtype)


class _Level(NamedTuple):
    values: np.ndarray
    grid: Grid

    def images(self, rows: np.ndarray) -> list[Image]:
        return [Image(self.values[row], self.grid, 0) for row in rows]


class Sketches:
    """Images on one grid, shrunk for each stage of a registration in a space with details of `scale`."""

    def __init__(self, images: Sequence[Any], scale: float, dtype: np.dtype) -> None:
        self.values, self.grid = stacked(images, dtype), images[0].grid
        self._stages = _SIGNAL_STAGES if self.grid.ndim == 1 else _IMAGE_STAGES
        as_channels = Image(self.values.reshape(-1, *self.grid.shape), self.grid, 0)
        self._levels = [
            _Level(small.channels().reshape(len(images), -1, *small.grid.shape), small.grid)
            for small in (shrink(as_channels, stage.spacing * scale) for stage in self._stages)
        ]

    @property
    def finest(self) -> np.ndarray:
        return self._levels[-1].values

    def register(
        self, rows: np.ndarray, fixed: "Sketches", fixed_rows: np.ndarray, space: Space, noise_variance: float
    ) -> np.ndarray:
        """The parameters that carry each of these images' `rows` onto its partner among `fixed_rows`."""
        params = np.zeros((len(rows), *space.shape), self.values.dtype)
        for stage, sources, targets in zip(self._stages, self._levels, fixed._levels, strict=True):
            weight = 0.5 / noise_variance * fixed.grid.size / targets.grid.size
            size, like = 1 + _VALUES_AT_ONCE // targets.values[0].size, sources.images(rows[:1])[0]
            for batch in (slice(first, first + size) for first in range(0, len(rows), size)):
                match = matching(like, targets.images(fixed_rows[batch]), SSD(), dtype=params.dtype)
                params[batch] = descend(
                    space,
                    params[batch],
                    [Term(match, weight)],
                    template=sources.values[rows[batch]],
                    iterations=stage.iterations,
                    tolerance=_TOLERANCE,
                    first_step=_FIRST_STEP * space.scale,
                )[1]
        return params
