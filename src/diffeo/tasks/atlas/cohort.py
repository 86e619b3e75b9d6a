"""Sums over subjects that come out the same, bit for bit, however the work is shared.

Subjects are the leaves of a fixed binary tree. A job takes a whole subtree, and every sum follows the tree.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, device_namespace, namespace
from diffeo.losses.loss import Loss
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.matching import Matching, matching
from diffeo.tasks.workers import Workers

_BATCH_SAMPLES = {"cpu": 2**16, "cuda": 2**24}
_HEAVY_SAMPLES = 2**21
_BYTES_A_SAMPLE = 16  # What a loss keeps of each value.
_DEFAULT_CACHE_MEGABYTES = {"cpu": 512, "cuda": 8192}


class Tally(NamedTuple):
    """What a range of subjects gives: arrays with a row for each, and arrays summed over them."""

    rows: tuple[Array, ...] = ()
    sums: tuple[Array, ...] = ()

    def join(self, other: "Tally") -> "Tally":
        rows = (namespace(a).concatenate([a, b]) for a, b in zip(self.rows, other.rows, strict=True))
        return Tally(tuple(rows), tuple(a + b for a, b in zip(self.sums, other.sums, strict=True)))


def tree_sum(rows: Array) -> Array:
    """The sum over a batch, in the order in which its subjects would be summed one by one."""
    if len(rows) == 1:
        return rows[0]
    level = namespace(rows).zeros((1 << (len(rows) - 1).bit_length(), *rows.shape[1:]), rows.dtype)
    level[_leaves(len(rows))] = rows
    while len(level) > 1:
        level = level[::2] + level[1::2]
    return level[0]


@cache
def _leaves(count: int) -> np.ndarray:
    """Where each row lies in a full tree, in which the zeros that fill the gaps change no sum."""
    if count == 1:
        return np.zeros(1, int)
    half_width = 1 << ((count - 1).bit_length() - 1)
    return np.concatenate([_leaves(count // 2), half_width + _leaves(count - count // 2)])


class View(NamedTuple):
    """How one level of detail sees the subjects."""

    loss: Loss
    spacing: float | None = None  # The finest detail of images, or None for all of it.
    stride: float = 1.0  # As for `matching`.
    dtype: Any = np.float32
    device: str = "cpu"


class Cohort:
    """The subjects in one view. Each process keeps as many of them loaded as its cache allows.

    `template` gives the template's grid or cells. Its values are sent with each job.
    """

    def __init__(self, subjects: Sequence[Subject], template: Data, view: View) -> None:
        self.subjects, self.template, self.view = subjects, template, view
        self.loss, self.spacing, _, self.dtype, self.device = view
        # A GPU is idle without large batches, so there images of one shape go together whatever their poses.
        are_even = all(subject.grid and subject.grid.axes is None for subject in subjects)
        self._mixes_poses = self.device == "cuda" and are_even and any(s.pose is not None for s in subjects)
        grids = [subject.grid if self._mixes_poses else subject.posed_grid for subject in subjects]
        self._runs = np.cumsum([0, *(a != b for a, b in pairwise(grids))])
        self.samples = np.cumsum([0, *(self._samples(subject) for subject in subjects)])
        self._has_gaps = any(subject.missing or subject.mask is not None for subject in subjects)
        self._cache: dict[range, Matching] = {}
        self._cached_bytes = 0

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_cache": {}, "_cached_bytes": 0}

    @property
    def xp(self) -> Any:
        return device_namespace(self.device)

    def is_batch(self, span: range) -> bool:
        samples = self.samples[span.stop] - self.samples[span.start]
        alike = self._runs[span.start] == self._runs[span.stop - 1]
        return len(span) == 1 or (alike and samples <= _BATCH_SAMPLES[self.device])

    def load(self, span: range) -> list[Data]:
        """A batch of subjects, as this view sees them."""
        if self._mixes_poses:
            return [self._on_device(self.subjects[index]) for index in span]
        loaded: list[Any] = [self.subjects[index].load() for index in span]
        if self.spacing is None or not isinstance(self.template, Image):
            return loaded
        if self._has_gaps:  # Gaps change how a whole image is shrunk.
            return [shrink(image, self.spacing) for image in loaded]
        channels = np.concatenate([image.channels(self.dtype) for image in loaded])
        small = shrink(Image(channels, loaded[0].grid, 0), self.spacing)
        parts = np.split(small.channels(), len(loaded))
        return [image.with_channels(part, small.grid) for image, part in zip(loaded, parts, strict=True)]

    def _on_device(self, subject: Subject) -> Data:
        """Shrunk before it is posed, so that its shape does not depend on its pose."""
        image: Any = replace(subject, pose=None).load()
        image = image.replace(array=self.xp.asarray(image.array))
        image = image if self.spacing is None else shrink(image, self.spacing)
        return image if subject.pose is None else image.transformed(np.linalg.inv(subject.pose))

    def matching(self, span: range) -> Matching:
        if span in self._cache:
            return self._cache[span]
        match = matching(
            self.template, self.load(span), self.loss, None, self.dtype, self.xp, self.view.stride
        )
        size = _BYTES_A_SAMPLE * (self.samples[span.stop] - self.samples[span.start])
        size += 4 * np.asarray(self.template).size
        # Subjects come round in a cycle, so evicting the oldest would never score a hit.
        if self._cached_bytes + size <= _cache_bytes(self.device):
            self._cache[span] = match
            self._cached_bytes += size
        return match

    def _samples(self, subject: Subject) -> int:
        if subject.grid is None:
            return 16 * subject.size  # A cell costs about as much as that many pixels.
        factors = np.maximum((self.spacing or 0) / subject.grid.spacing, 1)
        return int(subject.channels * subject.size / factors.prod()) + 1


Job = Callable[..., Tally]


class SharedCohort:
    """A cohort, and the workers that hold it."""

    def __init__(self, cohort: Cohort, workers: Workers) -> None:
        self.cohort, self.workers = cohort, workers
        self._handle = workers.share(cohort)

    def with_loss(self, loss: Loss) -> "SharedCohort":
        cohort = self.cohort
        return SharedCohort(
            Cohort(cohort.subjects, cohort.template, cohort.view._replace(loss=loss)), self.workers
        )

    def tally(self, job: Job, rows: Sequence[Array] = (), *common: Any) -> Tally:
        """Join `job(cohort, span, rows of that span, *common)` over batches of all subjects."""
        everyone = range(len(self.cohort.subjects))
        spans, pieces = [everyone], self.workers.pieces(self.cohort.samples[-1] > _HEAVY_SAMPLES)
        while len(spans) < min(pieces, len(everyone)):
            spans = [half for span in spans for half in (_halves(span) if len(span) > 1 else [span])]
        jobs = [(job, self._handle, span, _rows_of(rows, span), *common) for span in spans]
        done = dict(zip(spans, self.workers.map(_tally_span, jobs), strict=True))
        return _fold(everyone, done.get)


def _tally_span(job: Job, cohort: Cohort, whole: range, rows: Sequence[Array], *common: Any) -> Tally:
    def tally_batch(span: range) -> Tally | None:
        if not cohort.is_batch(span):
            return None
        return job(
            cohort, span, _rows_of(rows, range(span.start - whole.start, span.stop - whole.start)), *common
        )

    return _fold(whole, tally_batch)


def _fold(span: range, known: Callable[[range], Tally | None]) -> Tally:
    found = known(span)
    if found is not None:
        return found
    first, second = _halves(span)
    return _fold(first, known).join(_fold(second, known))


def _halves(span: range) -> tuple[range, range]:
    return span[: len(span) // 2], span[len(span) // 2 :]


def _rows_of(arrays: Sequence[Array], span: range) -> tuple[Array, ...]:
    return tuple(array[span.start : span.stop] for array in arrays)


def _cache_bytes(device: str) -> int:
    megabytes = os.environ.get("DIFFEO_CACHE_MB", str(_DEFAULT_CACHE_MEGABYTES[device]))
    if not megabytes.isdecimal():
        raise InputError(f"DIFFEO_CACHE_MB is {megabytes!r}. Set it to a whole number of megabytes.")
    return int(megabytes) * 2**20
