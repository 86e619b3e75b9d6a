"""A lattice around moving control points, on which the cost of a sum of Gaussians is linear."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.kernels.lanes.values import LANES
from diffeo.kernels.lddmm.mesh import blur, deposit

MOST_FLOATS = 2**26
SPREAD_NANOSECONDS = (2.0, 4.0, 25.0)  # For one point, in 1, 2 and 3 dimensions. Reading costs about as much.
_TAP_NANOSECONDS = 0.1


class MeshTooLargeError(Exception):
    """The control points are too far apart. The caller splits its batch, or sums directly."""


def radius(density: float) -> int:
    """The nodes on each side that the blur takes. What it leaves out is below the splines' own error."""
    return math.ceil(density * math.sqrt(2.5 + 4 * math.log(density)))


def blur_nanoseconds(floats: float, ndim: int, density: float) -> float:
    return floats * ndim * (radius(density) + 3) * _TAP_NANOSECONDS


@lru_cache(maxsize=32)
def _taps(density: float, dtype: np.dtype, xp: Any) -> Array:
    """The filter that gives exp(-x²) once the splines on both sides of it have added their own blur."""
    frequencies = np.linspace(0, np.pi, 32 * radius(density))
    frequencies = (frequencies[1:] + frequencies[:-1]) / 2
    gaussian = density * math.sqrt(math.pi) * np.exp(-((frequencies * density / 2) ** 2))
    response = gaussian / np.sinc(frequencies / (2 * np.pi)) ** 8
    return xp.asarray(
        (np.cos(np.outer(np.arange(radius(density) + 1), frequencies)) * response).mean(axis=1), dtype
    )


class Mesh:
    """Nodes at whole multiples of 1 / `density` widths, around `(..., ndim, n)` positions.

    The result at a point does not depend on the lattice's extent, so rows may share one. With `everywhere`,
    the field can be read at any point. Without, only among the positions, which takes far fewer nodes.
    """

    def __init__(self, positions: Array, density: float, everywhere: bool) -> None:
        self.density, self.dtype, self.xp = density, positions.dtype, namespace(positions)
        self.ndim, reach = positions.shape[-2], radius(density)
        others = (*range(positions.ndim - 2), -1)
        ends = to_host(self.xp.stack([positions.min(axis=others), positions.max(axis=others)]))
        low, high = np.floor(ends[:, ::-1] * self.dtype.type(density)).tolist()
        # The blur runs on over the end of a line into the next, and over the last axis into spare slabs.
        margins = [reach + 4 if everywhere else (reach + 1) // 2] * (self.ndim - 1) + [
            reach * (1 + everywhere)
        ]
        sizes = [b - a + 4 + 2 * margin for a, b, margin in zip(low, high, margins, strict=True)]
        if self.ndim == 1:
            sizes[0] += LANES  # The least that `blur` takes.
        if not self.ndim * math.prod(sizes) <= MOST_FLOATS:
            raise MeshTooLargeError
        self.shape = tuple(map(int, sizes))
        self._strides = [self.ndim * math.prod(self.shape[:axis]) for axis in range(self.ndim)]
        self.size = self._strides[-1] * self.shape[-1]
        self._margin, self._everywhere = margins[-1], everywhere
        corner = [a - margin for a, margin in zip(low, margins, strict=True)] + [0.0] * (3 - self.ndim)
        strides = (0, self.size) if everywhere else (self.size, 0)
        self.guide = (*map(self.dtype.type, (density, *corner)), *strides)

    def spread(self, kernel: Any, lattices: int, items: int, *arguments: Any, effort: float) -> Array:
        """`(lattices, size)` sums of a `LatticeKernel` that spreads `effort` vectors for each item."""
        cost = effort * SPREAD_NANOSECONDS[self.ndim - 1]
        return kernel.sum(
            lattices, items, self.size, self.dtype, *arguments, self.guide, self.shape, cost=cost
        )

    def deposited(self, positions: Array, vectors: Array, jobs: Array, weights: Array) -> Array:
        """See `kernels.mesh.deposit`."""
        arguments = positions, vectors, jobs, weights
        return self.spread(deposit, len(jobs), positions.shape[3], *arguments, effort=jobs.shape[1])

    def blurred(self, lattices: Array, transposed: bool = False) -> Array:
        """The flat field of what was spread at the positions, or if `transposed`, the reverse of that.

        `lattices` is used up.
        """
        taps, spare = _taps(self.density, self.dtype, self.xp), self.xp.zeros(lattices.shape, self.dtype)
        slab = self._strides[-1]
        for stride in self._strides[::-1] if transposed else self._strides:
            outwards = self._everywhere and stride == slab and not transposed
            margin = self._margin // 2 if outwards else self._margin
            items = (self.shape[-1] - 2 * margin) * slab
            blur(
                len(lattices),
                items,
                spare,
                lattices,
                taps,
                margin * slab,
                stride,
                cost=_TAP_NANOSECONDS * len(taps),
            )
            lattices, spare = spare, lattices
        return lattices.reshape(-1)
