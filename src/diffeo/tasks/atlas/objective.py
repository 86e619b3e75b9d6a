"""The atlas's objective, Σᵢ lossᵢ / (2 · noise variance) + energy(paramsᵢ), on one flat array."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.storable import Storable
from diffeo.errors import LimitError
from diffeo.kernels.devices import Array, to_host
from diffeo.progress import Listener
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.cohort import Cohort, SharedCohort, Tally, tree_sum
from diffeo.tasks.atlas.template import Restraint, smoother, template_values, with_values
from diffeo.tasks.journal import Journal

_PROBE = 0.02  # As a share of a block's natural size.
_GAIN_SPREAD = 5.0  # One probe is a noisy measure, so no subject's gain strays further from the median.


@dataclass(frozen=True)
class Model(Storable, kind="atlas-model"):
    """An atlas in the making, with each subject's loss and the objective's values so far."""

    template: Data
    space: Space
    params: np.ndarray
    losses: np.ndarray = field(default_factory=lambda: np.zeros(0))
    history: tuple[float, ...] = ()
    converged: bool = False


class Free(NamedTuple):
    """Which blocks may change."""

    params: bool = True
    geometry: bool = False
    template: bool = False


@dataclass(frozen=True)
class Study:
    """What stays the same while a model is fitted at one level of detail."""

    subjects: SharedCohort
    share: float  # Of all samples. Each stands for several, and so has less noise.
    noise_variance: float
    template_width: float | None
    restraint: Restraint | None  # On an image template.
    free: Free
    centred: bool  # Whether the mean warp is held to the identity.
    journal: Journal
    progress: Listener


class Objective:
    """x holds the free blocks: all subjects' parameters, then changes to the geometry and to the template."""

    def __init__(self, study: Study, model: Model, free: Free, exact: bool = False) -> None:
        cohort = study.subjects.cohort
        self.study, self.free, self._model, self._xp = study, free, model, cohort.xp
        self._space = study.subjects.workers.share(model.space if exact else model.space.draft())
        self._smooth = smoother(model.template, study.template_width, cohort.dtype)
        geometry = model.space.geometry if free.geometry else np.zeros(0)
        bases = model.params, geometry, template_values(model.template, cohort.dtype)
        self._bases = [self._xp.asarray(base, cohort.dtype) for base in bases]
        edges = np.cumsum(
            [0, *(base.size * is_free for base, is_free in zip(self._bases, free, strict=True))]
        )
        self.blocks = [slice(start, stop) for start, stop in pairwise(edges)]
        self.start = self._xp.zeros(int(edges[-1]), cohort.dtype)
        self.start[self.blocks[0]] = self._bases[0].ravel()[: edges[1]]
        # Step counts stay as they are until `keep_steps`, so that a line search sees a smooth function.
        self.steps = np.zeros(len(model.params), int)
        self._needed = self.steps
        self.losses = np.zeros(len(model.params))  # At the last point.
        self._at_start: tuple[float, Array, np.ndarray] | None = None

    def params(self, x: Array) -> Array:
        return x[self.blocks[0]].reshape(self._bases[0].shape) if self.free.params else self._bases[0]

    def value(self, x: Array) -> float:
        return self._evaluate(x, Free(params=False))[0]

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        if self._at_start is not None:  # Both solvers begin where `gains` did.
            (value, gradient, self.losses), self._at_start = self._at_start, None
            self._needed = self.steps
            return value, gradient
        value, (rows, sums) = self._evaluate(x, self.free)
        if not np.isfinite(value):
            return np.inf, self._xp.zeros_like(x)
        parts = [*rows[3:], *sums]
        if self.free.template:
            parts[-1] = self._smooth(parts[-1])
        return value, self._xp.concatenate([part.ravel() for part in parts])

    def keep_steps(self) -> bool:
        """Raise the step counts to what the last point needed, and say whether any rose."""
        rose = bool(((self._needed > self.steps) & (self.steps > 0)).any())
        self.steps = np.maximum(self.steps, self._needed)
        return rose

    def gains(self, precondition: Callable[[Array], Array]) -> np.ndarray:
        """One over the curvature along the preconditioned gradient at the start.

        There is one for each subject's parameters, then one for the geometry and one for the template.
        """
        value, gradient = self.value_and_gradient(self.start)
        at_start = value, gradient, self.losses
        self.keep_steps()
        direction, gains = precondition(gradient), []
        sizes = self._model.space.scale, self._model.space.scale, float(self._bases[2].std())
        for block, size, rows in zip(self.blocks, sizes, (len(self.steps), 1, 1), strict=True):
            slopes = _row_dots(gradient[block], direction[block], rows)
            if not (slopes > 0).any():
                gains.append(np.zeros(rows))
                continue
            along = direction[block].reshape(rows, -1)
            lengths = _PROBE * size / np.where(slopes > 0, to_host(abs(along).max(axis=1)), np.inf)
            probe = self.start.copy()
            probe[block] -= (self._xp.asarray(lengths, along.dtype)[:, None] * along).ravel()
            change = self.value_and_gradient(probe)[1] - gradient
            bends = _row_dots(change[block], precondition(change)[block], rows)
            found = lengths * np.sqrt(slopes.clip(0) / np.where(bends > 0, bends, np.inf))
            usual = np.median(found[found > 0]) if found.any() else 0.0
            gains.append(found.clip(usual / _GAIN_SPREAD, usual * _GAIN_SPREAD))
        self._at_start = at_start
        return np.concatenate(gains)

    def spread(self, gains: np.ndarray) -> Array:
        """Each gain, at each of the entries that it belongs to."""
        params, *shared = (block.stop - block.start for block in self.blocks)
        sizes = [params // len(self.steps)] * len(self.steps) + shared
        return self._xp.asarray(np.repeat(gains.astype(self.start.dtype), sizes))

    def model(self, x: Array, losses: np.ndarray, history: tuple[float, ...], converged: bool) -> Model:
        geometry, template = self._shared(x)
        space = self._model.space if geometry is None else self._model.space.with_geometry(geometry)
        params = to_host(self.params(x)).copy()
        history = (*self._model.history, *history)
        return Model(with_values(self._model.template, template), space, params, losses, history, converged)

    def _shared(self, x: Array) -> tuple[np.ndarray | None, Array]:
        _, geometry, template = self._bases
        if self.free.template:
            template = template + self._smooth(x[self.blocks[2]].reshape(template.shape))
        return to_host(
            geometry + x[self.blocks[1]].reshape(geometry.shape)
        ) if self.free.geometry else None, template

    def _evaluate(self, x: Array, wanted: Free) -> tuple[float, Tally]:
        study = self.study
        geometry, template = self._shared(x)
        weight = 0.5 / (study.noise_variance * study.share)
        common = self._space, geometry, template, wanted, weight
        with study.journal.waiting():
            try:
                tally = study.subjects.tally(_terms, (self.params(x), self.steps), *common)
            except LimitError:
                return np.inf, Tally()
        self.losses, values, self._needed = tally.rows[:3]
        if study.restraint is None or not self.free.template:
            return float(values.sum()), tally
        cost, pull = study.restraint(template)
        if wanted.template:
            tally.sums[-1][...] += weight * len(values) * pull
        return float(values.sum()) + weight * len(values) * cost, tally


def _terms(
    cohort: Cohort,
    span: range,
    rows: tuple[Array, np.ndarray],
    space: Space,
    geometry: np.ndarray | None,
    template: Array,
    wanted: Free,
    weight: float,
) -> Tally:
    """Rows: losses, terms of the objective, needed steps, and the gradient. Sums: the shared gradients."""
    params, steps = rows
    space = space if geometry is None else space.with_geometry(geometry)
    needed = space.steps(params)
    found = cohort.matching(span)(
        space,
        params,
        template=template,
        steps=np.where(steps > 0, steps, needed),
        gradient=wanted.params,
        geometry=wanted.geometry,
        template_gradient=wanted.template,
    )
    pull = space.precision(params)
    losses = to_host(found.values)
    energies = to_host((params * pull).reshape(len(span), -1).sum(axis=1, dtype=np.float64))
    d_params = [weight * found.d_params + 2 * pull] if wanted.params else []
    shared = []
    if wanted.geometry:
        shared.append(weight * found.d_geometry + space.energy_geometry_gradient(params))
    if wanted.template:
        shared.append(weight * found.d_template)
    return Tally((losses, weight * losses + energies, needed, *d_params), tuple(map(tree_sum, shared)))


def _row_dots(a: Array, b: Array, rows: int) -> np.ndarray:
    return to_host((a * b).reshape(rows, a.size // rows).sum(axis=1, dtype=np.float64))
