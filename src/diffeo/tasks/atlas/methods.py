"""The two ways to fit an atlas: with the template among the unknowns, or as the mean of the subjects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from diffeo.data.image import Image
from diffeo.data.pyramid import shrink
from diffeo.kernels.devices import to_host
from diffeo.losses import SSD
from diffeo.progress import Listener
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.alignment import fit_apart, recentred
from diffeo.tasks.atlas.averaging import Mean, mean_of
from diffeo.tasks.atlas.defaults import broad_energy
from diffeo.tasks.atlas.fitting import fit_together
from diffeo.tasks.atlas.levels import Level, Levels
from diffeo.tasks.atlas.objective import measured_losses
from diffeo.tasks.atlas.options import Options
from diffeo.tasks.atlas.placing import first_params
from diffeo.tasks.atlas.study import SETTLED, Free, Model, Study
from diffeo.tasks.atlas.template import in_basis, resampled
from diffeo.tasks.journal import Journal

_ROUND_APART, _ROUND_TOGETHER = 6, 12  # Evaluations between two means.
_FEW_SIGNALS = 10  # Among more, one is too faint in the mean to cling to it.
_NOISE_SHARE = 0.7  # Of what a signal's differences from the mean suggest.
_SMOOTH = 6.0  # Samples. Differences that last longer are no easier to hide, only more finely sampled.
_LEAST_NOISE = 0.3  # As a share of the default.
# Of the default, for each value. Signals that lie far apart differ smoothly too, and must still be moved.
_MOST_NOISE = 0.4


@dataclass(frozen=True)
class Method(ABC):
    options: Options
    noise_variance: float
    template_width: float | None
    value_range: tuple[float, float] | None
    journal: Journal
    progress: Listener

    moves_template: ClassVar[bool]

    def study(self, level: Level, space: Space) -> Study:
        moves_points = self.options.move_points and space.geometry is not None
        free = Free(geometry=moves_points, template=self.moves_template)
        return Study(level, free, self.template_width, self.value_range, self.journal, self.progress)

    def at_rest(self, study: Study, space: Space) -> Model:
        """The first template at the study's level, and no warps."""
        template, params = study.cohort.template, np.zeros((len(study.cohort), *space.shape), np.float32)
        model = Model(template, space, params, self.noise_variance)
        return self._with_template(study, model, template) if isinstance(template, Image) else model

    def opened(self, levels: Levels, study: Study, space: Space) -> Model:
        """The model from which the coarsest level begins."""
        return self.at_rest(study, space)

    @abstractmethod
    def on_level(self, study: Study, model: Model) -> Model:
        """`model`, which was fitted at another level, ready for that of `study`."""

    @abstractmethod
    def fit(self, study: Study, model: Model, stage: str, iterations: int) -> Model: ...

    @abstractmethod
    def finished(self, last: Study, exact: Study, model: Model) -> Model:
        """`model`, which was fitted in the study `last`, with its template at full detail."""

    def _mean(self, study: Study, model: Model) -> Mean:
        return Mean(*self.journal.once(lambda: mean_of(study.level.subjects, model.space, model.params)))

    def _with_template(self, study: Study, model: Model, image: Image) -> Model:
        """On the study's grid, and in the photometric basis."""
        first: Any = study.cohort.template
        image = resampled(image, first.grid)
        return replace(model, template=in_basis(image, self.template_width, study.cohort.view.dtype))


class Joint(Method):
    """The template is optimised with the warps, which takes a loss that ties it down: SSD, or a shape's."""

    moves_template = True

    def on_level(self, study: Study, model: Model) -> Model:
        return (
            self._with_template(study, model, model.template) if isinstance(model.template, Image) else model
        )

    def fit(self, study: Study, model: Model, stage: str, iterations: int) -> Model:
        return fit_together(study, model, stage, iterations)

    def finished(self, last: Study, exact: Study, model: Model) -> Model:
        if last.level.share == 1:
            return model
        return self._with_template(exact, model, self._mean(exact, model).image)


