"""The order of an atlas's stages: coarse to fine, then sparse, then polished."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.losses import SSD
from diffeo.progress import Listener
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.fitting import fit, recentred
from diffeo.tasks.atlas.objective import Free, Model, Objective, Study
from diffeo.tasks.atlas.options import Options
from diffeo.tasks.atlas.schedule import Levels, coarsenings
from diffeo.tasks.atlas.sparsity import Candidate, Sparsifier
from diffeo.tasks.atlas.template import Restraint, resampled, smoother, template_values, with_values
from diffeo.tasks.journal import Journal

_BRIEF = 15  # Evaluations, in a stage that only prepares the next.
_ALIGNING = (12, 8)  # In a plane or on a line, and in space.
_TEMPLATE_SOLVE = 4
_INDEPENDENT_VALUES = 8
_SMOOTHING = 10.0  # Of a signal's template, times the share of the variance that is unexplained.
_LEAST_NOISE = 0.3  # As a share of the default.


class Estimate(NamedTuple):
    model: Model
    noise_variance: float
    sparsity: float
    curve: np.ndarray


class Estimation:
    def __init__(
        self, levels: Levels, options: Options, family: type[Space], journal: Journal, progress: Listener
    ) -> None:
        self._levels, self._options, self._family = levels, options, family
        self._journal, self._progress = journal, progress
        template = levels.template
        # Only squared differences tie an image's values down. With other losses they are solved for apart.
        self._alternates = isinstance(template, Image) and not isinstance(levels.loss, SSD)
        self._centred = isinstance(template, Image) and (template.ndim == 1 or self._alternates)
        self._template_width, self._restraint = options.template_width, None
        if isinstance(template, Image):
            ranges = np.array([subject.value_range for subject in levels.subjects])
            self._restraint = Restraint(float(ranges.min()), float(ranges.max()))
        if not isinstance(template, Image) and template.cells is not None:
            self._template_width = options.template_width or levels.scale / 2

    def run(self) -> Estimate:
        options = self._options
        pilot = self._levels.pilot() if self._grows_weight else None
        if pilot is None:
            study, estimate = self._choose_space()
            model = estimate.model
        else:
            _, estimate = Estimation(
                pilot, options, self._family, self._journal, self._progress
            )._choose_space()
            study, model = self._coarse_to_fine(estimate.model.space)
        if len(estimate.curve) and options.penalty == "points":
            model = self._fit(
                study, model, "Polishing", int(options.iterations * (0.4 if study.share < 1 else 1))
            )
        if study.share < 1:
            study, model = self._in_full(study, model)
            model = self._fit(
                study, model, "Sharpening", options.iterations // (10 if model.space.ndim == 3 else 5)
            )
        if study.subjects.cohort.view.stride > 1:
            study = replace(study, subjects=self._levels.in_full(is_exact=True).subjects)
        return estimate._replace(model=self._measured(study, model), noise_variance=study.noise_variance)

    @property
    def _grows_weight(self) -> bool:
        """Whether the weight only serves to choose points, and need not mean what it does in the paper."""
        options = self._options
        space = options.space if isinstance(options.space, Space) else self._first_space
        return space.groups is not None and options.sparsity == "auto" and options.penalty == "points"

    @cached_property
    def _first_space(self) -> Space:
        levels = self._levels
        return self._family.for_data(
            [levels.template], levels.scale * coarsenings(levels.template, levels.scale)[0]
        )

    def _choose_space(self) -> tuple[Study, Estimate]:
        """Fit a dense model, and thin it where the space and the options allow."""
        options = self._options
        study, model = self._coarse_to_fine(options.space)
        if self._centred:
            model = recentred(model)
        thins = model.space.groups is not None and options.sparsity != 0
        model = self._fit(
            study, model, "Fitting", options.iterations // (1 + thins) // (2 if study.share < 1 else 1)
        )
        if not thins:
            return study, Estimate(model, study.noise_variance, 0.0, np.zeros((0, 3)))
        if study.share < 1 and not self._grows_weight:
            study, model = self._in_full(study, model)
            model = self._fit(study, model, "Fitting", _BRIEF)
        chosen, curve = self._thinned(study, model)
        return study, Estimate(chosen.model, study.noise_variance, chosen.weight, curve / [1, 1, study.share])

    def _thinned(self, study: Study, dense: Model) -> tuple[Candidate, np.ndarray]:
        options = self._options
        sparsifier = Sparsifier(
            study, dense, options.penalty, lambda m: self._fit(study, m, "Refitting", _BRIEF)
        )
        if options.max_points is not None:
            chosen = sparsifier.within(options.max_points)
        elif options.sparsity == "auto":
            chosen = sparsifier.at_knee(self._rigid_residual(study, dense))
        else:
            chosen = sparsifier.at_weight(options.sparsity)
        return chosen, sparsifier.curve

    def _in_full(self, study: Study, model: Model) -> tuple[Study, Model]:
        study = replace(study, subjects=self._levels.in_full().subjects, share=1.0)
        return study, self._on_grid_of(study, model)

    def _coarse_to_fine(self, given: str | Space) -> tuple[Study, Model]:
        """The study for the finest space, and a model that is near its minimum."""
        levels = self._levels
        factors = coarsenings(levels.template, levels.scale)
        space = given if isinstance(given, Space) else self._first_space
        self._options.check_sparsity(space)
        model = Model(levels.template, space, np.zeros((len(levels.subjects), *space.shape), np.float32))
        for factor in factors:
            study = self._study(factor, space)
            if factor < factors[0] and not isinstance(given, Space):
                shown = levels.template if isinstance(model.template, Image) else model.template
                space, params = model.space.refine_over([shown], model.params)
                model = replace(model, space=space, params=params)
            model = self._on_grid_of(study, model)
            study = self._with_learned_noise(study, model, factor)
            model = self._fit(
                replace(study, free=study.free._replace(geometry=False)),
                model,
                "Aligning",
                _ALIGNING[space.ndim == 3],
            )
        return self._with_learned_noise(study, model, 1), model

    def _study(self, coarsening: float, space: Space) -> Study:
        level = self._levels.at(coarsening)
        free = Free(
            geometry=self._options.move_points and space.geometry is not None, template=not self._alternates
        )
        return Study(
            *level,
            self._levels.noise_variance,
            self._template_width,
            self._restraint,
            free,
            self._centred,
            self._journal,
            self._progress,
        )

    def _with_learned_noise(self, study: Study, model: Model, coarsening: int) -> Study:
        """Signals differ in height as well as in timing, and a warp that chased all of it would pinch peaks.

        So the noise is as large as what is still unexplained, which counts as a few independent values.
        A coarse space cannot pinch, and may travel farther.
        """
        if study.restraint is None or model.space.ndim > 1:
            return study
        unexplained = float(np.mean(self._measured(study, model).losses))
        values = np.asarray(model.template)
        total = unexplained + float(np.square(values - values.mean()).sum())
        restraint = study.restraint._replace(smoothing=_SMOOTHING * unexplained / (total or 1))
        learned = max(
            unexplained / (_INDEPENDENT_VALUES * coarsening * study.share),
            _LEAST_NOISE * study.noise_variance,
        )
        return replace(study, noise_variance=self._options.noise_variance or learned, restraint=restraint)

    def _on_grid_of(self, study: Study, model: Model) -> Model:
        """`model`, with an image template on the study's grid and in its photometric basis."""
        cohort = study.subjects.cohort
        if not isinstance(model.template, Image) or not isinstance(cohort.template, Image):
            return model
        template = resampled(model.template, cohort.template.grid) if model.history else cohort.template
        values = template_values(template, cohort.dtype)
        mean = values.mean(axis=tuple(range(1, values.ndim)), keepdims=True)
        smooth = smoother(template, study.template_width, cohort.dtype)
        return replace(model, template=with_values(template, mean + smooth(values - mean)))

    def _fit(self, study: Study, model: Model, stage: str, iterations: int) -> Model:
        iterations = max(1, min(iterations, self._options.iterations))
        if not self._alternates:
            return fit(study, model, stage, iterations, study.free)
        for _ in range(-(-iterations // (2 * _BRIEF))):
            model = fit(
                study, self._with_solved_template(study, model), stage, min(iterations, _BRIEF), study.free
            )
        return model

    def _with_solved_template(self, study: Study, model: Model) -> Model:
        squared = replace(study, subjects=study.subjects.with_loss(SSD()))
        solved = fit(squared, model, "Averaging", _TEMPLATE_SOLVE, Free(params=False, template=True))
        return replace(model, template=solved.template)

    def _rigid_residual(self, study: Study, model: Model) -> float:
        """The mean loss with no warps at all."""
        still = self._on_grid_of(
            study, Model(self._levels.template, model.space, np.zeros_like(model.params))
        )
        return float(np.mean(self._measured(study, still).losses))

    def _measured(self, study: Study, model: Model) -> Model:
        """`model` with the losses of its warps integrated to tolerance, not as drafts."""

        def losses() -> np.ndarray:
            objective = Objective(study, model, Free(), exact=True)
            objective.value(objective.start)
            return objective.losses

        return replace(model, losses=self._journal.once(losses))
