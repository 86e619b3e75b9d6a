"""Fitting a space to posed data, level by level."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.kernels.devices import Array
from diffeo.losses import Loss
from diffeo.progress import Listener, Progress
from diffeo.spaces.space import Space
from diffeo.tasks.choices import choose_precision
from diffeo.tasks.matching import descend
from diffeo.tasks.matching.coverage import check_reach
from diffeo.tasks.matching.pairs import Pair, items_of
from diffeo.tasks.registration.folds import unfolded
from diffeo.tasks.registration.region import trimmed
from diffeo.tasks.registration.schedule import Ladder
from diffeo.tasks.registration.terms import level_term

_SETTLED = (
    0.1  # A fit has converged once its last three evaluations make less than this share of all its gain.
)
_FIRST_STEP = 0.2  # Of the smallest detail.


class Fit(NamedTuple):
    """`params` is one row, on the device."""

    space: Space
    params: Array
    loss: Loss
    converged: bool
    history: np.ndarray


@dataclass(frozen=True)
class CoarseToFine:
    """The checked options of `register`. `family` is a space to use as it is, or a class of them."""

    family: Space | type[Space]
    scale: float | None
    move_points: bool
    variance: float | None
    iterations: int | None
    progress: Listener | None
    xp: Any

    def fit(self, pairs: list[Pair], pose: np.ndarray, loss: Loss) -> Fit:
        posed = [trimmed(pair.posed(pose)) for pair in pairs]
        loss = loss.scaled_to(items_of(posed))
        ladder = Ladder(posed, self.family, self.scale)
        space, levels = ladder.first_space, ladder.levels
        self._check(space, posed)
        params = self.xp.zeros((1, *space.shape), choose_precision(items_of(posed)))
        history, balance = [], ladder.is_chosen and self.variance is None
        for number, level in enumerate(levels, start=1):
            if level.refine:
                space, params = ladder.refined(space, params)
            budget = self.iterations or level.iterations
            space, params, minimum = descend(
                space,
                params,
                [level_term(pair, loss, level, space, params, self.variance, balance) for pair in posed],
                iterations=budget,
                tolerance=level.tolerance,
                first_step=_FIRST_STEP * min(space.scale, 2 * level.spacing or space.scale),
                move_points=self.move_points and not any(later.refine for later in levels[number:]),
                steps=_few_steps(space, params) if level.hurried else None,
                callback=self._reporter(f"Level {number} of {len(levels)}", budget),
            )
            history.append(minimum.history[:, 0])
        for pair in posed:
            if balance and isinstance(pair.moving, Image):
                params = unfolded(space, params, pair.moving.grid, pair.fixed.grid)
        return Fit(
            space, params, loss, bool(minimum.converged[0]) or _has_settled(history), np.concatenate(history)
        )

    def _check(self, space: Space, pairs: list[Pair]) -> None:
        if self.move_points and space.geometry is None:
            raise InputError(
                f"move_points needs control points, and {type(space).__name__} has none. Use LDDMM."
            )
        for pair in pairs:
            check_reach(space, pair.moving, pair.fixed, "moving")

    def _reporter(self, stage: str, total: int) -> Callable[[int, np.ndarray], None] | None:
        progress = self.progress
        return progress and (lambda done, values: progress(Progress(stage, done, total, float(values[0]))))


def _has_settled(history: list[np.ndarray]) -> bool:
    last, gain = history[-1], sum(level[0] - level[-1] for level in history)
    return bool(len(last) > 3 and last[-4] - last[-1] < _SETTLED * gain)


def _few_steps(space: Space, params: Array) -> np.ndarray:
    """The worst point decides a flow's steps, but hardly matters to the fit."""
    draft = space.draft()
    return np.maximum(draft.steps(0 * params), draft.steps(params) // 2)
