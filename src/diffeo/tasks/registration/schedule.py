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
_REFIT_ERROR = 0.2  # Of the finer space's scale.

# By the samples of the finest level: the evaluations at each level, and the gain over five of them at which a
# coarse level stops. Small data can afford to converge.
_SAMPLES = (1e3, 1e4, 3e4)
_ITERATIONS = (64, 24, 13)
_TOLERANCES = (2e-2, 3e-2, 6e-2)
_LAST_TOLERANCE = 2e-3
# An evaluation costs its samples and this many more. A level that costs a small part of the finest counts as
# small data, since it is there that large deformations are won or lost.
_OVERHEAD, _SMALL_PART = 8000, 1 / 20
_SHAPE_ITERATIONS = 150
_LARGE_VOLUME = 200_000
# A space finer than two samples asks for detail: it gets more evaluations, and the image more weight.
# So does a given space get more, whose parameters are what the user is after.
_THOROUGH, _TRUSTING = 2.0, 2.0


class Level(NamedTuple):
    refine: bool  # Whether the space is refined before the level begins.
    spacing: float  # Of the images.
    blur: float  # The factor by which the losses of shapes are widened.
    iterations: int
    tolerance: float = _LAST_TOLERANCE
    hurried: bool = False  # Whether the flows are so costly that they take few steps.
    trust: float = 1.0  # The share of the image's usual weight.

    def thrifty(self, economy: Economy) -> "Level":
        return self._replace(
            iterations=round(economy.effort * self.iterations), trust=economy.trust * self.trust
        )


class Ladder:
    """The levels for posed pairs, and their spaces: one given space, or ever finer ones of a family."""

    def __init__(self, pairs: list[Pair], family: Space | type[Space], scale: float | None) -> None:
        self.is_chosen = not isinstance(family, Space)
        if isinstance(family, Space):
            self.first_space, self.levels = family, _levels(pairs, family.scale, refinable=False)
            return
        examples = [pair.fixed if isinstance(pair.fixed, Image) else pair.moving for pair in pairs]
        images = [item for item in examples if isinstance(item, Image)]
        finest = choose_scale(scale, family, examples)
        for image in images:
            if finest < _FINEST_SHARE * image.grid.spacing.min():
                raise InputError(
                    f"scale is {finest:g}, much finer than the samples, which are "
                    f"{image.grid.spacing.min():g} apart. Give it in world units."
                )
        # Control points on a shape can carry it far at once, and a refitted geodesic would end elsewhere.
        if not images and (whole := family.for_data(examples, finest)).geometry is not None:
            self.first_space, self.levels = whole, _levels(pairs, finest, refinable=False)
            return
        *coarser, last = _levels(pairs, finest, refinable=True)
        self.levels = [*coarser, last.thrifty(choose_economy(family)) if last.hurried else last]
        self._covered = [item for pair in pairs for item in extent(pair)]
        self.first_space = family.for_data(self._covered, finest * 2 ** sum(k.refine for k in self.levels))

    def refined(self, space: Space, params: Array) -> tuple[Space, Array]:
        """The space with details half the size, and the same field in it."""
        finer, row = space.refine_over(self._covered, params[0], _REFIT_ERROR)
        return finer, kernel_ready(row, params.dtype, namespace(params))[None]


def _levels(pairs: list[Pair], scale: float, refinable: bool) -> list[Level]:
    """Levels that end in a space of `scale`, each with details half the size of the one before."""
    if images := [pair.fixed for pair in pairs if isinstance(pair.fixed, Image)]:
        return _image_levels(images[0], scale, refinable)
    shape = pairs[0].moving
    coarsest = np.diff(shape.bounds).max() / _FEWEST_DETAILS[shape.ndim - 1]
    refinements = _halvings(coarsest, scale) if refinable else 0
    return [
        Level(k < refinements, 0.0, 2.0**k, _SHAPE_ITERATIONS) for k in range(max(refinements, 2), -1, -1)
    ]


def _image_levels(image: Image, scale: float, refinable: bool) -> list[Level]:
    axis, native = image.ndim - 1, sample_spacing(image)
    size = native * image.grid.size ** (1 / image.ndim)
    refinements = _halvings(size / _FEWEST_DETAILS[axis], scale) if refinable else 0
    finest = min(size / _MOST_SAMPLES[axis], scale / 2)
    finest = finest if finest > 1.2 * native else native
    # A space finer than two samples takes its last levels on the same images.
    extra = min(refinements, _halvings(2 * finest, scale))
    shrinkings = _halvings(size / _FEWEST_SAMPLES[axis], finest)
    samples = (size / finest) ** image.ndim
    levels, is_large = [], image.ndim == 3 and samples > _LARGE_VOLUME
    for k in range(max(refinements, shrinkings + extra), -1, -1):
        spacing = finest * 2 ** min(max(k - extra, 0), shrinkings)
        cost = (size / spacing) ** image.ndim + _OVERHEAD
        iterations, tolerance = _effort(
            min(samples, _SAMPLES[0]) if cost < _SMALL_PART * samples and not is_large else samples
        )
        levels.append(
            Level(
                refine=k < refinements,
                spacing=spacing,
                blur=2.0**k,
                iterations=round(iterations * (_THOROUGH if extra or not refinable else 1)),
                tolerance=tolerance if k > extra else _LAST_TOLERANCE,
                hurried=is_large and k < refinements,
                trust=_TRUSTING if is_large and k < extra else 1.0,
            )
        )
    return levels


def _effort(samples: float) -> tuple[float, float]:
    place, knots = math.log(samples), np.log(_SAMPLES)
    return float(np.interp(place, knots, _ITERATIONS)), float(np.interp(place, knots, _TOLERANCES))


def _halvings(large: float, small: float) -> int:
    return max(0, math.floor(math.log2(large / small) + 0.3)) if large > 0 else 0
