"""Building an atlas, from the checks of its input to its result."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diffeo import __version__
from diffeo.data.coerce import Data, as_data
from diffeo.data.colours import with_colours
from diffeo.data.image import Image
from diffeo.data.pyramid import filled
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.kernels.threads import serial_blas
from diffeo.losses.landmarks import Landmarks
from diffeo.losses.loss import Loss
from diffeo.progress import Listener, Progress
from diffeo.spaces.space import Space
from diffeo.tasks.atlas import frame
from diffeo.tasks.atlas.alignment import encode_roughly
from diffeo.tasks.atlas.defaults import default_loss, default_noise_variance, default_scale
from diffeo.tasks.atlas.estimation import Estimation
from diffeo.tasks.atlas.intensity import common_range, inspect_values, median_range, rescaled
from diffeo.tasks.atlas.levels import Levels
from diffeo.tasks.atlas.methods import choose_method
from diffeo.tasks.atlas.options import Options
from diffeo.tasks.atlas.pixels import has_colours, in_world_of
from diffeo.tasks.atlas.result import Atlas
from diffeo.tasks.atlas.start import first_template
from diffeo.tasks.atlas.study import Model
from diffeo.tasks.atlas.subjects import Subject
from diffeo.tasks.atlas.survey import check_landmark_counts, survey
from diffeo.tasks.atlas.template import with_holes_closed
from diffeo.tasks.choices import choose_align, choose_family, choose_loss, choose_precision
from diffeo.tasks.journal import Journal, describe
from diffeo.tasks.matching.coverage import check_reach
from diffeo.tasks.matching.pairs import in_order_of, loaded
from diffeo.tasks.workers import Workers, workers_for

_REPOSED = 5  # One shape in this many.
_UNTURNED = 0.8  # The cosine of a turn.


@serial_blas()
def build_atlas(
    subjects: Any,
    space: str | Space = "auto",
    sparsity: str | float = "auto",
    max_points: int | None = None,
    penalty: str = "points",
    loss: Any = "auto",
    mask: Any = None,
    align: str = "auto",
    scale: float | None = None,
    noise_variance: float | None = None,
    template: Any = None,
    template_width: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    *,
    move_points: bool = True,
    iterations: int = 60,
    device: str = "cpu",
    progress: Listener | None = None,
) -> Atlas:
    """Find a template, and a warp from it to each subject.

    Minimises Σᵢ [lossᵢ / (2 · noise_variance) + energy(paramsᵢ)] + sparsity · Σ‖group of params‖ over the
    template, the parameters, and the positions of the control points.

    Args:
        subjects: Arrays, `Image`s, `Shape`s or paths; or one folder or file that holds them. Files are
            read as they are needed.
        space: "lddmm", "cpab", or a `Space` to start from. "auto" is LDDMM, but CPAB for signals.
        sparsity: The penalty's weight. 0 keeps every control point, and "auto" finds the knee of the
            residual against their number.
        max_points: A budget of control points, in place of a weight.
        penalty: "points" takes one norm for each control point across all subjects, and then fits again
            without it. "momenta", the paper's, takes one for each subject and point, and has no refit.
        loss: A name or a `Loss`. For images, "auto" is local correlation, but SSD for signals, small images,
            figures on a plain ground, and whenever `noise_variance` is given.
        mask: The part of the images that counts: one for all subjects, or a list.
        align: The pose removed first: "none", "rigid", "similarity" or "affine".
        scale: The finest kernel width or cell side, in world units.
        noise_variance: Smaller values buy a closer match with rougher warps.
        template: Where the template starts. Default: the mean, or the medoid of unlike shapes.
        template_width: For images, the width of the template's Gaussian basis; default: its pixels. For
            shapes, the finest change to its points; default: half of `scale` if it has cells.
        checkpoint: A file that holds the state, from which the same call resumes.
        client: A `dask.distributed.Client`. The result is the same, bit for bit.
        move_points: Whether control points move to where they explain most.
        iterations: The most evaluations in one stage.
        device: "cpu" or "cuda".
        progress: Called with a `Progress` after each iteration.
    """
    settings = space, sparsity, max_points, penalty, loss, align, scale, noise_variance, template_width
    options = Options(*settings, move_points, iterations, device, template is not None)
    progress = progress or (lambda _: None)
    workers = workers_for(client, device)
    progress(Progress("Reading", 0, 1))
    group = survey(subjects, mask, workers)
    if len(group) < 2:
        raise InputError(f"An atlas needs at least 2 subjects, and there is only one: {group[0].name}.")
    group = frame.standardised(group)
    start = None if template is None else _checked_template(template, group)
    examples = frame.examples(group)
    if isinstance(space, Space) and space.ndim != examples[0].ndim:
        raise InputError(f"space is {space.ndim}-dimensional, but each subject is a {group[0].kind}.")
    overlay = frame.overlay(group) if align == "auto" and not isinstance(space, Space) else "none"
    align = choose_align(align, examples, atlas=True) if overlay == "none" else overlay
    loss = default_loss(examples, noise_variance) if isinstance(loss, str) and loss == "auto" else loss
    pose_loss = choose_loss(loss, examples)
    if isinstance(pose_loss, Landmarks):
        check_landmark_counts(group, start)
    group = frame.exposed_alike(group, pose_loss)

    journal = Journal(checkpoint, _facts(options, group, start) if checkpoint else None)
    with journal.saving_on_signals():
        progress(Progress("Posing", 0, 1))
        poses = journal.once(lambda: _poses(group, start, align, pose_loss, workers, device))
        group = frame.posed(group, poses)
        examples = examples if align == "none" else frame.examples(group)
        chosen = choose_loss(loss, examples)
        grid, dtype = frame.overlay_grid(group, align), choose_precision(examples)
        first = journal.once(
            lambda: _complete(start or first_template(group, chosen, workers, grid, dtype), dtype)
        )
        finest, scale = _finest_space(options, first)
        variance = noise_variance or default_noise_variance(chosen, examples, first, finest)
        levels = Levels(group, first, chosen, scale, workers, device)
        method = choose_method(levels, options, variance, journal, progress)
        estimate = Estimation(levels, options, finest, method).run()
        rough = journal.once(lambda: _as_if_new(levels, estimate.model, align))
    return Atlas.of(estimate, levels, align, poses, rough)


def _as_if_new(levels: Levels, model: Model, align: str) -> np.ndarray | None:
    """A warp depends on the way to it, so `typicality` needs members that went the way of a new subject.

    Landmarks have one best warp, which every way finds.
    """
    if isinstance(levels.loss, Landmarks):
        return None
    levels = levels.around(model.template, model.space.scale)
    if isinstance(model.template, Shape) and align != "none":
        levels = replace(levels, subjects=_posed_on_template(levels, align))
    return encode_roughly(levels, model.space, model.noise_variance)


def _posed_on_template(levels: Levels, align: str) -> list[Subject]:
    """Members were posed on one of them. Closest points on the template shift all poses, as a few show."""
    subjects = levels.subjects
    poses = np.stack([np.eye(levels.template.ndim + 1) if s.pose is None else s.pose for s in subjects])
    few = [replace(subject, pose=None) for subject in subjects[::_REPOSED]]
    anew = frame.poses_from(levels.template, few, align, levels.loss, levels.workers, levels.device)
    shifts = np.linalg.solve(poses[::_REPOSED], anew)
    # A symmetric shape may have been turned over, which says nothing about the others.
    shifts = shifts[np.linalg.eigvals(shifts).real.min(axis=1) > _UNTURNED]
    return frame.posed(subjects, poses @ np.median(shifts, axis=0) if len(shifts) else poses)


def _finest_space(options: Options, template: Data) -> tuple[Space, float]:
    """The dense space, and the scale that it was asked to have."""
    space = options.space
    if isinstance(space, Space):
        check_reach(space, template, template, "template")
        scale = space.scale
    else:
        family = choose_family(space, [template], atlas=True)
        scale = options.scale or default_scale(family, template)
        space = family.for_data([template], scale)
    options.check_sparsity(space)
    return space, scale


def _checked_template(template: Any, subjects: Sequence[Subject]) -> Data:
    subject = subjects[0]
    data = as_data(loaded(template), "template", subject.grid)
    like = subject.load()
    if isinstance(data, Image) and has_colours(data.grid, max(data.n_channels, subject.channels)):
        data = with_colours(data, subject.channels or data.n_channels)
    channels = [getattr(item, "n_channels", None) for item in (data, like)]
    if data.ndim != like.ndim or channels[0] != channels[1]:
        raise InputError(f"template is {data!r}, but the subjects are like {like!r}.")
    if isinstance(data, Shape):
        return in_order_of(data, subject.labels)
    own = inspect_values(data, "template").intensities
    usual = median_range([each.intensities for each in subjects])
    if common_range([own, usual], data.grid):
        data = data.with_channels(rescaled(data.channels(np.float64), own, usual))
    return data.replace(grid=in_world_of(data.grid, subject.grid))


def _poses(
    subjects: Sequence[Subject], start: Data | None, align: str, loss: Loss, workers: Workers, device: str
) -> np.ndarray:
    if start is None and align != "none":
        return frame.central_poses(subjects, align, loss, workers, device)
    return frame.poses_from(start or subjects[0].load(), subjects, align, loss, workers, device)


def _complete(template: Data, dtype: np.dtype) -> Data:
    if isinstance(template, Image):
        return filled(template.with_channels(template.channels(dtype)))
    # A subject's own values and header do not describe the template.
    template = template.bare() if template.cells is None else with_holes_closed(template.bare())
    if not template.present.all():
        missing = np.flatnonzero(~template.present) + 1
        raise InputError(f"The template lacks landmarks {missing.tolist()}. Each must be in some subject.")
    return template


def _facts(options: Options, subjects: Sequence[Subject], start: Data | None) -> dict[str, str]:
    """All that a checkpoint must share with the run that resumes it."""
    facts = {"diffeo": __version__, **options.facts(), "template": describe(start)}
    facts["the number of subjects"] = str(len(subjects))
    for index, subject in enumerate(subjects, start=1):
        mask = "" if subject.mask is None else f", mask {describe(loaded(subject.mask))}"
        facts[f"subject {index}"] = f"{subject.name} ({subject.digest or describe(subject.source)}{mask})"
    return facts