class Averaging(Method):
    """The template is the mean of the aligned images, taken afresh before each round of fitting."""

    moves_template = False

    def opened(self, levels: Levels, study: Study, space: Space) -> Model:
        model, cohort, reference = self.at_rest(study, space), study.cohort, levels.template
        if space.ndim == 1 and len(cohort) > _FEW_SIGNALS:
            return model
        if not self.options.has_template:
            # The mean holds a ghost of each image, to which that would cling. So the most typical one leads.
            typical = int(measured_losses(study, model).argmin())
            [image] = cohort.shelf.load(range(typical, typical + 1), None, cohort.view.dtype)
            reference = image = image.replace(array=to_host(image.array), name="template")
            model = self._with_template(study, model, shrink(image, cohort.view.spacing or 0.0))
        return replace(model, params=self.journal.once(lambda: first_params(levels, reference, space)))

    def on_level(self, study: Study, model: Model) -> Model:
        """The next round takes the mean there. Losses of another level say nothing about its progress."""
        return replace(model, losses=model.losses[:0])

    def fit(self, study: Study, model: Model, stage: str, iterations: int) -> Model:
        fit, length = (fit_together, _ROUND_TOGETHER) if study.free.geometry else (fit_apart, _ROUND_APART)
        rounds = max(1, round(iterations / length))
        for _ in range(rounds):
            before = self._around_mean(study, model)
            model = fit(study, before, stage, iterations // rounds)
            if 0 < before.losses.sum() <= (1 + SETTLED) * model.losses.sum():
                return replace(model, converged=True)
        return model

    def finished(self, last: Study, exact: Study, model: Model) -> Model:
        if model.space.ndim == 1 and self.options.penalty == "points":  # The other's zeros must stay.
            model = recentred(model)
        return self._with_template(exact, model, self._mean(exact, model).image)

    def _around_mean(self, study: Study, model: Model) -> Model:
        """The first round keeps the template and the warps that `opened` gave it."""
        if not model.history:
            return (
                self._with_noise(study, model, self._mean(study, model)) if model.space.ndim == 1 else model
            )
        # To first order this keeps the mean warp at the identity, so that the template cannot drift.
        model = replace(model, params=model.params - model.params.mean(axis=0))
        mean = self._mean(study, model)
        return self._with_template(study, self._with_noise(study, model, mean), mean.image)

    def _with_noise(self, study: Study, model: Model, mean: Mean) -> Model:
        """Signals differ in height as well as in timing, and a warp that chased all of it would pinch peaks.

        Such differences are smooth, so they count as noise by their long-run variance. A warp can also hide
        much of them, and little of rough ones, so they are raised by their smoothness once more.
        """
        is_open = self.options.noise_variance is None and isinstance(study.cohort.view.loss, SSD)
        if not is_open or mean.variance <= 0:
            return model
        smoothness = float(np.clip(mean.long_run_variance / mean.variance, 1, _SMOOTH))
        # Narrow kernels resist broad shifts. Making up for all of that would leave them free to pinch.
        excess = max(1.0, broad_energy(model.space, study.cohort.view.dtype)) ** 0.5
        learned = _NOISE_SHARE * smoothness * mean.long_run_variance / study.level.share
        values = mean.image.array.size / study.level.share
        least, most = _LEAST_NOISE * self.noise_variance, _MOST_NOISE * values * self.noise_variance
        return replace(model, noise_variance=max(min(learned, most), least) / excess)


def choose_method(
    levels: Levels, options: Options, noise_variance: float, journal: Journal, progress: Listener
) -> Method:
    template, width = levels.template, options.template_width
    if not isinstance(template, Image):
        width = width or (None if template.cells is None else levels.scale / 2)
        return Joint(options, noise_variance, width, None, journal, progress)
    lows, highs = zip(*(subject.value_range for subject in levels.subjects), strict=True)
    kind = Joint if template.ndim > 1 and isinstance(levels.loss, SSD) else Averaging
    return kind(options, noise_variance, width, (float(min(lows)), float(max(highs))), journal, progress)
