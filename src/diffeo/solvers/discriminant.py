"""Mahalanobis distances to classes, with the shrinkage of their covariances chosen by cross-validation.

An example has other features for each class, as its residual from that class's template does. Features come
in parts, such as residuals and parameters, whose distances add up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

_MOST_AXES = 100
_FOLDS = 5
_RIDGES = (10.0, 1.0, 0.1)  # As multiples of the mean variance.
_OWN_SHARES = (0.0, 0.5)
_LATER_RIDGE = 0.3  # For every part but the first.
_LATER_WEIGHTS = (1.0, 0.3)
_SHARPNESS = np.geomspace(0.03, 100, 30)


class Shrinkage(NamedTuple):
    """A class's covariance is `own_share` its own, the rest that of all classes, plus a `ridge`."""

    ridge: float
    own_share: float


class Spread:
    """The means and covariances of the classes, from a list of each one's `(n, d)` features."""

    def __init__(self, members: Sequence[np.ndarray]) -> None:
        self._means = [rows.mean(axis=0, dtype=np.float64) for rows in members]
        offsets = [rows - mean for rows, mean in zip(members, self._means, strict=True)]
        pooled = np.concatenate(offsets)
        _, sizes, axes = np.linalg.svd(pooled, full_matrices=False)
        self._axes, self._pooled = axes[:_MOST_AXES].T, np.diag(sizes[:_MOST_AXES] ** 2 / len(pooled))
        self._own = [
            (along := rows @ self._axes).T @ along / len(rows) if len(rows) > 1 else self._pooled
            for rows in offsets
        ]
        self._variance = float(np.mean(pooled**2) or np.var(self._means, axis=0).mean() or 1.0)

    def distances(self, features: np.ndarray, label: int, shrinkages: Sequence[Shrinkage]) -> np.ndarray:
        """`(shrinkages, n)` squared distances from class number `label`."""
        offsets = features - self._means[label]
        along = offsets @ self._axes
        across = np.vecdot(offsets, offsets) - np.vecdot(along, along)
        found = []
        for ridge, own_share in shrinkages:
            covariance = own_share * self._own[label] + (1 - own_share) * self._pooled
            covariance += ridge * self._variance * np.eye(len(covariance))
            found.append(
                np.vecdot(along @ np.linalg.inv(covariance), along) + across / (ridge * self._variance)
            )
        return np.array(found)


@dataclass(frozen=True, eq=False)
class Discriminant:
    """Probabilities are in proportion to exp(-distance). `log_loss` is theirs on held-out examples."""

    spreads: tuple[Spread, ...]
    shrinkages: tuple[Shrinkage, ...]
    weights: tuple[float, ...]
    log_loss: float

    def distances(self, parts: Sequence[np.ndarray], label: int) -> np.ndarray:
        """`(n,)`, from each part's `(n, d)` features for class number `label`."""
        terms = zip(self.weights, self.spreads, parts, self.shrinkages, strict=True)
        return np.sum(
            [weight * spread.distances(part, label, [how])[0] for weight, spread, part, how in terms], axis=0
        )


def fit_discriminant(parts: Sequence[np.ndarray], labels: np.ndarray) -> Discriminant:
    """Each part is `(classes, n, d)`, and `labels` number the classes from 0."""
    folds = np.full(len(labels), -1)
    for label in range(len(parts[0])):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:  # A class's only example is never held out.
            folds[members] = (np.arange(len(members)) + label) % _FOLDS
    first = [Shrinkage(*pair) for pair in product(_RIDGES, _OWN_SHARES)]
    choices = [first] + [[how._replace(ridge=_LATER_RIDGE) for how in first]] * (len(parts) - 1)
    held_out = [
        _held_out(part, labels, folds, hows)[..., folds >= 0]
        for part, hows in zip(parts, choices, strict=True)
    ]

    scores = {}
    for k, weight in product(range(len(first)), _LATER_WEIGHTS):
        distances = held_out[0][k] + weight * sum(part[k] for part in held_out[1:])
        scores[k, weight] = _calibrated(distances, labels[folds >= 0])
    (k, weight), (log_loss, sharpness) = min(scores.items(), key=lambda item: item[1][0])
    spreads = tuple(_spread(part, labels, np.ones(len(labels), bool)) for part in parts)
    weights = (sharpness, *[weight * sharpness] * (len(parts) - 1))
    return Discriminant(spreads, tuple(hows[k] for hows in choices), weights, log_loss)


def _spread(part: np.ndarray, labels: np.ndarray, used: np.ndarray) -> Spread:
    return Spread([features[used & (labels == label)] for label, features in enumerate(part)])


def _held_out(
    part: np.ndarray, labels: np.ndarray, folds: np.ndarray, shrinkages: Sequence[Shrinkage]
) -> np.ndarray:
    """`(shrinkages, classes, n)` distances, each from spreads that the example took no part in."""
    found = np.zeros((len(shrinkages), *part.shape[:2]))
    for fold in np.unique(folds[folds >= 0]):
        spread = _spread(part, labels, folds != fold)
        for label, features in enumerate(part):
            found[:, label, folds == fold] = spread.distances(features[folds == fold], label, shrinkages)
    return found


def _calibrated(distances: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The least mean log-loss of `(classes, n)` distances times a sharpness, and that sharpness."""
    if len(labels) == 0:
        return 0.0, 0.5
    excess = distances - distances.min(axis=0)
    sharpness = _SHARPNESS / (np.median(excess.mean(axis=0)) or 1.0)
    odds = np.exp(-sharpness[:, None, None] * excess)
    # Allowing for one wrong label keeps a single outlier from deciding, and certainty from being best.
    doubt = 1 / (len(labels) + 1)
    log_shares = np.log((1 - doubt) * odds / odds.sum(axis=1, keepdims=True) + doubt / len(excess))
    losses = -(1 - doubt) * log_shares[:, labels, np.arange(len(labels))].mean(
        axis=1
    ) - doubt * log_shares.mean(axis=(1, 2))
    return float(losses.min()), float(sharpness[losses.argmin()])
