"""First guesses at a pose, from the moments of two objects."""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """A mass's centre, its root mean square distance from there, and its principal axes as columns."""

    centre: np.ndarray
    radius: float
    axes: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, weights: np.ndarray | None = None) -> "Moments":
        covariance = np.atleast_2d(np.cov(points.T, aweights=weights, bias=True))
        radius = float(np.sqrt(np.trace(covariance))) or 1.0
        return cls(np.average(points, axis=0, weights=weights), radius, np.linalg.eigh(covariance)[1])


def homogeneous(linear: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The map with the given linear part that carries the point `source` to `target`."""
    matrix = np.eye(len(linear) + 1)
    matrix[:-1, :-1], matrix[:-1, -1] = linear, target - linear @ source
    return matrix


def turns(source: Moments, target: Moments, coarse: bool = False) -> list[np.ndarray]:
    """Rotations to try: those that match the principal axes, quarter turns, and unless `coarse`, more."""
    ndim = len(source.centre)
    flips = [np.diag(signs) for signs in product((1.0, -1.0), repeat=ndim)]
    found = [target.axes @ flip @ source.axes.T for flip in flips]
    found += [flip[list(order)] for order in permutations(range(ndim)) for flip in flips][1:]
    if ndim == 2 and not coarse:
        found += [_turn(2, 0, 1, degrees) for degrees in range(15, 360, 15) if degrees % 90]
    if ndim == 3 and not coarse:
        found += [_turn(3, axis, (axis + 1) % 3, degrees) for axis in range(3) for degrees in (-40, 40)]
    return [turn for turn in found if np.linalg.det(turn) > 0]


def _turn(ndim: int, first: int, second: int, degrees: float) -> np.ndarray:
    turn, cosine, sine = np.eye(ndim), np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    turn[np.ix_([first, second], [first, second])] = [[cosine, -sine], [sine, cosine]]
    return turn
