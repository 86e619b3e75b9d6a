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
_SHARPNESS = np.geomspace(0.05, 200, 30)


class Shrinkage(NamedTuple):
    """A class's covariance is `own_share` its own, the rest that of all classes, plus a `ridge`."""

    ridge: float
    own_share: float


class Spread:
    """The means and covariances of the classes, from a list of each one's `(n, d)` features."""

    def __init__(self, members: Sequence[np.ndarray]) -> None:
        self.means = [rows.mean(axis=0, dtype=np.float64) for rows in members]
        offsets = [rows - mean for rows, mean in zip(members, self.means, strict=True)]
        pooled = np.concatenate(offsets)
        self._axes, scatters = _principal_axes(pooled)
        self._pooled = np.diag(scatters / len(pooled))
        self._own = [
            (along := rows @ self._axes).T @ along / len(rows) if len(rows) > 1 else self._pooled
            for rows in offsets
        ]
        self._variance = float(np.mean(pooled**2) or np.var(self.means, axis=0).mean() or 1.0)

    def distances(self, features: np.ndarray, label: int, shrinkages: Sequence[Shrinkage]) -> np.ndarray:
        """`(shrinkages, n)` squared distances from class number `label`."""
        offsets = features - self.means[label]
        along = offsets @ self._axes
        across = np.vecdot(offsets, offsets) - np.vecdot(along, along)
        found = []
        for ridge, own_share in shrinkages:
            floor = ridge * self._variance
            if own_share:
                covariance = own_share * self._own[label] + (1 - own_share) * self._pooled
                weighed = np.linalg.solve(covariance + floor * np.eye(len(covariance)), along.T).T
            else:
                weighed = along / (self._pooled.diagonal() + floor)
            found.append(np.vecdot(weighed, along) + across / floor)
        return np.array(found)


def _principal_axes(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The widest axes as columns, and the sum of squares along each, through the smaller Gram matrix."""
    is_wide = len(rows) < rows.shape[1]
    scatters, axes = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    kept = np.flatnonzero(scatters > 1e-10 * abs(scatters[-1]))[-_MOST_AXES:]
    return rows.T @ (axes[:, kept] / np.sqrt(scatters[kept])) if is_wide else axes[:, kept], scatters[kept]


@dataclass(frozen=True, eq=False)
class Discriminant:
    """Probabilities are in proportion to exp(-distance). `log_loss` is theirs on held-out examples."""

    spreads: tuple[Spread, ...]
    shrinkages: tuple[Shrinkage, ...]
    weights: tuple[float, ...]
    log_loss: float

    @property
    def classes(self) -> int:
        return len(self.spreads[0].means)

    def distances(self, parts: Sequence[np.ndarray], label: int) -> np.ndarray:
        """`(n,)`, from each part's `(n, d)` features for class number `label`."""
        terms = zip(self.weights, self.spreads, parts, self.shrinkages, strict=True)
        return np.sum(
            [weight * spread.distances(part, label, [how])[0] for weight, spread, part, how in terms], axis=0
        )


def fit_discriminant(
    features: Sequence[Sequence[np.ndarray]], labels: np.ndarray, rivals: np.ndarray | None = None
) -> tuple[Discriminant, np.ndarray]:
    """The discriminant, and the `(classes, n)` distances of the examples when they are held out.

    `labels` number the classes from 0. `rivals` is `(classes, n)`, and says which examples each class
    competes for: its own and any others, by default all. `features[label][part]` has a row for each of them.
    """
    rivals = np.ones((len(features), len(labels)), bool) if rivals is None else rivals
    folds = np.full(len(labels), -1)
    for label in range(len(features)):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:  # A class's only example is never held out.
            folds[members] = (np.arange(len(members)) + label) % _FOLDS
    parts = [_Part(rows, labels, rivals) for rows in zip(*features, strict=True)]
    first = [Shrinkage(*pair) for pair in product(_RIDGES, _OWN_SHARES)]
    choices = [first] + [[how._replace(ridge=_LATER_RIDGE) for how in first]] * (len(parts) - 1)
    held_out = [part.held_out(folds, hows) for part, hows in zip(parts, choices, strict=True)]

    tried, scored = [], folds >= 0
    for k, weight in product(range(len(first)), _LATER_WEIGHTS):
        distances = np.where(rivals, held_out[0][k] + weight * sum(part[k] for part in held_out[1:]), np.inf)
        tried.append((*_calibrated(distances[:, scored], labels[scored]), k, weight, distances))
    log_loss, sharpness, k, weight, distances = min(tried, key=lambda trial: trial[0])
    spreads = tuple(part.spread(np.ones(len(labels), bool)) for part in parts)
    weights = (sharpness, *[weight * sharpness] * (len(parts) - 1))
    return Discriminant(spreads, tuple(hows[k] for hows in choices), weights, log_loss), sharpness * distances


class _Part(NamedTuple):
    """One part of the arguments of `fit_discriminant`."""

    rows: Sequence[np.ndarray]
    labels: np.ndarray
    rivals: np.ndarray

    def spread(self, used: np.ndarray) -> Spread:
        return Spread([self._chosen(label, used & (self.labels == label)) for label in range(len(self.rows))])

    def held_out(self, folds: np.ndarray, shrinkages: Sequence[Shrinkage]) -> np.ndarray:
        """`(shrinkages, classes, n)` distances, each from spreads that the example took no part in."""
        found = np.zeros((len(shrinkages), *self.rivals.shape))
        for fold in np.unique(folds[folds >= 0]):
            spread = self.spread(folds != fold)
            for label, tested in enumerate(self.rivals & (folds == fold)):
                found[:, label, tested] = spread.distances(self._chosen(label, tested), label, shrinkages)
        return found

    def _chosen(self, label: int, examples: np.ndarray) -> np.ndarray:
        return self.rows[label][examples[self.rivals[label]]]


def _calibrated(distances: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The least mean log-loss of `(classes, n)` distances times a sharpness, and that sharpness."""
    excess = distances - distances.min(axis=0)
    if len(gaps := excess[(excess > 0) & (excess < np.inf)]) == 0:
        return 0.0, 0.5
    sharpness = _SHARPNESS / np.median(gaps)
    odds = np.exp(-sharpness[:, None, None] * excess)
    # Allowing for one wrong label keeps a single outlier from deciding, and certainty from being best.
    doubt = 1 / (len(labels) + 1)
    log_shares = np.log((1 - doubt) * odds / odds.sum(axis=1, keepdims=True) + doubt / len(excess))
    own, any_other = log_shares[:, labels, np.arange(len(labels))].mean(axis=1), log_shares.mean(axis=(1, 2))
    losses = -(1 - doubt) * own - doubt * any_other
    return float(losses.min()), float(sharpness[losses.argmin()])
