"""FISTA with backtracking, for a smooth function plus a penalty whose proximal map is known.

The gap to the minimum of a convex problem falls as 1/k². An iteration costs one gradient, and one value for
each trial. The momentum restarts whenever the objective would rise, so it never does.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from diffeo.data.storable import Storable
from diffeo.kernels.devices import Array, namespace

_MOST_HALVINGS = 30
_GROWTH = 1.1


class Composite(Protocol):
    """A problem on flat arrays. An infinite smooth value rejects a trial."""

    steps: Array  # A step for each entry. Backtracking scales them together.

    def value(self, x: Array) -> float: ...

    def value_and_gradient(self, x: Array) -> tuple[float, Array]: ...

    def penalty(self, x: Array) -> float: ...

    def proximal(self, x: Array, steps: Array) -> Array:
        """The z that minimises penalty(z) + Σ (z - x)² / (2 · steps)."""


@dataclass
class FISTA(Storable, kind="fista"):
    """The solver's whole state. Construct it with `FISTA(x, x)`, then `advance`."""

    x: Array
    previous: Array
    value: float = math.inf
    momentum: float = 1.0
    gain: float = 1.0
    stalled: bool = False

    def advance(self, problem: Composite) -> None:
        following = (1 + math.sqrt(1 + 4 * self.momentum**2)) / 2
        ahead = self.x + (self.momentum - 1) / following * (self.x - self.previous)
        x, value, gain = _proximal_step(problem, ahead, self.gain)
        if value < self.value:
            self.x, self.previous, self.value, self.momentum, self.gain = x, self.x, value, following, gain
        else:
            self.stalled, self.momentum = self.momentum == 1, 1.0


def _proximal_step(problem: Composite, start: Array, gain: float) -> tuple[Array, float, float]:
    """The first trial that lies under its quadratic model, its objective, and the next gain to try."""
    value, gradient = problem.value_and_gradient(start)
    for halvings in range(_MOST_HALVINGS if math.isfinite(value) else 0):
        steps = gain * problem.steps
        trial = problem.proximal(start - steps * gradient, steps)
        move = trial - start
        smooth = problem.value(trial)
        if smooth <= value + float((move * (gradient + move / (2 * steps))).sum(dtype=np.float64)):
            return trial, smooth + problem.penalty(trial), gain if halvings else gain * _GROWTH
        gain /= 2
    return start, math.inf, gain


def norms(vectors: Array, axes: tuple[int, ...]) -> Array:
    return namespace(vectors).sqrt((vectors * vectors).sum(axis=axes, keepdims=True))


def shrink(vectors: Array, amounts: Array, axes: tuple[int, ...]) -> Array:
    """The proximal map of a sum of norms over `axes`: shorten each vector by its amount, down to zero."""
    xp, lengths = namespace(vectors), norms(vectors, axes)
    return vectors * (xp.maximum(lengths - amounts, 0) / xp.where(lengths > 0, lengths, 1))
