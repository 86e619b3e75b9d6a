"""From what users pass to `register` to checked pairs of data."""

import logging
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from diffeo.data.coerce import Data, as_data, grid_of
from diffeo.data.colours import with_colours
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.pyramid import shrink, upright
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io import read_data
from diffeo.kernels.devices import namespace, to_host
from diffeo.losses.landmarks import shared_landmarks
from diffeo.tasks.choices import sample_spacing

_log = logging.getLogger(__name__)
_THUMBNAIL_SIDES = (128, 80, 34)  # In 1, 2 and 3 dimensions.


@dataclass(frozen=True)
class Pair:
    """Data of one kind and dimension. A `mask` holds weights on the fixed image's grid."""

    moving: Any
    fixed: Any
    mask: Image | None = None

    def posed(self, pose: np.ndarray) -> "Pair":
        """With the fixed data carried back through `pose`, into the moving frame."""
        inverse = np.linalg.inv(pose)
        return Pair(
            self.moving, self.fixed.transformed(inverse), self.mask and self.mask.transformed(inverse)
        )

    def shrunk(self, moving_spacing: float, fixed_spacing: float) -> "Pair":
        """What the mask leaves out becomes missing, so that blurring cannot spread it."""
        fixed, mask = self.fixed, self.mask
        if mask is not None:
            values = fixed.channels(np.result_type(fixed.array.dtype, np.float32))
            fixed = fixed.with_channels(namespace(values).where(mask.channels() > 0, values, np.nan))
            mask = shrink(mask, fixed_spacing)
        return Pair(shrink(self.moving, moving_spacing), shrink(fixed, fixed_spacing), mask)

    def with_side(self, side: int) -> "Pair":
        """Both images shrunk to about `side` samples along each axis, if they have more."""
        images = self.moving, self.fixed
        return self.shrunk(
            *(sample_spacing(i) * max(1.0, i.grid.size ** (1 / i.ndim) / side) for i in images)
        )

    @cached_property
    def thumbnail(self) -> "Pair":
        """Images that are just large enough to judge a pose by."""
        return self.with_side(_THUMBNAIL_SIDES[self.moving.ndim - 1])

    def ready(self, xp: Any) -> "Pair":
        """On the device of `xp`, in a form that does not depend on how the data were stored."""
        if isinstance(self.moving, Shape):
            return replace(self, fixed=in_order_of(self.fixed, self.moving.labels))
        images: list[Any] = [self.moving, self.fixed, self.mask]
        counts = {image.n_channels for image in images[:2]}
        if (
            len(counts) > 1
            and max(counts) <= 4
            and all(image.grid.frame == "picture" for image in images[:2])
        ):
            images[:2] = (with_colours(image, 3 if min(counts) > 2 else 1) for image in images[:2])
        return Pair(*(image and upright(_on_device(image, xp)) for image in images))

    @property
    def missing(self) -> int:
        """How many samples of either image, or how many landmarks, the loss leaves out."""
        if isinstance(self.moving, Image):
            return sum(int((~np.isfinite(i.channels())).any(axis=0).sum()) for i in (self.moving, self.fixed))
        if len(self.moving.points) == len(self.fixed.points):
            return int((~shared_landmarks(self.moving, self.fixed)).sum())
        return int((~self.moving.present).sum() + (~self.fixed.present).sum())


def checked_pairs(moving: Any, fixed: Any, mask: Any = None) -> list[Pair]:
    """One pair, or one for each item if both are lists of data, such as an image and its landmarks."""
    sources, targets = _parts(moving), _parts(fixed)
    if len(sources) != len(targets):
        raise InputError(f"moving has {len(sources)} parts and fixed has {len(targets)}. Give both the same.")
    pairs = [_checked_pair(*items) for items in zip(sources, targets, strict=True)]
    if len(dimensions := {pair.moving.ndim for pair in pairs}) > 1:
        raise InputError(f"The parts of the data are in {sorted(dimensions)} dimensions. Use one.")
    if mask is None:
        return pairs
    if not any(isinstance(pair.fixed, Image) for pair in pairs):
        raise InputError("mask selects samples of an image. Mark the points to leave out with NaN instead.")
    return [replace(p, mask=mask_on(p.fixed, mask)) if isinstance(p.fixed, Image) else p for p in pairs]


def items_of(pairs: list[Pair]) -> list[Data]:
    return [item for pair in pairs for item in (pair.moving, pair.fixed)]


def mask_on(fixed: Image, mask: Any) -> Image:
    """Weights from 0 to 1 on the grid of `fixed`. A mask on another grid is read by world position."""
    given = as_data(loaded(mask), "mask", fixed.grid)
    if not isinstance(given, Image) or given.ndim != fixed.ndim:
        raise InputError(f"mask must be a {fixed.ndim}-dimensional image like fixed, but is {given!r}.")
    _check_frames(given, fixed, "mask")
    weights = mask_weights(given)
    if given.grid != fixed.grid:
        found = resample(
            weights[None, None], given.grid.seen_from(fixed.grid), fixed.grid.points()[None], "nearest", 0.0
        )
        weights = found.reshape(fixed.grid.shape)
    if not weights.any():
        raise InputError(
            f"mask selects no sample of fixed. It spans {given.bounds.round(3).tolist()}, "
            f"and fixed {fixed.bounds.round(3).tolist()}."
        )
    return Image(weights, fixed.grid)


