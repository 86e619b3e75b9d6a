"""The order of an atlas's stages: coarse to fine, then sparse, then polished."""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from diffeo.spaces.space import Space
from diffeo.tasks.atlas.alignment import with_second_chances
from diffeo.tasks.atlas.ladder import Ladder
from diffeo.tasks.atlas.levels import Level, Levels
from diffeo.tasks.atlas.methods import Method
from diffeo.tasks.atlas.objective import measured_losses
from diffeo.tasks.atlas.options import Options
from diffeo.tasks.atlas.sparsity import Candidate, Sparsifier
from diffeo.tasks.atlas.study import Model, Study

_BRIEF = 15  # Evaluations, in a stage that only prepares the next.
# In one, two and three dimensions: the evaluations at each level on the way down,
_ALIGNING = (6, 12, 8)
# and the share of `iterations` for the sharpest level, if it is not the one at which the work is done.
_SHARPENING = (0.2, 0.2, 0.1)
_FAILURE = 3.0  # As a multiple of the worst loss in the pilot group.
_BEFORE_SHARPENING = 0.45  # The share of its evaluations that a stage then has.


class Estimate(NamedTuple):
    model: Model
    sparsity: float = 0.0
    curve: np.ndarray = np.zeros((0, 3))


class Estimation:
    """`finest` is the dense space with the finest details: the user's, or one of the family they named."""

    def __init__(self, levels: Levels, options: Options, finest: Space, method: Method) -> None:
        self._levels, self._options, self._finest, self._method = levels, options, finest, method

    def run(self) -> Estimate:
        pilot = self._levels.pilot() if self._grows_weight else None
        if pilot is None:
            study, estimate = self._choose_space()
            model = estimate.model
        else:
            study, model, estimate = self._by_pilot(pilot)
        if len(estimate.curve) and self._options.penalty == "points":
            model = self._fit(study, model, "Polishing", self._evaluations(study))
        if not len(estimate.curve) or self._options.penalty == "points":
            model = with_second_chances(self._levels, study, model)
        if study.level.share < self._sharp.share:
            study, model = self._sharpened(study, model)
            share = _SHARPENING[model.space.ndim - 1]
            sharp = self._fit(study, model, "Sharpening", share * self._options.iterations)
            model = replace(sharp, converged=model.converged or sharp.converged)
        exact = replace(study, level=self._levels.exact())
        model = self._method.finished(study, exact, model)
        return estimate._replace(model=replace(model, losses=measured_losses(exact, model)))

    @property
    def _grows_weight(self) -> bool:
        """Whether the weight only serves to choose points, and need not mean what it does in the paper."""
        options = self._options
        return self._finest.groups is not None and options.sparsity == "auto" and options.penalty == "points"

    @cached_property
    def _sharp(self) -> Level:
        return self._levels.sharp()

    def _evaluations(self, study: Study) -> float:
        return self._options.iterations * (_BEFORE_SHARPENING if study.level.share < self._sharp.share else 1)

    def _by_pilot(self, pilot: np.ndarray) -> tuple[Study, Model, Estimate]:
        """Align everyone in the space that suits the pilot group. Those it fails join a second one."""
        for _ in range(2):
            few = Estimation(self._levels.among(pilot), self._options, self._finest, self._method)
            estimate = few._choose_space()[1]
            study, model = self._coarse_to_fine(estimate.model.space)
            worst = np.argsort(model.losses, kind="stable")[-len(pilot) // 2 :]
            failed = worst[model.losses[worst] > _FAILURE * abs(model.losses[pilot].max())]
            if not len(failed):
                break
            pilot = np.union1d(pilot, failed)
        return study, model, estimate

    def _choose_space(self) -> tuple[Study, Estimate]:
        """Fit a dense model, and thin it where the space and the options allow."""
        study, model = self._coarse_to_fine(self._finest)
        thins = model.space.groups is not None and self._options.sparsity != 0
        model = self._fit(study, model, "Fitting", self._evaluations(study) / (2 if thins else 1))
        if not thins:
            return study, Estimate(model)
        if study.level.share < self._sharp.share and not self._grows_weight:
            study, model = self._sharpened(study, model)
            model = self._fit(study, model, "Fitting", _BRIEF)
        chosen, curve = self._thinned(study, model)
        curve[:, 2] /= study.level.share
        return study, Estimate(chosen.model, chosen.weight, curve)

    def _thinned(self, study: Study, dense: Model) -> tuple[Candidate, np.ndarray]:
        options = self._options
        refit = partial(self._fit, study, stage="Refitting", iterations=_BRIEF)
        sparsifier = Sparsifier(study, dense, options.penalty, refit)
        if options.max_points is not None:
            chosen = sparsifier.within(options.max_points)
        elif options.sparsity == "auto":
            chosen = sparsifier.at_knee(
                measured_losses(study, self._method.at_rest(study, dense.space)).mean()
            )
        else:
            chosen = sparsifier.at_weight(options.sparsity)
        return chosen, sparsifier.curve

    def _sharpened(self, study: Study, model: Model) -> tuple[Study, Model]:
        study = replace(study, level=self._sharp)
        return study, self._method.on_level(study, model)

    def _coarse_to_fine(self, last: Space) -> tuple[Study, Model]:
        """The study for the finest level, and a model in the space `last` that is near its minimum."""
        is_given = isinstance(self._options.space, Space)
        ladder = Ladder(self._levels, last, None if is_given else self._finest)
        for coarsening in self._levels.coarsenings:
            level = self._levels.at(coarsening)
            if coarsening == self._levels.coarsenings[0]:
                space = ladder.first()
                study = self._method.study(level, space)
                model = self._method.opened(self._levels, study, space)
            else:
                space, params = ladder.down_to(coarsening, model.space, model.params, model.template)
                study = self._method.study(level, space)
                model = self._method.on_level(study, replace(model, space=space, params=params))
            free, slack = study.free._replace(geometry=False), ladder.slack(coarsening, space)
            model = self._fit(
                replace(study, free=free, slack=slack), model, "Aligning", _ALIGNING[space.ndim - 1]
            )
        return study, model

    def _fit(self, study: Study, model: Model, stage: str, iterations: float) -> Model:
        return self._method.fit(study, model, stage, max(1, int(min(iterations, self._options.iterations))))
