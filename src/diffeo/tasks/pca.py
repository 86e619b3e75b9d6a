"""Principal modes of a set of warps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import kernel_ready, to_host
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.batches import checked_params
from diffeo.spaces.space import Space

_NEGLIGIBLE_VARIANCE = 1e-10  # As a share of the largest.


@dataclass(frozen=True, eq=False, repr=False)
class Modes(Storable, kind="modes"):
    """A Gaussian over a space's parameters, with `params = mean + scores @ directions`.

    Attributes:
        mean: `space.shape`.
        directions: `(k, *space.shape)`, orthonormal in the space's metric.
        variances: `(k,)`, largest first. Modes without variance are left out.
        scores: `(n, k)`: each warp's coordinates.
    """

    space: Space
    mean: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    scores: np.ndarray

    def along(self, mode: int, deviations: ArrayLike) -> np.ndarray:
        """The parameters at one or several numbers of standard deviations along a mode."""
        if checks.count(mode, "mode", least=0) >= len(self.variances):
            raise InputError(f"mode is {mode}, but there are only {len(self.variances)} modes, from 0.")
        lengths = checks.finite_array(deviations, "deviations") * np.sqrt(self.variances[mode])
        return (self.mean + np.multiply.outer(lengths, self.directions[mode])).astype(self.mean.dtype)

    @serial_blas()
    def transform(self, params: ArrayLike) -> np.ndarray:
        """The scores of other parameters."""
        offsets = to_host(checked_params(params, self.space.shape)) - self.mean
        weighted = in_metric(self.space, offsets).reshape(*offsets.shape[: offsets.ndim - self.mean.ndim], -1)
        return weighted @ self.directions.reshape(-1, self.space.dim).T

    @serial_blas()
    def sample(self, n: int, rng: int | np.random.Generator = 0) -> np.ndarray:
        """`(n, *space.shape)` draws."""
        noise = checks.generator(rng).standard_normal((checks.count(n, "n"), len(self.variances)))
        offsets = np.tensordot(noise * np.sqrt(self.variances), self.directions, axes=1)
        return (self.mean + offsets).astype(self.mean.dtype)

    def __repr__(self) -> str:
        return f"Modes({len(self.variances)} modes of {len(self.scores)} warps in {self.space!r})"


@serial_blas()
def pca(space: Space, params: ArrayLike) -> Modes:
    """Principal components of `(n, *space.shape)` parameters in the space's metric (LDDMM: the kernel)."""
    if not isinstance(space, Space):
        raise InputError(f"space must be a Space, such as atlas.space, but is {space!r}.")
    given = to_host(checked_params(params, space.shape))
    if given.shape == space.shape or len(given) < 2:
        raise InputError(f"pca needs the parameters of at least 2 warps, but params has shape {given.shape}.")
    mean = given.mean(axis=0, dtype=np.float64)
    offsets = (given - mean).reshape(len(given), -1)
    factor = offsets if len(offsets) <= space.dim else _fewer_rows(offsets)
    weighted = in_metric(space, factor)
    scatter, rotation = np.linalg.eigh(weighted @ factor.T)
    kept = np.flatnonzero(scatter > _NEGLIGIBLE_VARIANCE * max(scatter[-1], 0))[::-1][: len(given) - 1]
    lengths, dtype = np.sqrt(scatter[kept]), checks.float_type(given)
    mixing = (rotation[:, kept] / lengths).T
    directions = (mixing @ factor).astype(dtype, copy=False)
    signs = np.sign(directions[np.arange(len(kept)), np.abs(directions).argmax(axis=1)])
    directions *= signs[:, None]
    scores = rotation[:, kept] * lengths if factor is offsets else offsets @ (mixing @ weighted).T
    variances = scatter[kept] / (len(given) - 1)
    return Modes(space, mean.astype(dtype), directions.reshape(-1, *space.shape), variances, scores * signs)


def _fewer_rows(rows: np.ndarray) -> np.ndarray:
    """A square matrix with the same scatter, so that the work is cubic only in min(n, dim)."""
    squares, axes = np.linalg.eigh(rows.T @ rows)
    return (axes * np.sqrt(squares.clip(0))).T


def in_metric(space: Space, params: np.ndarray) -> np.ndarray:
    """`(n, dim)`: the metric times each of `params`, in float64."""
    return space.metric(kernel_ready(params, np.float64).reshape(-1, *space.shape)).reshape(-1, space.dim)
