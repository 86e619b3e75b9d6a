"""The levels of a coarse-to-fine registration: how fine the space and the data are, and for how long."""

import math
from typing import NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace
from diffeo.spaces.space import Space
from diffeo.tasks.choices import Economy, choose_economy, choose_scale, sample_spacing
from diffeo.tasks.matching.pairs import Pair
from diffeo.tasks.registration.region import extent

# In 1, 2 and 3 dimensions:
_FEWEST_DETAILS = (3, 3, 8)  # across the object, in the coarsest space;
_FEWEST_SAMPLES = (8, 14, 18)  # across the object, in the coarsest image;
_MOST_SAMPLES = (4096, 768, 128)  # across the object, in the finest image, unless the space asks for more.

_FINEST_SHARE = 0.3  # Of the distance between samples.

# Evaluations at each level, by the number of samples. Small data can afford to converge.
_SAMPLES, _ITERATIONS = (1e3, 1e4, 3e4), (100, 40, 16)
# A level stops when five steps gain less than this share. The last always takes the first of these.
_TOLERANCES = (2e-3, 1e-2, 6e-2)
_SHAPE_ITERATIONS = 150
_LARGE_VOLUME = 200_000
_REFIT_ERROR = 0.2  # Of the finer space's scale.
# A space finer than two samples asks for detail: it gets more evaluations, and the image more weight.
_THOROUGH = 1.5
_TRUSTING = 2.0


class Level(NamedTuple):
    refine: bool  # Whether the space is refined before the level begins.
    spacing: float  # Of the images.
    blur: float  # The factor by which the losses of shapes are widened.
    iterations: int
    tolerance: float = _TOLERANCES[0]
    hurried: bool = False  # Whether the flows are so costly that they take few steps.
    economy: Economy = Economy()


class Ladder:
    """The levels for posed pairs, and their spaces: one given space, or ever finer ones of a family."""

    def __init__(self, pairs: list[Pair], family: Space | type[Space], scale: float | None) -> None:
        self.is_chosen = not isinstance(family, Space)
        if isinstance(family, Space):
            self.first_space, self.levels = family, _levels(pairs, family.scale, False, Economy())
            return
        examples = [pair.fixed if isinstance(pair.fixed, Image) else pair.moving for pair in pairs]
        finest = choose_scale(scale, family, examples)
        for image in (item for item in examples if isinstance(item, Image)):
            if finest < _FINEST_SHARE * image.grid.spacing.min():
                raise InputError(
                    f"scale is {finest:g}, much finer than the samples, which are "
                    f"{image.grid.spacing.min():g} apart. Give it in world units."
                )
        if not any(isinstance(item, Image) for item in examples):
            whole = family.for_data(examples, finest)
            # Control points on a shape can carry it far at once, and a refitted geodesic would end elsewhere.
            if whole.geometry is not None:
                self.first_space, self.levels = whole, _levels(pairs, finest, False, Economy())
                return
        self.levels = _levels(pairs, finest, True, choose_economy(family))
        self._covered = [item for pair in pairs for item in extent(pair)]
        self.first_space = family.for_data(self._covered, finest * 2 ** sum(k.refine for k in self.levels))

    def refined(self, space: Space, params: Array) -> tuple[Space, Array]:
        """The space with details half the size, and the same field in it."""
        finer, row = space.refine_over(self._covered, params[0], _REFIT_ERROR)
        return finer, kernel_ready(row, params.dtype, namespace(params))[None]


def _levels(pairs: list[Pair], scale: float, refinable: bool, economy: Economy) -> list[Level]:
    """Levels that end in a space of `scale`, halving the spacing of the images and the size of details."""
    images = [pair.fixed for pair in pairs if isinstance(pair.fixed, Image)]
    data = (images or [pair.moving for pair in pairs])[0]
    axis = data.ndim - 1
    size = sample_spacing(data) * data.grid.size ** (1 / data.ndim) if images else np.diff(data.bounds).max()
    refinements = _halvings(size / _FEWEST_DETAILS[axis], scale) if refinable else 0
    if not images:
        count = max(refinements, 2)
        return [Level(k < refinements, 0.0, 2.0**k, _SHAPE_ITERATIONS) for k in range(count, -1, -1)]
    native = sample_spacing(data)
    finest = min(size / _MOST_SAMPLES[axis], scale / 2)
    finest = finest if finest > 1.2 * native else native
    # A space finer than two samples takes its last levels on the same images.
    extra = min(refinements, _halvings(2 * finest, scale))
    shrinkings = _halvings(size / _FEWEST_SAMPLES[axis], finest)
    samples = (size / finest) ** data.ndim
    iterations, tolerance = (
        np.interp(np.log(samples), np.log(_SAMPLES), row) for row in (_ITERATIONS, _TOLERANCES)
    )
    iterations *= _THOROUGH if extra else 1
    levels, large = [], data.ndim == 3 and samples > _LARGE_VOLUME
    for k in range(max(refinements, shrinkings + extra), -1, -1):
        level = Level(
            k < refinements, finest * 2 ** min(max(k - extra, 0), shrinkings), 2.0**k, round(iterations)
        )
        if large:
            saving = Economy() if k else economy
            if k < extra:
                saving = saving._replace(trust=_TRUSTING * saving.trust)
            level = level._replace(
                iterations=round(iterations * saving.effort), hurried=level.refine, economy=saving
            )
        elif k > extra:
            level = level._replace(tolerance=float(tolerance))
        levels.append(level)
    return levels


def _halvings(large: float, small: float) -> int:
    return max(0, math.floor(math.log2(large / small) + 0.3)) if large > 0 else 0
