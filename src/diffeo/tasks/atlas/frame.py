"""The template's frame: each subject's pose in it, and one scale of intensity."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.kernels.devices import device_namespace
from diffeo.losses import SSD, Landmarks, Loss, Robust
from diffeo.tasks.atlas.intensity import common_range, median_range
from diffeo.tasks.atlas.pixels import counts_samples, median_grid
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.poses.find import find_pose
from diffeo.tasks.poses.spans import SPAN_POSES, best_overlay
from diffeo.tasks.procrustes import generalized_procrustes
from diffeo.tasks.workers import Workers

_MOST_EXAMPLES = 8
_EXAMPLE_SAMPLES = 2**22
_MOST_COMPARED = 40


def standardised(subjects: list[Subject]) -> list[Subject]:
    """Images with one set of channels, and in one unit if they came in several."""
    grid = subjects[0].grid
    if grid is None:
        return subjects
    counts = Counter(subject.channels for subject in subjects)
    channels = subjects[0].channels if len(counts) == 1 else 3 if max(counts) > 2 else 1
    common = common_range([subject.intensities for subject in subjects], grid)
    if grid.ndim == 1 and all(low == high for low, high in (subject.extremes for subject in subjects)):
        raise InputError("Every series is constant, so there is nothing to align.")
    if common is None and len(counts) == 1:
        return subjects
    return [replace(subject, channels=channels, common_intensities=common) for subject in subjects]


def exposed_alike(subjects: list[Subject], loss: Loss) -> list[Subject]:
    """Under a loss that ignores exposure, images at one exposure, or their mean would show seams."""
    grid = subjects[0].grid
    if grid is None or grid.ndim == 1 or isinstance(loss, SSD | Robust):
        return subjects
    common = median_range([subject.intensities for subject in subjects])
    return [replace(subject, common_intensities=common) for subject in subjects]


def examples(subjects: Sequence[Subject]) -> list[Data]:
    """A few subjects from across the list, to choose defaults by."""
    count = np.clip(_EXAMPLE_SAMPLES // subjects[0].size, 2, min(_MOST_EXAMPLES, max(2, len(subjects))))
    return [subjects[index].load() for index in np.linspace(0, len(subjects) - 1, count).astype(int)]


def poses_from(
    reference: Data, subjects: Sequence[Subject], align: str, loss: Loss, workers: Workers, device: str
) -> np.ndarray:
    """`(n, ndim + 1, ndim + 1)`: the matrices that carry `reference` onto each subject."""
    if align == "none":
        return np.tile(np.eye(reference.ndim + 1), (len(subjects), 1, 1))
    if align in SPAN_POSES:
        return _span_poses(reference.bounds, subjects, align)
    pieces = np.array_split(np.arange(len(subjects)), min(len(subjects), workers.pieces()))
    handle = workers.share(reference)
    jobs = [(handle, tuple(subjects[k] for k in piece), align, loss, device) for piece in pieces]
    return np.concatenate(workers.map(_find_poses, jobs))


def central_poses(
    subjects: Sequence[Subject], align: str, loss: Loss, workers: Workers, device: str
) -> np.ndarray:
    """Poses from a frame in which the subjects have their mean size and proportions."""
    if isinstance(loss, Landmarks) and align in ("rigid", "similarity"):
        return generalized_procrustes([subject.load() for subject in subjects], align == "similarity").poses
    if align in SPAN_POSES:
        grid = overlay_grid(subjects, align)
        return _span_poses(
            grid.bounds if grid else np.mean([s.bounds for s in subjects], axis=0), subjects, align
        )
    extents = np.log([np.ptp(subject.bounds, axis=1).sum() for subject in subjects])
    reference = subjects[np.abs(extents - np.median(extents)).argmin()].load()
    poses = poses_from(reference, subjects, align, loss, workers, device)
    if align in ("none", "rigid"):
        return poses
    _, stretches, axes = np.linalg.svd(poses[:, :-1, :-1])
    undo = np.eye(reference.ndim + 1)
    undo[:-1, :-1] = np.linalg.inv(np.einsum("nki,nk,nkj->ij", axes, stretches, axes) / len(poses))
    centre = reference.bounds.mean(axis=1)
    undo[:-1, -1] = centre - undo[:-1, :-1] @ centre
    return poses @ undo


def overlay(subjects: Sequence[Subject]) -> str:
    """How signals of unequal spans, or pictures of unequal sizes, are laid over each other."""
    are_pictures = subjects[0].kind == "2D image" and all(counts_samples(s.grid) for s in subjects)
    by_span = {subject.bounds.tobytes(): subject for subject in subjects}
    if not (are_pictures or subjects[0].kind == "1D image") or len(by_span) == 1:
        return "none"
    if not all(np.ptp(subject.bounds, axis=1).all() for subject in subjects):
        return "none"
    # Pictures may be large, and a few of another size must not be missed.
    few = [*by_span.values()] if are_pictures else subjects
    step = -(-len(few) // (_MOST_EXAMPLES if are_pictures else _MOST_COMPARED))
    images: list[Any] = [subject.load() for subject in few[::step]]
    return best_overlay(images)


def overlay_grid(subjects: Sequence[Subject], align: str) -> Grid | None:
    """The template's grid for overlaid pictures: whole pixels, so that a picture file can hold it."""
    if align not in SPAN_POSES or subjects[0].kind != "2D image":
        return None
    return median_grid([subject.grid for subject in subjects if subject.grid])


def overlay_pose(template: Image, subject: Subject) -> np.ndarray:
    """The pose of a new picture or bare signal whose size the atlas has not met."""
    if template.ndim < 3 and subject.grid != template.grid and counts_samples(subject.grid):
        image: Any = subject.load()
        if (align := best_overlay([template, image])) != "none":
            return SPAN_POSES[align](template.bounds, subject.bounds)
    return np.eye(template.ndim + 1)


def posed(subjects: Sequence[Subject], poses: np.ndarray) -> list[Subject]:
    moves = (poses != np.eye(poses.shape[1])).any(axis=(1, 2))
    return [
        replace(s, pose=pose) if it_moves else s
        for s, pose, it_moves in zip(subjects, poses, moves, strict=True)
    ]


def _span_poses(span: np.ndarray, subjects: Sequence[Subject], align: str) -> np.ndarray:
    if flat := [subject.name for subject in subjects if not np.ptp(subject.bounds, axis=1).all()]:
        raise InputError(f"{flat[0]} is one sample long, so the template cannot be laid over it.")
    return np.stack([SPAN_POSES[align](span, subject.bounds) for subject in subjects])


def _find_poses(
    reference: Image | Shape, subjects: Sequence[Subject], align: str, loss: Loss, device: str
) -> np.ndarray:
    # Images find their pose by the loss that suits poses, which need not be the atlas's.
    options = {"loss": loss} if isinstance(reference, Shape) else {}
    xp = device_namespace(device)
    return np.stack([find_pose(reference, subject.load(), align, xp=xp, **options) for subject in subjects])
