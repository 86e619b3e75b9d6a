"""Fitting subjects to a template that stays as it is. Each is then a problem of its own."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.kernels.devices import Array, to_host
from diffeo.progress import Progress
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort
from diffeo.tasks.atlas.ladder import Ladder, fitted_to
from diffeo.tasks.atlas.levels import Level, Levels
from diffeo.tasks.atlas.objective import measured_losses
from diffeo.tasks.atlas.placing import first_params
from diffeo.tasks.atlas.study import Model, Study
from diffeo.tasks.atlas.tally import Tally
from diffeo.tasks.atlas.template import resampled, template_values
from diffeo.tasks.matching import Term, descend

_BRIEF, _THOROUGH = 15, 100  # Evaluations, when encoding.
_ROUGH = (6, 16, 16)  # Evaluations, by dimension: under a tenth of the work of an atlas.
_TOLERANCE = 1e-3
_FIRST_STEP = 0.2  # As a share of the space's scale.
_ASTRAY = 4.0  # As a multiple of the median loss.
_CENTRING_POINTS_A_DETAIL, _MOST_CENTRING_POINTS = 3, 2000


class _Aligned(NamedTuple):
    params: np.ndarray
    values: np.ndarray  # Each subject's term of the objective.
    converged: np.ndarray


def encode(levels: Levels, last: Space, noise_variance: float) -> np.ndarray:
    """`(n, *last.shape)`: the most probable parameters of each subject."""
    template = levels.template
    # A few narrow kernels cannot find their way across an image, so wider ones go first.
    widens = isinstance(template, Image) and last.geometry is not None
    ladder = Ladder(levels, last, last.for_data([template], levels.scale) if widens else None)
    space = ladder.first()
    params = first_params(levels, template, space)
    for coarsening in levels.coarsenings:
        space, params = ladder.down_to(coarsening, space, params, template)
        level, iterations = levels.at(coarsening), _THOROUGH if coarsening == 1 else _BRIEF
        weight = level.weight(noise_variance * ladder.slack(coarsening, space))
        params = _aligned(level, space, params, None, weight, iterations).params
    if (sharp := levels.sharp()).share > level.share:
        params = _aligned(sharp, space, params, None, sharp.weight(noise_variance), _BRIEF).params
    return params


def encode_roughly(levels: Levels, space: Space, noise_variance: float) -> np.ndarray:
    """As `encode`, but by one short descent from rest, on blurred data."""
    level = levels.at(min(2, levels.coarsenings[0]))
    at_rest = np.zeros((len(levels.subjects), *space.shape), np.float32)
    return _aligned(level, space, at_rest, None, level.weight(noise_variance), _ROUGH[space.ndim - 1]).params


def fit_apart(study: Study, model: Model, stage: str, iterations: int) -> Model:
    """Minimise each subject's term where the subject lies, as one stage of the journal."""

    def fitted() -> Model:
        template, weight = template_values(model.template, study.cohort.view.dtype), study.weight(model)
        found = _aligned(study.level, model.space, model.params, template, weight, iterations)
        return replace(
            model,
            params=found.params,
            losses=(found.values - model.space.energy(found.params)) / weight,
            history=(*model.history, float(found.values.sum())),
            converged=bool(found.converged.all()),
        )

    result = study.journal.once(fitted)
    study.progress(Progress(stage, iterations, iterations, result.history[-1]))
    return result


def with_second_chances(levels: Levels, study: Study, model: Model) -> Model:
    """Images that fit far worse than most are encoded afresh, and keep whichever warp is more probable.

    They may have gone astray while the template was still a blur.
    """
    astray = np.flatnonzero(model.losses > _ASTRAY * abs(np.median(model.losses)))
    if not len(astray) or not isinstance(model.template, Image) or model.template.ndim == 1:
        return model
    first: Any = levels.template
    few = replace(levels.among(astray), template=resampled(model.template, first.grid))
    params = model.params.copy()
    params[astray] = study.journal.once(lambda: encode(few, model.space, model.noise_variance))
    losses = measured_losses(study, replace(model, params=params))
    gains = (
        study.weight(model) * (model.losses - losses)
        + model.space.energy(model.params)
        - model.space.energy(params)
    )
    worse = np.setdiff1d(np.arange(len(params)), astray[gains[astray] > 0])
    params[worse], losses[worse] = model.params[worse], model.losses[worse]
    return replace(model, params=params, losses=losses)


def recentred(model: Model) -> Model:
    """`model` with all its parameters shifted alike, so that the mean of its warps is nearly the identity."""
    space = model.space
    counts = np.ceil(_CENTRING_POINTS_A_DETAIL * np.ptp(space.bounds, axis=1) / space.scale) + 1
    counts = np.ceil(counts / max(1, (counts.prod() / _MOST_CENTRING_POINTS) ** (1 / space.ndim)))
    points = Grid.spanning(space.bounds, counts.astype(int)).points(model.params.dtype)
    drift = space.exp(model.params)(points).mean(axis=0) - points
    return replace(model, params=(model.params - fitted_to(space, points, drift)).astype(model.params.dtype))


def _aligned(
    level: Level, space: Space, params: np.ndarray, template: Array, weight: float, iterations: int
) -> _Aligned:
    common = space, template, weight, iterations
    return _Aligned(*level.subjects.tally(_align_batch, [params], *common).rows)


def _align_batch(
    cohort: Cohort,
    span: range,
    rows: tuple[Array],
    space: Space,
    template: Array,
    weight: float,
    iterations: int,
) -> Tally:
    _, params, minimum = descend(
        space,
        cohort.xp.asarray(rows[0], cohort.view.dtype),
        [Term(cohort.matching(span), weight)],
        template=None if template is None else cohort.xp.asarray(template),
        iterations=iterations,
        tolerance=_TOLERANCE,
        first_step=_FIRST_STEP * space.scale,
        memory=8,
    )
    return Tally((to_host(params), minimum.values, minimum.converged))
