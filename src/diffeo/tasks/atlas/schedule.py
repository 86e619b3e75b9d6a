"""An atlas's default sizes, and its levels from coarse to fine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.losses.loss import Loss
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.choices import choose_scale, sample_spacing
from diffeo.tasks.workers import Workers

_MOST_HALVINGS = 3
_FEWEST_DETAILS = 2.4  # Across the data, at the coarsest level.
_SAMPLES_A_DETAIL = 4.0  # At a coarse level.
_DETAILS_A_ROOT_SAMPLE = 1.3


def default_scale(family: type[Space], template: Data) -> float:
    """Coarser than for a pair, so that descriptors stay short: about 1.3·√n details across n samples."""
    finest = choose_scale(None, family, [template])
    if not isinstance(template, Image) or template.ndim == 1:
        return finest
    side = template.grid.size ** (1 / template.ndim)
    return max(finest, sample_spacing(template) * np.sqrt(side) / _DETAILS_A_ROOT_SAMPLE)


def coarsenings(template: Data, scale: float) -> list[int]:
    """How many times larger than `scale` the details of each level are."""
    room = np.ptp(template.bounds, axis=1).max() / (_FEWEST_DETAILS * scale)
    return [2**k for k in range(int(np.clip(np.log2(room), 0, _MOST_HALVINGS)), -1, -1)]


class Level(NamedTuple):
    """The subjects at one level of detail. Fewer samples stand for all, so each has less noise."""

    subjects: SharedCohort
    noise_variance: float


class Levels(NamedTuple):
    subjects: Sequence[Subject]
    template: Data  # At full detail.
    loss: Loss
    noise_variance: float
    scale: float
    workers: Workers
    device: str

    def at(self, coarsening: float) -> Level:
        template, loss, spacing, share = self.template, self.loss, None, 1.0
        if coarsening > 1:
            loss = loss.blurred(coarsening)
        if isinstance(template, Image):
            dtype = template.grid.precision
            if coarsening > 1:
                spacing = self.scale * coarsening / _SAMPLES_A_DETAIL
                template = shrink(template, spacing)
                share = template.grid.size / self.template.grid.size  # type: ignore[union-attr]
        else:
            far = np.abs(template.bounds).max() > 1e3 * self.scale
            dtype = np.dtype(np.float64 if far else np.float32)
        cohort = Cohort(self.subjects, template, loss, spacing, dtype, self.device)
        return Level(SharedCohort(cohort, self.workers), self.noise_variance * share)
