"""An atlas's default sizes, and its levels from coarse to fine."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data, grid_of
from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.losses.loss import Loss
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort, View
from diffeo.tasks.atlas.intensity import is_scan
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.choices import choose_scale, sample_spacing
from diffeo.tasks.workers import Workers

_MOST_HALVINGS = 3
_FEWEST_DETAILS = 2.0  # Across the data, at the coarsest level.
_SAMPLES_A_DETAIL = 4.0  # At a coarse level.
_WORKING_SAMPLES_A_DETAIL = 3.3
_FEWEST_WORKING_SAMPLES = 4096
# Of the lattice that is flowed, by dimension: at full resolution, and on shrunk images.
_NODES_A_DETAIL = {2: (2.5, 1.8), 3: (1.6, 1.4)}
_DETAILS_A_ROOT_SAMPLE = 1.3
_FEWEST_IN_PILOT = 8
_NOISE_OF_SCANS = 10.0
_PILOT_SAMPLES = 2**16


def default_scale(family: type[Space], template: Data) -> float:
    """Coarser than for a pair, so that descriptors stay short: about 1.3·√n details across n samples."""
    finest = choose_scale(None, family, [template])
    if not isinstance(template, Image) or template.ndim == 1:
        return finest
    side = template.grid.size ** (1 / template.ndim)
    return max(finest, sample_spacing(template) * np.sqrt(side) / _DETAILS_A_ROOT_SAMPLE)


def default_noise_variance(loss: Loss, examples: Sequence[Data]) -> float:
    """More than the loss's own for scans, since much of what differs between people is not their shape."""
    grid = grid_of(examples[0])
    return loss.noise_variance(examples) * (_NOISE_OF_SCANS if grid and is_scan(grid) else 1)


def coarsenings(template: Data, scale: float) -> list[int]:
    """How many times larger than `scale` the details of each level are."""
    room = np.ptp(template.bounds, axis=1).max() / (_FEWEST_DETAILS * scale)
    return [2**k for k in range(int(np.clip(np.log2(room), 0, _MOST_HALVINGS)), -1, -1)]


class Level(NamedTuple):
    """The subjects at one level of detail, whose samples are `share` of all."""

    subjects: SharedCohort
    share: float


class Levels(NamedTuple):
    subjects: Sequence[Subject]
    template: Data  # At full detail.
    loss: Loss
    noise_variance: float
    scale: float
    workers: Workers
    device: str

    @property
    def working_spacing(self) -> float | None:
        """The spacing at which large images still show all that a warp can use, or None for small ones."""
        if not isinstance(self.template, Image):
            return None
        native = sample_spacing(self.template)
        coarsest = native * (self.template.grid.size / _FEWEST_WORKING_SAMPLES) ** (1 / self.template.ndim)
        spacing = min(self.scale / _WORKING_SAMPLES_A_DETAIL, coarsest)
        return spacing if spacing > 1.3 * native else None

    def pilot(self) -> "Levels | None":
        """Enough of the subjects to choose control points by, if that is far fewer than all."""
        count = max(_FEWEST_IN_PILOT, _PILOT_SAMPLES // self.subjects[0].size)
        if len(self.subjects) < 1.5 * count:
            return None
        chosen = np.linspace(0, len(self.subjects) - 1, count).astype(int)
        return self._replace(subjects=[self.subjects[index] for index in chosen])

    def at(self, coarsening: float) -> Level:
        """The level for a space whose details are `coarsening` times the finest."""
        spacing = self.working_spacing
        if coarsening > 1:
            samples = _SAMPLES_A_DETAIL if self.template.ndim > 1 else 2 / coarsening**0.5
            spacing = coarsening * max(self.scale / samples, 0.75 * (spacing or 0))
        return self._level(
            self.loss.blurred(coarsening) if coarsening > 1 else self.loss, spacing, coarsening
        )

    def in_full(self, is_exact: bool = False) -> Level:
        """All samples. Unless `is_exact`, a lattice among them is flowed and the rest interpolated."""
        return self._level(self.loss, None, 0 if is_exact else 1)

    def _level(self, loss: Loss, spacing: float | None, coarsening: float) -> Level:
        template, share, stride = self.template, 1.0, 1.0
        if isinstance(template, Image):
            dtype, size = np.result_type(template.grid.precision, template.array.dtype), template.grid.size
            template = template if spacing is None else shrink(template, spacing)
            share = template.grid.size / size
            if template.ndim > 1 and size > _FEWEST_WORKING_SAMPLES:
                nodes = _NODES_A_DETAIL[template.ndim][spacing is not None]
                stride = coarsening * self.scale / nodes / sample_spacing(template)
        else:
            dtype = np.dtype(np.float64 if np.abs(template.bounds).max() > 1e3 * self.scale else np.float32)
        view = View(loss, spacing, stride if stride > 1.4 else 1.0, dtype, self.device)
        return Level(SharedCohort(Cohort(self.subjects, template, view), self.workers), share)
