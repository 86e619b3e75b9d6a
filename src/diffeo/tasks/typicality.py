"""How typical a warp is of a population."""

import numpy as np

from diffeo.tasks.pca import Modes, in_metric


def typicality(modes: Modes, params: np.ndarray) -> np.ndarray:
    """A conformal p-value for each of `params`: about uniform for members of the population, else small.

    Distances are Mahalanobis, with the mean variance added in every direction, since a few subjects cannot
    span them all. Each member's own distance is measured as if it had been left out.
    """
    n = len(modes.scores)
    scatter = (n - 1) * modes.variances
    ridge = modes.variances.mean() * (n - 1) if len(scatter) else 1.0
    leverage = (modes.scores**2 / (scatter + ridge)).sum(axis=1) * n / (n - 1)
    members = leverage / (1 - leverage) * n / (n - 1)

    offsets = (params - modes.mean).reshape(-1, modes.space.dim)
    scores = modes.transform(params).reshape(len(offsets), -1)
    unspanned = (in_metric(modes.space, offsets) * offsets).sum(axis=1) - (scores**2).sum(axis=1)
    distances = (scores**2 / (scatter + ridge)).sum(axis=1) + np.maximum(unspanned, 0) / ridge
    shares = (1 + (members >= distances[:, None]).sum(axis=1)) / (n + 1)
    return shares[0] if params.shape == modes.space.shape else shares
