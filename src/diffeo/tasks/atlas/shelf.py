"""Loading subjects in batches, and keeping a bounded number of them."""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.errors import InputError
from diffeo.kernels.devices import device_namespace, namespace
from diffeo.tasks.atlas.subjects import Subject

Item = TypeVar("Item")

_DEFAULT_MEGABYTES = {"cpu": 512, "cuda": 8192}
_SHELF_SHARE = 0.25  # Of that memory. The rest is for what the losses keep.


class BoundedCache:
    """Keeps what comes first, up to a share of `DIFFEO_CACHE_MB`. It is empty again when unpickled.

    Subjects come round in a cycle, so evicting the oldest would never score a hit.
    """

    def __init__(self, device: str, share: float = 1 - _SHELF_SHARE) -> None:
        megabytes = os.environ.get("DIFFEO_CACHE_MB", str(_DEFAULT_MEGABYTES[device]))
        if not megabytes.isdecimal():
            raise InputError(f"DIFFEO_CACHE_MB is {megabytes!r}. Set it to a whole number of megabytes.")
        self._settings, self._room = (device, share), share * int(megabytes) * 2**20
        self._items: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedCache, self._settings

    def get(self, key: Hashable, make: Callable[[], Item], size: Callable[[Item], int]) -> Item:
        if key in self._items:
            return self._items[key]
        item = make()
        if (taken := size(item)) <= self._room:
            self._items[key] = item
            self._room -= taken
        return item


class Shelf:
    """The subjects without details finer than `spacing`. Coarser levels start from these, not from files."""

    def __init__(self, subjects: Sequence[Subject], spacing: float | None, device: str, keeps: bool) -> None:
        self.subjects, self.spacing, self.device = subjects, spacing, device
        # A GPU is idle without large batches, so there images of one shape go together whatever their poses.
        are_even = all(subject.grid and subject.grid.axes is None for subject in subjects)
        self._poses_last = device == "cuda" and are_even and any(s.pose is not None for s in subjects)
        grids = [subject.grid if self._poses_last else subject.posed_grid for subject in subjects]
        self._runs = np.cumsum([0, *(a != b for a, b in pairwise(grids))]).tolist()
        self._has_gaps = any(subject.missing or subject.mask is not None for subject in subjects)
        self._cache = BoundedCache(device, _SHELF_SHARE * keeps)

    def are_alike(self, span: range) -> bool:
        return self._runs[span.start] == self._runs[span.stop - 1]

    def load(self, span: range, spacing: float | None, dtype: np.dtype) -> list[Any]:
        """Subjects that are alike, in the template's frame, and shrunk further to `spacing`."""
        items = [self._cache.get(k, lambda k=k: self._read(k), _bytes) for k in span]  # type: ignore[misc]
        if spacing not in (None, self.spacing) and isinstance(items[0], Image):
            # Gaps change how a whole image is shrunk.
            groups = [[item] for item in items] if self._has_gaps else [items]
            items = [small for group in groups for small in _shrunk_together(group, spacing, dtype)]
        if not self._poses_last:
            return items
        return [self.subjects[k].unposed(item) for k, item in zip(span, items, strict=True)]

    def _read(self, index: int) -> Any:
        subject = self.subjects[index]
        item: Any = (replace(subject, pose=None) if self._poses_last else subject).load()
        if self._poses_last:
            item = item.replace(array=device_namespace(self.device).asarray(item.array))
        return item if self.spacing is None else shrink(item, self.spacing)


def _shrunk_together(images: list[Image], spacing: Any, dtype: np.dtype) -> list[Image]:
    channels = namespace(images[0].array).concatenate([image.channels(dtype) for image in images])
    small = shrink(Image(channels, images[0].grid, 0), spacing)
    parts = small.channels().reshape(len(images), -1, *small.grid.shape)
    return [image.with_channels(part, small.grid) for image, part in zip(images, parts, strict=True)]


def _bytes(item: Any) -> int:
    return (item.array if isinstance(item, Image) else item.points).nbytes
