"""Choosing how many groups of parameters an atlas keeps: by a weight, a budget, or the knee of the curve."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from diffeo.errors import InputError
from diffeo.solvers.fista import norms
from diffeo.tasks.atlas.ladder import handed_to
from diffeo.tasks.atlas.study import Free, Model, Study
from diffeo.tasks.atlas.thinning import norm_axes, thin

_FIRST_PENALTY = 2.0  # As a multiple of the objective.
_KEPT_A_STEP = 0.72
_MANY_GROUPS = 150  # Beyond this, each step halves them.
_MOST_DOUBLINGS = 20
_BISECTIONS = 5
_PAST_THE_KNEE = 1.05
_WORTH_OF_FIT = 2.0
_MOST_WORSENING = 4.0  # Of a residual that is above the noise.


class Candidate(NamedTuple):
    weight: float
    model: Model

    @property
    def groups(self) -> int:
        return len(self.model.params[0])

    @property
    def residual(self) -> float:
        return max(0.0, float(np.mean(self.model.losses)))  # Rounding can take a perfect match below 0.


class Sparsifier:
    """Finds sparse models from a dense one, and keeps the curve of those it has seen.

    `refit` briefly fits a model without the penalty. Only the penalty "points" uses it.
    """

    def __init__(self, study: Study, dense: Model, penalty: str, refit: Callable[[Model], Model]) -> None:
        self._study, self._dense, self._penalty, self._refit = study, Candidate(0.0, dense), penalty, refit
        self._seen = [self._row(self._dense)]
        self._solved = cache(self._solve)

    @property
    def curve(self) -> np.ndarray:
        """Rows of weight, number of groups and mean loss, from the most groups to the fewest."""
        return np.array(sorted(self._seen, key=lambda row: (-row[1], row[0])))

    def at_weight(self, weight: float) -> Candidate:
        found = self._solve(float(weight))
        if found is None:
            raise InputError(f"sparsity={weight:g} leaves no control points. Lower it, or use 'auto'.")
        return found

    def within(self, budget: int) -> Candidate:
        """The model with `budget` groups or, under the paper's penalty, the nearest below."""
        if self._dense.groups <= budget:
            return self._dense
        found = [*self._descent(budget)][-1] if self._penalty == "points" else self._by_bisection(budget)
        if found is None:
            raise InputError(f"The penalty 'momenta' drops from over {budget} points to none. Use 'points'.")
        return found

    def at_knee(self, rigid_residual: float) -> Candidate:
        """The knee of the root residual against the number of groups.

        It is where dropping 2% of the groups starts to give up more than 1% of what the warps explain.
        Data that are known closely, as landmarks are, keep the groups that matching them takes.
        """
        best = dense = self._dense
        span = np.sqrt(max(0.0, rigid_residual)) - np.sqrt(dense.residual)

        def cost(candidate: Candidate) -> float:
            fit_lost = (np.sqrt(candidate.residual) - np.sqrt(dense.residual)) / span
            return _WORTH_OF_FIT * fit_lost + candidate.groups / dense.groups

        values = np.asarray(dense.model.template).size
        worst_allowed = max(_MOST_WORSENING * dense.residual, values * dense.model.noise_variance)
        for candidate in self._descent(1) if span > 0 else ():
            if candidate.residual > worst_allowed:
                break
            best = min(best, candidate, key=cost)
            if cost(candidate) > _PAST_THE_KNEE * cost(best) and cost(candidate) > cost(best) + 0.01:
                break
        return best

    def _descent(self, fewest: int) -> Iterator[Candidate]:
        """Ever sparser models, down to `fewest` groups."""
        last: Candidate | None = self._dense
        while last is not None and last.groups > fewest:
            kept = _KEPT_A_STEP if last.groups <= _MANY_GROUPS else 0.5
            target = max(fewest, int(kept * last.groups))
            last = (
                self._by_growing_weight(last, target)
                if self._penalty == "points"
                else self._by_bisection(target)
            )
            if last is not None:
                yield last

    def _by_growing_weight(self, last: Candidate, target: int) -> Candidate | None:
        # Only the parameters are free, or the template would blur and the points crowd under the penalty.
        study = replace(self._study, free=Free())
        weight, thinned = thin(study, last.model, self._penalty, self._first_weight(last.model), target)
        if thinned is not None and last.model.space.geometry is not None:
            # The penalty has shrunk the parameters, so the refit starts from the warps as they were.
            space, params = last.model.space, last.model.params
            thinned = replace(thinned, params=handed_to(thinned.space, space, params, space.geometry))
        return self._noted(weight, thinned)

    def _by_bisection(self, target: int) -> Candidate | None:
        def is_enough(weight: float) -> bool:
            return (found := self._solved(weight)) is None or found.groups <= target

        low, high = 0.0, self._first_weight(self._dense.model)
        for _ in range(_MOST_DOUBLINGS):
            if is_enough(high):
                break
            low, high = high, 2 * high
        for _ in range(_BISECTIONS):
            if (found := self._solved(high)) is not None and found.groups == target:
                break
            middle = (low + high) / 2
            low, high = (low, middle) if is_enough(middle) else (middle, high)
        return self._solved(high)

    def _solve(self, weight: float) -> Candidate | None:
        return self._noted(*thin(self._study, self._dense.model, self._penalty, weight))

    def _noted(self, weight: float, model: Model | None) -> Candidate | None:
        if model is None:
            return None
        candidate = Candidate(weight, self._refit(model) if self._penalty == "points" else model)
        self._seen.append(self._row(candidate))
        return candidate

    def _first_weight(self, model: Model) -> float:
        size = float(norms(model.params, norm_axes(self._penalty, model.params)).sum())
        return _FIRST_PENALTY * abs(model.history[-1]) / size if size else 0.0

    @staticmethod
    def _row(candidate: Candidate) -> tuple[float, int, float]:
        return candidate.weight, candidate.groups, candidate.residual
