"""Smoothness of the velocities at a tessellation's nodes, by operators that act one axis at a time.

Nodes off the lattice, such as centres, count by their details: what they add to the mean of their parents.
"""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from diffeo.data.separable import AxisMap
from diffeo.kernels.devices import Array, namespace
from diffeo.spaces.cpab.algebra import Constant, Matrix
from diffeo.spaces.cpab.tessellation import Tessellation

# Binomial, raised at the centre to stay positive definite.
_BLUR = np.array([1.0, 4.0, 6.5, 4.0, 1.0]) / 16.5
_DETAIL_GAIN = 0.05


class Lattice:
    """A tessellation's nodes as a hierarchy. Its methods take and give `(batch, size * ndim)` values."""

    def __init__(self, tessellation: Tessellation) -> None:
        self.tessellation, self.shape = tessellation, (*tessellation.lattice, tessellation.ndim)
        parents = tessellation.parents()
        self._parents = _averaging(parents, self.shape) if parents else None

    def split(self, values: Array) -> tuple[Array, Array]:
        """The `(batch, *shape)` lattice and the details."""
        if self._parents is None:
            return values.reshape(-1, *self.shape), None
        corners = namespace(values).ascontiguousarray(values[:, : math.prod(self.shape)])
        details = values[:, corners.shape[1] :]
        return corners.reshape(-1, *self.shape), details - self._parents(corners)

    def split_matrix(self) -> Any:
        """`split` as a sparse matrix."""
        from scipy import sparse

        corners = sparse.eye_array(math.prod(self.shape))
        if self._parents is None:
            return corners
        details = sparse.eye_array(self._parents.entries.shape[0])
        return sparse.block_array([[corners, None], [-self._parents.entries, details]])

    def joined(self, corners: Array, details: Array) -> Array:
        """The transpose of `split`."""
        flat = corners.reshape(len(corners), -1)
        if self._parents is None:
            return flat
        return namespace(flat).concatenate([flat - self._parents.transposed(details), details], axis=1)

    def through(self, forces: Array, on_corners: Any, on_details: Any) -> Array:
        """T diag(on_corners, on_details) Tᵀ `forces`, where T makes values from a lattice and details."""
        if self._parents is None:
            return on_corners(forces.reshape(-1, *self.shape)).reshape(forces.shape)
        xp, count = namespace(forces), math.prod(self.shape)
        details = xp.ascontiguousarray(forces[:, count:])
        corners = forces[:, :count] + self._parents.transposed(details)
        corners = on_corners(corners.reshape(-1, *self.shape)).reshape(len(forces), -1)
        return xp.concatenate([corners, on_details(details) + self._parents(corners)], axis=1)

    @cached_property
    def _blurs(self) -> list[AxisMap]:
        maps = []
        for length in self.shape[:-1]:
            sources = np.arange(length)[:, None] + np.arange(len(_BLUR)) - len(_BLUR) // 2
            mirrored = np.where(sources < 0, -1 - sources, np.minimum(sources, 2 * length - 1 - sources))
            maps.append(AxisMap(mirrored, np.broadcast_to(_BLUR, sources.shape), length))
        return maps

    def smoothed(self, forces: Array) -> Array:
        def blur(corners: Array) -> Array:
            for axis, along in enumerate(self._blurs, start=1):
                corners = along(corners, axis)
            return corners

        return self.through(forces, blur, lambda details: _DETAIL_GAIN * details)

    @cached_property
    def masses(self) -> list[np.ndarray]:
        """Along each axis, the share of its length that belongs to each knot."""
        return [
            np.concatenate([np.convolve(np.diff(run), [0.5, 0.5]) / np.ptp(run) for run in runs])
            for runs in self.tessellation.chains()
        ]

    @cached_property
    def conductances(self) -> list[np.ndarray]:
        """Along each axis, the weight of each knot's squared difference to the next in the mean of v'²."""
        return [
            np.concatenate([np.append(1 / np.diff(run) / np.ptp(run), 0) for run in runs])
            for runs in self.tessellation.chains()
        ]

    @cached_property
    def mass(self) -> np.ndarray:
        """`(*lattice, 1)`: the share of the box's volume that belongs to each corner."""
        return reduce(np.multiply.outer, self.masses)[..., None]

    @cached_property
    def volumes(self) -> Constant:
        """The same for every value, with centres taking their part from the corners."""
        shares = self.mass.ravel()
        centres = np.full(self.tessellation.size - len(shares), 0.5 / math.prod(self.tessellation.cells))
        shares = np.concatenate([shares, centres])
        return Constant(np.repeat(shares / shares.sum(), self.shape[-1]))


def _averaging(parents: list[np.ndarray], shape: tuple[int, ...]) -> Matrix:
    """From a lattice's values to the mean of each further node's parents."""
    from scipy import sparse

    ndim = shape[-1]
    columns = [(nodes[:, None] * ndim + np.arange(ndim)[:, None]).ravel() for nodes in parents]
    counts = np.concatenate([np.full(len(nodes) * ndim, nodes.shape[1]) for nodes in parents])
    entries = np.repeat(1 / counts, counts), np.concatenate(columns), np.append(0, counts.cumsum())
    return Matrix(sparse.csr_array(entries, (len(counts), math.prod(shape))))
