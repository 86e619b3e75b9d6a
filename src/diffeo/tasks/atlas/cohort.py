"""The subjects at one level of detail, and jobs that run over all of them."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array, device_namespace
from diffeo.losses.loss import Loss
from diffeo.tasks.atlas.shelf import BoundedCache, Shelf
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.atlas.tally import Tally, fold, subtrees
from diffeo.tasks.matching import Matching, matching
from diffeo.tasks.workers import Workers

_BATCH_SAMPLES = {"cpu": 2**16, "cuda": 2**24}
_JOB_SAMPLES = (2**15, 2**12, 2**12)  # Enough for a few milliseconds, in one, two and three dimensions.
_SAMPLES_A_POINT = 16  # A shape's point costs about as much as that many pixels.
_BYTES_A_SAMPLE = 24  # What a loss keeps of each value, at most.

# Takes the cohort, a batch's span, that span of each array with rows, and the common arguments.
Job: TypeAlias = Callable[..., Tally]


class View(NamedTuple):
    """How one level of detail sees the subjects."""

    loss: Loss
    dtype: np.dtype
    spacing: float | None = None  # The finest detail of images, or None for all of it.
    stride: float = 1.0  # As for `matching`.


class Cohort:
    """The subjects in one view. `template` gives the template's grid or cells; jobs are sent its values."""

    def __init__(self, shelf: Shelf, template: Data, view: View) -> None:
        self.shelf, self.template, self.view = shelf, template, view
        self.samples = np.cumsum([0, *map(self._samples_of, shelf.subjects)]).tolist()
        self._cache = BoundedCache(shelf.device)

    def __len__(self) -> int:
        return len(self.shelf.subjects)

    @property
    def xp(self) -> Any:
        return device_namespace(self.shelf.device)

    def is_batch(self, span: range) -> bool:
        fits = self._samples_in(span) <= _BATCH_SAMPLES[self.shelf.device]
        return len(span) == 1 or (fits and self.shelf.are_alike(span))

    def stacks(self, span: range) -> list[tuple[Grid, Array]]:
        """For each run of images with one grid, that grid and their `(batch, channels, *shape)` values."""

        def prepare() -> list[tuple[Grid, Array]]:
            xp, dtype = self.xp, self.view.dtype
            runs = groupby(self._load(span), lambda image: image.grid)
            return [
                (grid, xp.stack([xp.asarray(i.channels_first, dtype) for i in run])) for grid, run in runs
            ]

        size = self.view.dtype.itemsize * self._samples_in(span)
        return self._cache.get(("stacks", span), prepare, lambda _: size) if len(span) > 1 else prepare()

    def matching(self, span: range) -> Matching:
        def prepare() -> Matching:
            loss, dtype, _, stride = self.view
            return matching(self.template, self._load(span), loss, None, dtype, self.xp, stride)

        return self._cache.get(span, prepare, lambda _: _BYTES_A_SAMPLE * self._samples_in(span))

    def _load(self, span: range) -> list[Any]:
        return self.shelf.load(span, self.view.spacing, self.view.dtype)

    def _samples_in(self, span: range) -> int:
        return self.samples[span.stop] - self.samples[span.start]

    def _samples_of(self, subject: Subject) -> int:
        if subject.grid is None:
            return _SAMPLES_A_POINT * subject.size
        shrinkage = np.maximum(self.view.spacing / subject.grid.spacing, 1).prod() if self.view.spacing else 1
        return int(subject.channels * subject.size / shrinkage) + 1


class SharedCohort:
    """A cohort, and the workers that hold it."""

    def __init__(self, cohort: Cohort, workers: Workers) -> None:
        self.cohort, self.workers = cohort, workers
        self._handle = workers.share(cohort)

    def tally(self, job: Job, rows: Sequence[Array] = (), *common: Any) -> Tally:
        """Join what `job` gives for batches of all subjects."""
        everyone = range(len(self.cohort))
        most = self.cohort.samples[-1] / _JOB_SAMPLES[self.cohort.template.ndim - 1]
        spans = subtrees(everyone, self.workers.pieces(most))
        jobs = [(job, self._handle, span, _rows_in(rows, span), *common) for span in spans]
        return fold(everyone, dict(zip(spans, self.workers.map(_tally_span, jobs), strict=True)).get)


def _tally_span(job: Job, cohort: Cohort, whole: range, rows: Sequence[Array], *common: Any) -> Tally:
    def tally_batch(span: range) -> Tally | None:
        return (
            job(cohort, span, _rows_in(rows, span, whole.start), *common) if cohort.is_batch(span) else None
        )

    return fold(whole, tally_batch)


def _rows_in(arrays: Sequence[Array], span: range, first: int = 0) -> tuple[Array, ...]:
    return tuple(array[span.start - first : span.stop - first] for array in arrays)
