"""An atlas's levels of detail, from coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.losses.loss import Loss
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort, View
from diffeo.tasks.atlas.shelf import Shelf
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.choices import choose_precision, sample_spacing
from diffeo.tasks.workers import Workers

_MOST_HALVINGS = 3
_FEWEST_DETAILS = 2.0  # Across the data, at the coarsest level.
_WORKING_SAMPLES = 36  # In one detail of the space, at the level where most of the work is done.
_COARSE_SAMPLES, _SHARP_SAMPLES = 4.0, 12.0  # Across one detail: at least, at coarse levels, and at the last.
_SMALL_IMAGE = 4096  # Samples. Such an image is neither shrunk for work nor flowed on a lattice.
_WORTH_SHRINKING = 1.3
# Of the lattice that is flowed, by dimension: at full resolution, and on shrunk images.
_NODES_A_DETAIL = {2: (2.5, 1.8), 3: (1.6, 1.4)}
_LEAST_STRIDE = 1.4
_FEWEST_IN_PILOT, _PILOT_SAMPLES = 8, 2**16


class Level(NamedTuple):
    """The subjects at one level of detail, whose samples are `share` of all."""

    subjects: SharedCohort
    share: float

    def weight(self, noise_variance: float) -> float:
        """The factor that makes the loss a negative log-likelihood. A sample here stands for several."""
        return 0.5 / (noise_variance * self.share)


@dataclass(frozen=True)
class Levels:
    """`template` is at full detail, and `scale` is that of the finest space."""

    subjects: Sequence[Subject]
    template: Data
    loss: Loss
    scale: float
    workers: Workers
    device: str
    _latest: list[Level] = field(default_factory=list, init=False)

    @cached_property
    def coarsenings(self) -> list[int]:
        """How many times larger than `scale` the details of each level are."""
        room = np.ptp(self.template.bounds, axis=1).max() / (_FEWEST_DETAILS * self.scale)
        return [2**k for k in range(int(np.clip(np.log2(room), 0, _MOST_HALVINGS)), -1, -1)]

    def pilot(self) -> np.ndarray | None:
        """The indices of enough subjects to choose control points by, if that is far fewer than all."""
        total, count = len(self.subjects), max(_FEWEST_IN_PILOT, _PILOT_SAMPLES // self.subjects[0].size)
        if total < 1.5 * count:
            return None
        # One from each stretch of the list, and at no fixed stride, since lists may alternate between groups.
        edges = np.arange(count + 1) * total // count
        return np.random.default_rng(0).integers(edges[:-1], edges[1:])

    def among(self, indices: np.ndarray) -> "Levels":
        return replace(self, subjects=[self.subjects[index] for index in indices])

    def around(self, template: Data, scale: float) -> "Levels":
        """The same subjects, of which those that are loaded stay so."""
        levels = replace(self, template=template, scale=scale)
        vars(levels)["_shelf"] = self._shelf
        return levels

    def at(self, coarsening: int) -> Level:
        """The level for a space whose details are `coarsening` times the finest."""
        spacing = self._spacing_for(self._working_samples)
        if coarsening == 1:
            return self._level(self.loss, spacing, self.scale)
        # Signals are blurred more, since their features may lie many details apart.
        samples = _COARSE_SAMPLES if self.template.ndim > 1 else 2 / coarsening**0.5
        if spacing is not None and self.template.ndim > 1:
            samples = max(samples, self.scale / spacing)
        spacing = coarsening * self.scale / samples
        return self._level(self.loss.blurred(coarsening), spacing, coarsening * self.scale)

    def sharp(self) -> Level:
        """All the detail that can still tell where a warp should go."""
        return self._level(self.loss, self._shelf.spacing, self.scale)

    def exact(self) -> Level:
        """All samples, and each of them flowed."""
        return self._level(self.loss, None, 0.0)

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(
            self.subjects,
            self._spacing_for(max(_SHARP_SAMPLES, self._working_samples)),
            self.device,
            keeps=True,
        )

    @property
    def _working_samples(self) -> float:
        return _WORKING_SAMPLES ** (1 / self.template.ndim)

    @cached_property
    def _dtype(self) -> np.dtype:
        return choose_precision([self.template])

    def _spacing_for(self, samples_a_detail: float) -> float | None:
        """None if the data are about that coarse already."""
        if not isinstance(self.template, Image):
            return None
        native = sample_spacing(self.template)
        coarsest = native * (self.template.grid.size / _SMALL_IMAGE) ** (1 / self.template.ndim)
        spacing = min(self.scale / samples_a_detail, coarsest)
        return spacing if spacing > _WORTH_SHRINKING * native else None

    def _level(self, loss: Loss, spacing: float | None, detail: float) -> Level:
        """Large images flow only a lattice that is fine enough for `detail`, and interpolate the rest."""
        template, share, stride, shelf = self.template, 1.0, 1.0, self._shelf
        if isinstance(template, Image):
            size = template.grid.size
            template = template if spacing is None else shrink(template, spacing)
            share = template.grid.size / size
            if template.ndim > 1 and size > _SMALL_IMAGE:
                nodes = _NODES_A_DETAIL[template.ndim][bool(spacing != shelf.spacing)]
                stride = detail / nodes / sample_spacing(template)
        if spacing is None and shelf.spacing is not None:
            shelf = Shelf(self.subjects, None, self.device, keeps=False)
        view = View(loss, self._dtype, spacing, stride if stride > _LEAST_STRIDE else 1.0)
        # For small data the last few levels are one and the same, and need not be loaded again.
        if not self._latest or self._latest[0].subjects.cohort.view != view:
            self._latest[:] = [Level(SharedCohort(Cohort(shelf, template, view), self.workers), share)]
        return self._latest[0]
