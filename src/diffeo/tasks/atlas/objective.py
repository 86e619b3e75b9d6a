"""The atlas's objective, Σᵢ lossᵢ / (2 · noise variance) + energy(paramsᵢ), on one flat array."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from diffeo.errors import LimitError
from diffeo.kernels.devices import Array, to_host
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort
from diffeo.tasks.atlas.study import Free, Model, Study
from diffeo.tasks.atlas.tally import Tally, tree_sum
from diffeo.tasks.atlas.template import smoother, template_values, with_values
from diffeo.tasks.matching import Term, evaluate
from diffeo.tasks.matching.descent import within_step_limit


class Objective:
    """x holds the free blocks: all subjects' parameters, then changes to the geometry and to the template.

    Step counts stay as they are until `keep_steps`, so that a line search sees a smooth function.
    `losses` are the subjects' at the last point.
    """

    def __init__(self, study: Study, model: Model) -> None:
        dtype, self.xp = study.cohort.view.dtype, study.cohort.xp
        self.study, self.free, self.first_model = study, study.free, model
        self._space, self._weight = model.space.draft(), study.weight(model)
        self._smooth = smoother(model.template, study.template_width, dtype)
        geometry = model.space.geometry if self.free.geometry else np.zeros(0)
        values = template_values(model.template, dtype)
        bases = [self.xp.asarray(base, dtype) for base in (model.params, geometry, values)]
        self._params, self._geometry, self.template = bases
        edges = np.cumsum([0, *(base.size * free for base, free in zip(bases, self.free, strict=True))])
        self.blocks = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
        self.start = self.xp.zeros(int(edges[-1]), dtype)
        self.start[self.blocks[0]] = within_step_limit(model.space, self._params).ravel()
        # What stays the same travels to the workers once.
        share = study.level.subjects.workers.share
        self._held_space = None if self.free.geometry else share(self._space)
        self._held_template = None if self.free.template else share(self.template)
        self.steps = self._needed = np.zeros(len(model.params), int)
        self.losses = model.losses

    @cached_property
    def at_start(self) -> tuple[float, Array]:
        """The value and the gradient, with the step counts kept."""
        found = self.value_and_gradient(self.start)
        self.keep_steps()
        return found

    def params(self, x: Array) -> Array:
        return x[self.blocks[0]].reshape(self._params.shape)

    def value(self, x: Array) -> float:
        return self._evaluate(x, Free(params=False))[0]

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        value, gradients = self._evaluate(x, self.free)
        if not np.isfinite(value):
            return np.inf, self.xp.zeros_like(x)
        return value, self.xp.concatenate([gradient.ravel() for gradient in gradients])

    def keep_steps(self) -> bool:
        """Raise the step counts to what the last point needed, and say whether any rose."""
        rose = bool((self._needed > self.steps).any())
        self.steps = np.maximum(self.steps, self._needed)
        return rose

    def model(self, x: Array, losses: np.ndarray, history: tuple[float, ...], converged: bool) -> Model:
        first = self.first_model
        space, template = self._moved(first.space, x), with_values(first.template, self._template_at(x))
        params = to_host(self.params(x)).copy()
        return Model(
            template, space, params, first.noise_variance, losses, first.history + history, converged
        )

    def _moved(self, space: Space, x: Array) -> Space:
        if not self.free.geometry:
            return space
        return space.with_geometry(to_host(self._geometry + x[self.blocks[1]].reshape(self._geometry.shape)))

    def _template_at(self, x: Array) -> Array:
        if not self.free.template:
            return self.template
        return self.template + self._smooth(x[self.blocks[2]].reshape(self.template.shape))

    def _evaluate(self, x: Array, wanted: Free) -> tuple[float, list[Array]]:
        """The value, and the gradient of each block that is wanted."""
        study, template = self.study, self._template_at(x)
        space = self._moved(self._space, x) if self.free.geometry else self._held_space
        common = space, template if self.free.template else self._held_template, wanted, self._weight
        with study.journal.waiting():
            try:
                rows, sums = study.level.subjects.tally(_terms, (self.params(x), self.steps), *common)
            except LimitError:
                return np.inf, []
        self.losses, values, self._needed, *gradients = *rows, *sums
        value = float(values.sum())
        if self.free.template and study.value_range is not None:
            # Left free, least squares undoes the blur of interpolation, and overshoots the data's range.
            excess, weight = template - template.clip(*study.value_range), self._weight * len(values)
            value += weight * float((excess * excess).sum(dtype=np.float64))
            if wanted.template:
                gradients[-1] = gradients[-1] + 2 * weight * excess
        if wanted.template:
            gradients[-1] = self._smooth(gradients[-1])
        return value, gradients


def measured_losses(study: Study, model: Model) -> np.ndarray:
    """Each subject's loss, with its warp integrated to tolerance and not as a draft."""
    cohort = study.cohort
    params = cohort.xp.asarray(model.params, cohort.view.dtype)
    template = cohort.xp.asarray(template_values(model.template, cohort.view.dtype))
    return study.journal.once(
        lambda: study.level.subjects.tally(_losses, [params], model.space, template).rows[0]
    )


def _losses(cohort: Cohort, span: range, rows: tuple[Array], space: Space, template: Array) -> Tally:
    return Tally((to_host(cohort.matching(span)(space, rows[0], template=template, gradient=False).values),))


def _terms(
    cohort: Cohort,
    span: range,
    rows: tuple[Array, np.ndarray],
    space: Space,
    template: Array,
    wanted: Free,
    weight: float,
) -> Tally:
    """Rows: losses, terms of the objective, needed steps, and the gradient. Sums: the shared gradients."""
    params, steps = rows
    needed = space.steps(params)
    found = evaluate(
        space,
        params,
        [Term(cohort.matching(span), weight)],
        template=template,
        steps=np.where(steps > 0, steps, needed),
        gradient=wanted.params,
        geometry=wanted.geometry,
        template_gradient=wanted.template,
    )
    own = to_host(found.losses), to_host(found.values), needed, found.d_params
    shared = (tree_sum(gradient) for gradient in (found.d_geometry, found.d_template) if gradient is not None)
    return Tally(own if wanted.params else own[:-1], tuple(shared))
