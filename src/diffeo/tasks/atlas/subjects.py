"""An atlas's subjects: checked once, then loaded on demand in the template's frame."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import io
from diffeo.data.coerce import Data, as_data, grid_of
from diffeo.data.colours import with_colours
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.shape import Shape
from diffeo.errors import DiffeoError, InputError
from diffeo.io.folders import names_of, subjects_in
from diffeo.kernels.devices import to_host
from diffeo.tasks.atlas.intensity import intensity_range, precision, rescaled
from diffeo.tasks.atlas.pixels import in_world_of
from diffeo.tasks.journal import describe
from diffeo.tasks.matching.pairs import in_order_of
from diffeo.tasks.poses.spans import known_span
from diffeo.tasks.workers import Workers


@dataclass(frozen=True)
class Subject:
    """A few facts about a subject, and how to load it."""

    source: Path | Data
    name: str
    digest: str  # Of a file's content.
    grid: Grid | None  # None for a shape.
    bounds: np.ndarray
    size: int  # Samples or points.
    missing: int  # Of those, the ones that are NaN.
    channels: int = 0
    intensities: tuple[float, float] = (0.0, 1.0)  # As stored.
    extremes: tuple[float, float] = (0.0, 1.0)
    mask: Path | Image | np.ndarray | None = None
    common_intensities: tuple[float, float] | None = None
    labels: tuple[str, ...] | None = None  # The order in which landmarks are loaded.
    pose: np.ndarray | None = None  # From the template's frame to the subject's.

    @property
    def kind(self) -> str:
        return f"{len(self.bounds)}D {'shape' if self.grid is None else 'image'}"

    @property
    def posed_grid(self) -> Grid | None:
        return (
            self.grid
            if self.grid is None or self.pose is None
            else self.grid.transformed(np.linalg.inv(self.pose))
        )

    @property
    def value_range(self) -> np.ndarray:
        """The least and greatest value, as loaded."""
        return rescaled(
            np.array(self.extremes), self.intensities, self.common_intensities or self.intensities
        )

    def load(self) -> Data:
        data = loaded(self.source)
        if isinstance(self.source, Path) and describe(data) != self.digest:
            raise InputError(f"{self.source} changed while it was in use. Run again.")
        if isinstance(data, Image):
            data = with_colours(
                data if data.grid is self.grid else data.replace(grid=self.grid), self.channels
            )
            if self.common_intensities is not None:
                values = data.channels(
                    np.result_type(*map(precision, (self.intensities, self.common_intensities)))
                )
                data = data.with_channels(rescaled(values, self.intensities, self.common_intensities))
            if self.mask is not None:
                data = _masked(data, self.mask)
        else:
            data = in_order_of(data, self.labels)
        return data if self.pose is None else data.transformed(np.linalg.inv(self.pose))


def survey(
    given: Any, mask: Any, workers: Workers, grid: Grid | None = None, like: Data | None = None
) -> list[Subject]:
    """Check every subject, and list all bad ones at once. Bare arrays take `grid`, or that of an `Image`.

    `like` is the template, if there is one already.
    """
    sources = sources_of(given, like)
    grid = grid or next((source.grid for source in sources if isinstance(source, Image)), None)
    masks = _masks_of(mask, sources)
    entries = [
        (source, absolute(m), index) for index, (source, m) in enumerate(zip(sources, masks, strict=True))
    ]
    # Subjects in memory are checked where they are.
    files = [entry for entry in entries if isinstance(entry[0], Path)]
    pieces = min(len(files), workers.pieces(is_heavy=True))
    checked = workers.map(_inspect_all, [(files[k::pieces], None) for k in range(pieces)])
    checked.append(_inspect_all([entry for entry in entries if not isinstance(entry[0], Path)], grid))
    by_index = {index: outcome for piece in checked for index, outcome in piece.items()}
    found = [by_index[index] for index in range(len(sources))]
    subjects = [outcome for outcome in found if isinstance(outcome, Subject)]
    _refuse([outcome for outcome in found if isinstance(outcome, str)] + _misfits(subjects), len(found))
    grids = [subject.grid for subject in subjects if subject.grid]
    world = grid_of(like) or next((grid for grid in grids if grid.frame != "plain"), None)
    names = names_of([subject.source for subject in subjects])
    labels = getattr(like, "labels", None) or max((subject.labels or () for subject in subjects), key=len)
    return [
        _placed(_labelled(s, labels), name or s.name, world) for s, name in zip(subjects, names, strict=True)
    ]


def check_landmark_counts(subjects: Sequence[Subject], template: Data | None) -> None:
    """List every subject whose landmarks cannot match those of the template, or of most others."""
    counts = Counter(subject.size for subject in subjects)
    usual = len(template.points) if isinstance(template, Shape) else counts.most_common(1)[0][0]
    faults = [
        f"{_label(subject.source, subject.name)} has {subject.size} landmarks, not {usual}. "
        "Give a missing one as a row of NaN, or use loss='varifold' if the points do not correspond."
        for subject in subjects
        if subject.size != usual
    ]
    _refuse(faults, len(subjects))


def _refuse(faults: list[str], total: int) -> None:
    if len(distinct := dict.fromkeys(faults)) > 1:
        raise InputError("\n  ".join([f"{len(faults)} of {total} subjects cannot be used:", *distinct]))
    if faults:
        raise InputError(faults[0])


def _labelled(subject: Subject, labels: tuple[str, ...]) -> Subject:
    """`subject` with its landmarks in the order of `labels`, where theirs and its own tell that order."""
    if subject.labels in (None, labels):
        return subject
    shape: Any = replace(subject, labels=labels).load()
    return replace(subject, labels=shape.labels, size=len(shape.points), missing=int((~shape.present).sum()))


def _placed(subject: Subject, name: str, world: Grid | None) -> Subject:
    grid = subject.grid and in_world_of(subject.grid, world)
    if grid is not None and grid is not subject.grid:
        subject = replace(subject, grid=grid, bounds=grid.bounds)
    return subject if name == subject.name else replace(subject, name=name)


def _masks_of(mask: Any, sources: list[Any]) -> list[Any]:
    first = sources[0]
    axes = first.ndim if isinstance(first, Image | np.ndarray) else np.inf
    is_stack = isinstance(mask, np.ndarray) and mask.ndim > axes
    masks = list(mask) if is_stack or isinstance(mask, list | tuple) else [mask] * len(sources)
    if len(masks) != len(sources):
        raise InputError(
            f"There are {len(masks)} masks for {len(sources)} subjects. Give one, or one for each."
        )
    return masks


def sources_of(given: Any, like: Data | None = None) -> list[Any]:
    """One entry for each subject. A file stays a path, unless it holds several."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if isinstance(given, Image | Shape) or not isinstance(given, Iterable):
        raise InputError(
            f"subjects must be a list of images, shapes or paths, or a folder, but is {given!r}."
        )
    if not (sources := subjects_in([*map(absolute, given)], like)):
        raise InputError("There are no subjects.")
    return sources


