"""How typical a warp is of a population."""

import numpy as np

from diffeo.kernels.threads import serial_blas
from diffeo.tasks.pca import Modes, in_metric


@serial_blas()
def typicality(modes: Modes, params: np.ndarray) -> np.ndarray:
    """A conformal p-value for each of `params`: uniform for members of the population, and else small."""
    offsets = (params - modes.mean).reshape(-1, modes.space.dim)
    scores = modes.transform(params).reshape(len(offsets), -1)
    unspanned = (in_metric(modes.space, offsets) * offsets).sum(axis=1) - (scores**2).sum(axis=1)
    newcomers = np.column_stack([scores, np.sqrt(unspanned.clip(0))])
    members = np.pad(modes.scores, ((0, 0), (0, 1)))
    shares = np.array([_share_as_far(np.vstack([newcomer, members])) for newcomer in newcomers])
    return shares[0] if params.shape == modes.space.shape else shares


def _share_as_far(points: np.ndarray) -> float:
    """The share of `points` at least as far from their mean as the first, by Mahalanobis distance.

    The mean variance is added in every direction, since a few subjects cannot span them all.
    """
    centred = points - points.mean(axis=0)
    scatter = centred.T @ centred
    ridge = np.trace(scatter) / len(scatter) or 1.0
    distances = (centred * np.linalg.solve(scatter + ridge * np.eye(len(scatter)), centred.T).T).sum(axis=1)
    return float(np.mean(distances >= distances[0]))
