"""DICOM: one file, or a folder that holds one series of slices."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.errors import InputError
from diffeo.io.formats import is_dicom
from diffeo.io.images.dicom_frames import Frame, frames_of, open_dicom, shape_of
from diffeo.io.medical import is_sheared, medical_image
from diffeo.io.reading import Options, check_size, listed, read_errors

# The share of the distance between slices by which one may be out of place.
_UNEVENNESS = 0.05
_SAME_PLACE = 1e-3  # Millimetres.


def read(path: Path, options: Options) -> list[Data]:
    frames = _series(path) if path.is_dir() else [*frames_of(open_dicom(path))]
    first = frames[0]
    if any(f.stored.shape != first.stored.shape or not _alike(f.steps, first.steps) for f in frames):
        raise InputError(
            "Its slices differ in size or direction, as a localizer's do. Keep those of one volume."
        )
    slices = _slices(frames)
    affine = np.eye(4)
    affine[:3] = np.column_stack([first.steps, slices[0][0].position])
    if len(slices) > 1:
        affine[:3, 2] = _step(np.array([here[0].position for here in slices]))
    world = {"itk_world": "its gantry was tilted, which ITK ignores"} if is_sheared(affine) else {}
    return [medical_image(_values(slices), affine, {"labels": False} if first.is_scan else {}, world)]


def _series(folder: Path) -> list[Frame]:
    paths = sorted(path for path in folder.iterdir() if is_dicom(path))
    if not paths:
        raise InputError("It is a folder, and holds no DICOM series. Name a file, or use diffeo.read_many.")
    frames: list[Frame] = []
    series, failures, samples = set(), [], 0
    for path in paths:
        try:
            with read_errors(path, "DICOM"):
                file: Any = open_dicom(path)
                series.add(file.get("SeriesInstanceUID"))
                samples += np.prod(shape_of(file), dtype=float)
                check_size((samples,), 8)
                frames += frames_of(file) if len(series) == 1 else []
        except InputError as error:
            failures.append((path.name, error))
    if len(series) > 1:
        raise InputError(f"It holds {len(series)} DICOM series. Give each series a folder of its own.")
    if failures:
        names, errors = zip(*failures, strict=True)
        raise InputError(f"{listed(names)} are no slices of the series. Restore or move them. {errors[0]}")
    if len(paths) > 1 and not all(frame.is_placed for frame in frames):
        raise InputError("Its slices do not say where they lie, so they are no volume. Read them one by one.")
    return frames


def _alike(steps: np.ndarray, others: np.ndarray) -> bool:
    return np.abs(steps - others)[:, :2].max() <= 1e-3 * np.abs(others[:, :2]).max()


def _slices(frames: Sequence[Frame]) -> list[list[Frame]]:
    """The frames at each place, in their order in space. Echoes and times at one place keep one order."""
    normal = np.cross(*frames[0].steps.T[:2])
    heights = np.array([frame.position for frame in frames]) @ normal / np.linalg.norm(normal)
    order = heights.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1)
    slices = [sorted((frames[k] for k in sorted(group)), key=lambda frame: frame.order) for group in groups]
    counts = sorted({len(here) for here in slices})
    if len(counts) > 1:
        raise InputError(
            f"It has {counts[0]} to {counts[-1]} frames at one place, so some are missing or repeated. "
            "Complete the series, or convert it to NIfTI."
        )
    if any(len({frame.instance for frame in here}) < len(here) for here in slices):
        raise InputError("Its slices are repeated. Keep one copy of each.")
    if any(np.ptp([frame.position for frame in here], axis=0).max() > 10 * _SAME_PLACE for here in slices):
        raise InputError("Its frames lie side by side, so they are no volume. Keep those of one volume.")
    return slices


def _step(positions: np.ndarray) -> np.ndarray:
    """From one slice to the next. With a tilted gantry, that is not along their normal."""
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    steps = np.diff(positions, axis=0)
    if np.abs(steps - step).max() > _UNEVENNESS * np.linalg.norm(step):
        gaps = np.linalg.norm(steps, axis=1)
        raise InputError(
            f"Its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some are missing or repeated. "
            "Complete the series, or convert it to NIfTI."
        )
    return step


def _values(slices: Sequence[Sequence[Frame]]) -> np.ndarray:
    """`(columns, rows, slices, channels)`, with each frame on its own scale."""
    rows, columns, samples = slices[0][0].stored.shape
    dtype = _common_type([frame for here in slices for frame in here])
    values = np.empty((len(slices), rows, columns, len(slices[0]), samples), dtype)
    for k, here in enumerate(slices):
        for channel, frame in enumerate(here):
            is_scaled = (frame.slope, frame.intercept) != (1, 0)
            values[k, :, :, channel] = (
                frame.stored * frame.slope + frame.intercept if is_scaled else frame.stored
            )
    return values.reshape(*values.shape[:3], -1).transpose(2, 1, 0, 3)


def _common_type(frames: Sequence[Frame]) -> Any:
    """One that holds every frame's values exactly."""
    stored = np.result_type(*{frame.stored.dtype for frame in frames})
    scales = np.array([(frame.slope, frame.intercept) for frame in frames])
    if (scales == (1, 0)).all():
        return stored
    if stored.kind == "f" or (scales % 1).any():
        return np.float64
    ends = (
        np.array([(frame.stored.min(), frame.stored.max()) for frame in frames]) * scales[:, :1]
        + scales[:, 1:]
    )
    return next(
        (kind for kind in (np.int16, np.int32) if np.abs(ends).max() <= np.iinfo(kind).max), np.float64
    )