def absolute(value: Any) -> Any:
    """A path that means the same on a worker, or else `value` itself."""
    return Path(value).expanduser().absolute() if isinstance(value, str | os.PathLike) else value


def loaded(source: Any) -> Any:
    """What the file holds if `source` is a path, or else `source` itself."""
    return io.read_data(source) if isinstance(source, str | os.PathLike) else source


def _label(source: Any, name: str) -> str:
    return str(source) if isinstance(source, Path) else f"Subject {name}"


def _inspect_all(entries: list[tuple[Any, Any, int]], grid: Grid | None) -> dict[int, Subject | str]:
    outcomes: dict[int, Subject | str] = {}
    for source, mask, index in entries:
        try:
            outcomes[index] = _inspect(source, mask, index, grid)
        except DiffeoError as error:
            outcomes[index] = str(error)
    return outcomes


def _inspect(source: Any, mask: Any, index: int, grid: Grid | None) -> Subject:
    data = as_data(loaded(source), f"subjects[{index}]", grid)
    if isinstance(data, Image):
        data = data.replace(array=to_host(data.array))
    name = data.name or str(index)
    label = _label(source, name)
    facts: tuple[Path | Data, str, str] = (
        (source, name, describe(data)) if isinstance(source, Path) else (data, name, "")
    )
    grid = data.grid if isinstance(data, Image) else None
    if isinstance(data, Shape):
        if mask is not None:
            raise InputError(
                f"{label} is a shape, and masks are for images. Mark missing landmarks with NaN."
            )
        if not np.ptp(data.bounds, axis=1).any():
            raise InputError(f"{label} has all its points in one place.")
        return Subject(
            *facts, grid, data.bounds, len(data.points), int((~data.present).sum()), labels=data.labels
        )
    counted = data if mask is None else _masked(data, mask)
    intensities = intensity_range(counted, label)
    extremes = float(np.nanmin(counted.array)), float(np.nanmax(counted.array))
    missing = int(np.isnan(counted.array).sum())
    return Subject(
        *facts, grid, known_span(data), data.grid.size, missing, data.n_channels, intensities, extremes, mask
    )


def _misfits(subjects: list[Subject]) -> list[str]:
    """What is wrong with each subject that is unlike most."""

    def sort_of(subject: Subject) -> str:
        if subject.grid is None or (subject.grid.frame == "picture" and subject.channels <= 4):
            return subject.kind
        return subject.kind + (f" with {subject.channels} channels" if subject.channels > 1 else "")

    usual = max((counts := Counter(map(sort_of, subjects))), key=counts.__getitem__, default="")
    return [
        f"{_label(subject.source, subject.name)} is a {sort_of(subject)}, unlike the others, each a {usual}. "
        "All subjects must have the same dimensions and channels."
        for subject in subjects
        if sort_of(subject) != usual
    ]


def _masked(image: Image, source: Any) -> Image:
    """`image`, missing wherever the mask is zero."""
    mask = as_data(loaded(source), "mask", image.grid)
    if not isinstance(mask, Image) or mask.ndim != image.ndim:
        raise InputError(f"mask must be a {image.ndim}D image, but is {mask!r}.")
    inside = (np.nan_to_num(mask.channels()[:3]) != 0).any(axis=0)
    if (grid := in_world_of(mask.grid, image.grid)) != image.grid:
        inside = resample(inside[None, None], grid, image.grid.points()[None], "nearest", 0)
    values = image.channels(np.result_type(image.array.dtype, np.float32))
    return image.with_channels(np.where(inside.reshape(image.grid.shape), values, np.nan))
