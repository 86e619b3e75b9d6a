"""How typical a warp is of a population."""

import numpy as np

from diffeo.kernels.threads import serial_blas
from diffeo.tasks.pca import Modes, in_metric

_PAIRS_AT_ONCE = 2**22
_TIE = 1 - 1e-9


@serial_blas()
def typicality(modes: Modes, params: np.ndarray) -> np.ndarray:
    """A conformal p-value for each of `params`: uniform for members of the population, and else small."""
    offsets = (params - modes.mean).reshape(-1, modes.space.dim)
    scores = modes.transform(params).reshape(len(offsets), -1)
    unspanned = (in_metric(modes.space, offsets) * offsets).sum(axis=1) - (scores**2).sum(axis=1)
    newcomers = np.column_stack([scores, np.sqrt(unspanned.clip(0))])
    members = np.pad(modes.scores, ((0, 0), (0, 1)))
    blocks = np.array_split(newcomers, 1 + len(newcomers) * len(members) // _PAIRS_AT_ONCE)
    shares = np.concatenate([_shares_as_far(block, members) for block in blocks])
    return shares[0] if params.shape == modes.space.shape else shares


def _shares_as_far(newcomers: np.ndarray, members: np.ndarray) -> np.ndarray:
    """With each newcomer among the members, the share at least as far from the mean by Mahalanobis distance.

    The mean variance is added in every direction, since a few subjects cannot span them all. The members are
    centred, and their scatter is diagonal. A newcomer adds one rank, so Sherman-Morrison inverts the sum.
    """
    count, squares = len(members) + 1, members**2
    kept = len(members) / count  # Of a newcomer's offset. The rest moves the mean.
    scatter = squares.sum(axis=0)
    ridge = (scatter + kept * newcomers**2).mean(axis=1, keepdims=True)
    inverse = 1 / (scatter + np.where(ridge > 0, ridge, 1.0))
    own, shared = (inverse * newcomers**2).sum(axis=1, keepdims=True), (inverse * newcomers) @ members.T
    diagonal = inverse @ squares.T - 2 * shared / count + own / count**2
    distances = diagonal - kept * (shared - own / count) ** 2 / (1 + kept * own)
    return (1 + (distances >= _TIE * kept**2 * own / (1 + kept * own)).sum(axis=1)) / count