def mask_weights(mask: Image) -> np.ndarray:
    """From 0 to 1, on the mask's own grid. Labels and 8-bit masks select, and only fractions weigh."""
    levels = np.nan_to_num(to_host(mask.channels()[:3]).astype(np.float32), posinf=0, neginf=0)
    if levels.min() < 0:
        raise InputError(
            f"mask holds values down to {levels.min():g}, which may mean inside or outside. "
            "Use 0 for what to leave out, and positive values for what counts."
        )
    weights = levels.max(axis=0)
    return (weights > 0).astype(np.float32) if weights.max() > 1 else weights


def _parts(value: Any) -> list[Any]:
    listed = isinstance(value, list | tuple)
    several = listed and any(isinstance(item, Image | Shape | str | os.PathLike) for item in value)
    return [loaded(item) for item in (value if several else [value])]


def loaded(value: Any) -> Any:
    """What the file holds if `value` is a path, or else `value` itself."""
    return read_data(value) if isinstance(value, str | os.PathLike) else value


def _checked_pair(moving: Any, fixed: Any) -> Pair:
    moving, fixed = as_data(moving, "moving", grid_of(fixed)), as_data(fixed, "fixed", grid_of(moving))
    if isinstance(moving, Image) != isinstance(fixed, Image):
        raise InputError(f"moving is {moving!r} and fixed is {fixed!r}. Pass two images, or two shapes.")
    if moving.ndim != fixed.ndim:
        raise InputError(f"moving is {moving.ndim}-dimensional, but fixed is {fixed.ndim}-dimensional.")
    for name, item in (("moving", moving), ("fixed", fixed)):
        _check_content(item, f"{name} ({item.name})" if item.name else name)
    if isinstance(moving, Image) and isinstance(fixed, Image):
        _check_frames(moving, fixed, "moving")
        moving = moving.replace(grid=moving.grid.seen_from(fixed.grid))
    return Pair(moving, fixed)


def _check_frames(image: Image, fixed: Image, name: str) -> None:
    """A picture's (x, y) is an index grid's (row, column) mirrored, which no warp can undo."""
    grids = {item.grid.frame: item.grid for item in (image, fixed)}
    if set(grids) == {"picture", "plain"} and np.array_equal(grids["plain"].affine, np.eye(3)):
        raise InputError(
            f"Of {name} and fixed, one is a picture, whose world is (x, y), and the other lies at its "
            "(row, column) indices. Make that one with diffeo.Image.picture(array)."
        )


def _check_content(item: Data, name: str) -> None:
    if isinstance(item, Shape):
        if not item.present.any():
            raise InputError(f"Every point of {name} is missing (NaN).")
        report_missing_vertices(item, name)
        return
    channels = item.channels().reshape(item.n_channels, -1)
    if channels.dtype.kind == "f" and not (present := np.isfinite(channels)).all():
        channels = [channel[kept] for channel, kept in zip(channels, present, strict=True) if kept.any()]
    if len(channels) == 0:
        raise InputError(f"Every value of {name} is NaN or infinite, so there is nothing to match.")
    if all(channel.min() == channel.max() for channel in channels):
        raise InputError(f"{name} is constant ({float(channels[0][0]):g}), so there is nothing to match.")


def report_missing_vertices(shape: Shape, name: str) -> None:
    if shape.cells is not None and not (present := shape.present).all():
        counts = (~present).sum(), (~present[shape.cells].all(axis=1)).sum(), len(shape.cells)
        _log.info("%s has NaN at %d of its vertices, so %d of its %d cells are left out.", name, *counts)


def _on_device(image: Image, xp: Any) -> Image:
    array = to_host(image.array) if xp is np else image.array
    return image.replace(array=xp.asarray(array))


def in_order_of(shape: Shape, labels: tuple[str, ...] | None) -> Shape:
    """Landmarks put in the order of another set's `labels`, if those include all of theirs."""
    if shape.labels is None or labels is None or shape.cells is not None or shape.labels == labels:
        return shape
    own, wanted = set(shape.labels), set(labels)
    unique = len(own) == len(shape.labels) and len(wanted) == len(labels)
    # Programs number points as they are placed, so a shorter list of numbers does not say which is missing.
    numbered = all(label[-1:].isdecimal() for label in own | wanted)
    if not unique or not (own == wanted or (not numbered and (own < wanted or wanted < own))):
        return shape
    points = dict(zip(shape.labels, shape.points, strict=True))
    absent = np.full(shape.ndim, np.nan)
    return Shape([points.get(k, absent) for k in labels], None, labels, shape.name, shape.frame)
