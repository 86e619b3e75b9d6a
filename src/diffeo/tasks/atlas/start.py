"""Where the template starts: its grid, and its values or points."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.losses.landmarks import Landmarks
from diffeo.losses.loss import Loss
from diffeo.tasks.atlas.averaging import mean_of
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort, View
from diffeo.tasks.atlas.frame import examples
from diffeo.tasks.atlas.shelf import Shelf
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.atlas.template import template_values
from diffeo.tasks.workers import Workers

_ALIGNED = 2  # NIfTI's code for a space that is neither a scanner's nor a standard one.


def first_template(
    subjects: Sequence[Subject], loss: Loss, workers: Workers, grid: Grid | None, dtype: np.dtype
) -> Data:
    """The mean of images and of landmarks; the medoid of shapes whose points do not correspond."""
    first = subjects[0].load().replace(name="template")
    if isinstance(first, Image):
        grid = grid or _common_grid(subjects)
        dtype = np.result_type(grid.precision, dtype)
        blank = first.with_channels(np.zeros((first.n_channels, *grid.shape), dtype), grid)
        shelf = Shelf(subjects, None, "cpu", keeps=False)
        return mean_of(SharedCohort(Cohort(shelf, blank, View(loss, dtype)), workers)).image
    if not isinstance(loss, Landmarks):
        # A subject's own values and header do not describe the template.
        candidates = [_without_gaps(shape.bare()) for shape in examples(subjects) if isinstance(shape, Shape)]
        return _medoid(candidates, loss).replace(name="template")
    shapes: list[Any] = [subject.load() for subject in subjects]
    loss.bind(first, shapes, None, np.float64, np)  # Refuses counts that differ.
    return first.replace(points=np.ma.masked_invalid(shapes).mean(axis=0).filled(np.nan)).bare()


def _without_gaps(shape: Shape) -> Data:
    """The shape without its missing points and their cells."""
    present, cells = shape.present, shape.cells
    if present.all():
        return shape
    if cells is not None:
        cells = (np.cumsum(present) - 1)[cells[present[cells].all(axis=1)]]
    return Shape(shape.points[present], cells, frame=shape.frame)


def _common_grid(subjects: Sequence[Subject]) -> Grid:
    """The subjects' own grid if they share one. Else one as fine as their median, which covers them all."""
    grids = [grid for subject in subjects if (grid := subject.posed_grid)]
    if len(set(grids)) == 1:
        return _as_written(grids[0], subjects[0].grid or grids[0], subjects)
    if grids[0].ndim == 1 and any(subject.pose is not None for subject in subjects):
        spans = [np.linalg.solve(s.pose, [s.bounds[0], [1, 1]])[0] for s in subjects if s.pose is not None]
        return Grid.spanning(
            np.median(spans, axis=0), [int(np.median([s.size - s.missing // s.channels for s in subjects]))]
        )
    nearest = min(
        subjects,
        key=lambda s: 0 if s.pose is None else np.abs(s.pose[:-1, :-1] - np.eye(len(s.bounds))).sum(),
    )
    reference = nearest.grid or grids[0]
    directions = reference.affine[:-1, :-1] / np.linalg.norm(reference.affine[:-1, :-1], axis=0)
    volumes = [np.prod(subject.grid.spacing) for subject in subjects if subject.grid]
    zoom = (np.median(volumes) / np.prod(reference.spacing)) ** (1 / reference.ndim)
    is_picture = reference.frame == "picture"  # Whole pixels keep its calibration.
    spacing = reference.spacing * (1 if is_picture else zoom)
    corners = np.array([grid.to_world(list(product(*[(0, n - 1) for n in grid.shape]))) for grid in grids])
    local = corners @ np.linalg.inv(directions).T
    # Poses tilt the boxes, and their outermost corners hold nothing that the others share.
    choose = np.min if all(subject.pose is None for subject in subjects) else np.median
    low, high = choose(local.min(axis=1), axis=0), -choose(-local.max(axis=1), axis=0)
    shape = np.ceil((high - low) / spacing - 1e-3).astype(int) + 1
    turn = np.eye(reference.ndim + 1)
    turn[:-1, :-1] = directions
    high = np.where(is_picture | (shape == 1), low + spacing * np.maximum(shape - 1, 1), high)
    grid = Grid.spanning(np.stack([low, high], axis=1), shape).replace(frame=reference.frame)
    return _as_written(grid.transformed(turn), reference, subjects)


def _as_written(grid: Grid, reference: Grid, subjects: Sequence[Subject]) -> Grid:
    """The template's grid with the facts of `reference` that hold for the template's own file too."""
    header = {key: fact for key, fact in reference.header.items() if key != "qform"}
    if "space" in header:
        codes = {next(filter(None, s.grid.header.get("space", ())), 0) for s in subjects if s.grid}
        header["space"] = (codes.pop() if len(codes) == 1 else _ALIGNED,) * 2
    if not isinstance(header.get("itk_world"), str):
        header.pop("itk_world", None)
        if grid.frame == "picture":  # Its file has no origin.
            header["itk_world"] = reference.itk_world() @ reference.affine @ grid.inverse_affine
    return grid.replace(header=header)


def _medoid(shapes: list[Data], loss: Loss) -> Data:
    def total_mismatch(shape: Data) -> float:
        points = np.repeat(template_values(shape, np.dtype(np.float32))[None], len(shapes), axis=0)
        return loss.bind(shape, shapes, None, np.float32, np)(points)[0].sum()

    return min(shapes, key=total_mismatch)
