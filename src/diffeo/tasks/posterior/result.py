"""What `sample_posterior` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.data.storable import Storable
from diffeo.spaces.affine import Pose
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp

WORST_RHAT = 1.05
_POINTS_AT_ONCE = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Storable, kind="posterior"):
    """Draws of the warp `pose @ space.exp(params)` from moving to fixed.

    Attributes:
        params: `(chains, draws, *space.shape)`.
        rhat, ess: Each parameter's rank-normalised split R-hat, and its bulk effective sample size.
        acceptance: The share of proposals that were accepted.
        noise_variance: As given, or as chosen.
    """

    params: np.ndarray
    space: Space
    pose: Pose
    moving: Data
    rhat: np.ndarray
    ess: np.ndarray
    acceptance: float
    noise_variance: float
    sampler: str

    @property
    def converged(self) -> bool:
        """Whether the chains agree on every parameter."""
        return bool((self.rhat <= WORST_RHAT).all())

    @property
    def mean(self) -> np.ndarray:
        return self.params.mean(axis=(0, 1), dtype=np.float64).astype(self.params.dtype)

    @property
    def warp(self) -> Warp:
        """The exponential of the mean parameters. Unlike a mean of positions, it cannot fold."""
        return self._warp_of(self.mean)

    def warps(self, n: int = 200) -> Warp:
        """A batch of at most `n` draws, spread evenly over the chains."""
        return self._warp_of(self._spread(n))

    def uncertainty(self, where: ArrayLike | Grid | None = None, n: int = 200) -> Any:
        """The root mean square distance of where a point lands from its mean place, over `n` draws.

        `where` is points or a `Shape`, giving an array, or a `Grid`, giving an `Image`, in the moving frame.
        Default: the moving data's.
        """
        if where is None:
            where = self.moving.grid if isinstance(self.moving, Image) else self.moving
        if isinstance(where, Grid):
            return Image(self.uncertainty(where.points(where.precision), n).reshape(where.shape), where)
        shape, draws = Shape(np.asarray(where)), self._spread(n)
        points = shape.points[shape.present]
        parts = np.array_split(points, 1 + len(points) * len(draws) // _POINTS_AT_ONCE)
        warps, spread = self._warp_of(draws), np.full(len(shape.points), np.nan)
        variances = [warps(part).var(axis=0, dtype=np.float64).sum(axis=1) for part in parts]
        spread[shape.present] = np.sqrt(np.concatenate(variances))
        return spread

    def _spread(self, n: int) -> np.ndarray:
        draws = self.params.reshape(-1, *self.space.shape)
        return draws[np.linspace(0, len(draws) - 1, min(checks.count(n, "n"), len(draws))).astype(int)]

    def _warp_of(self, params: np.ndarray) -> Warp:
        warp: Warp = self.space.exp(params)
        if not np.array_equal(self.pose.matrix, np.eye(self.space.ndim + 1)):
            warp = self.pose @ warp
        return warp.between(self.pose.source, self.pose.destination)

    def __repr__(self) -> str:
        chains, draws = self.params.shape[:2]
        return (
            f"Posterior({chains} chains of {draws} draws in {self.space!r}, "
            f"rhat<={self.rhat.max():.3f}, ess>={self.ess.min():.0f})"
        )
