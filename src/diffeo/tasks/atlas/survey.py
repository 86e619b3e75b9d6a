"""Checking every subject before the long work starts, and listing all bad ones at once."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data, as_data, grid_of
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import DiffeoError, InputError
from diffeo.io.folders import names_of, subjects_in
from diffeo.kernels.devices import on_gpu, to_host
from diffeo.tasks.atlas.intensity import inspect_values
from diffeo.tasks.atlas.pixels import has_colours, in_world_of
from diffeo.tasks.atlas.subjects import Subject, absolute, masked
from diffeo.tasks.journal import describe
from diffeo.tasks.matching.pairs import loaded, report_missing_vertices
from diffeo.tasks.poses.spans import known_span
from diffeo.tasks.workers import Workers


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
    pieces = min(len(files), workers.pieces())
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
    if isinstance(data, Image) and on_gpu(data.array):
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
        report_missing_vertices(data, label)
        return Subject(
            *facts, grid, data.bounds, len(data.points), int((~data.present).sum()), labels=data.labels
        )
    intensities, extremes, missing = inspect_values(data if mask is None else masked(data, mask), label)
    return Subject(
        *facts, grid, known_span(data), data.grid.size, missing, data.n_channels, intensities, extremes, mask
    )


def _misfits(subjects: list[Subject]) -> list[str]:
    """What is wrong with each subject that is unlike most."""

    def sort_of(subject: Subject) -> str:
        if subject.grid is None or has_colours(subject.grid, subject.channels):
            return subject.kind
        return subject.kind + (f" with {subject.channels} channels" if subject.channels > 1 else "")

    usual = max((counts := Counter(map(sort_of, subjects))), key=counts.__getitem__, default="")
    return [
        f"{_label(subject.source, subject.name)} is a {sort_of(subject)}, unlike the others, each a {usual}. "
        "All subjects must have the same dimensions and channels."
        for subject in subjects
        if sort_of(subject) != usual
    ]
