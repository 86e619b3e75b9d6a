"""The nodes of a grid that are flowed while optimising."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.separable import AxisMap
from diffeo.kernels.devices import Array
from diffeo.kernels.losses.strain import strain

# A cell is under strain once it is drawn out or flattened by more than this factor.
LONGEST_STRETCH = 2.0


class Lattice:
    """Points `stride` samples apart on a grid, from which to interpolate a smooth map of all its samples."""

    def __init__(self, grid: Grid, stride: float, dtype: Any, xp: Any) -> None:
        shape = grid.shape
        if grid.axes is None and stride > 1:
            shape = tuple(min(n, max(2, math.ceil((n - 1) / stride) + 1)) for n in shape)
        self.grid = grid if shape == grid.shape else grid.resized(shape)
        self._full_shape, self._dtype, self._xp = grid.shape, np.dtype(dtype), xp
        sizes = enumerate(zip(shape, grid.shape, strict=True), start=1)
        self._maps = [(axis, AxisMap.linear(few, many)) for axis, (few, many) in sizes if few < many]
        self._transposes = [(axis, enlarge.transposed) for axis, enlarge in self._maps]

    def spread(self, nodes: Array) -> Array:
        """From `(batch, n, ndim)` vectors at the nodes to those at every sample."""
        # The last axis is the slowest to work along, so it goes while the array is smallest.
        return _along_axes(nodes, self.grid.shape, self._maps[::-1])

    def gather(self, forces: Array) -> Array:
        """The transpose of `spread`."""
        return _along_axes(forces, self._full_shape, self._transposes)

    def strain(self, nodes: Array) -> tuple[Array, Array]:
        """A penalty on cells that are crushed or drawn out, for each sample they hold, and its gradient."""
        corners, steps, rest = self._cells
        size = 1 + math.prod(nodes.shape[1:])
        sums = strain.sum(len(nodes), len(corners), size, nodes.dtype, nodes, corners, steps, rest, cost=4.0)
        return sums[:, 0], sums[:, 1:].reshape(nodes.shape)

    @cached_property
    def _cells(self) -> tuple[Array, tuple[int, ...], tuple[Any, ...]]:
        grid = self.grid
        corners = np.arange(grid.size, dtype=np.uint32).reshape(grid.shape)[(slice(-1),) * grid.ndim].ravel()
        steps = tuple(math.prod(grid.shape[axis + 1 :]) for axis in range(grid.ndim))
        volume = np.linalg.det(grid.affine[:-1, :-1] / grid.spacing)
        rest = [*(*1 / grid.spacing, 1, 1)[:3], 1 / volume, LONGEST_STRETCH]
        return self._xp.asarray(corners), steps, tuple(np.array(rest, self._dtype))


def _along_axes(vectors: Array, shape: tuple[int, ...], maps: Sequence[tuple[int, AxisMap]]) -> Array:
    if not maps:
        return vectors
    vectors = vectors.reshape(-1, *shape, len(shape))
    for axis, axis_map in maps:
        vectors = axis_map(vectors, axis)
    return vectors.reshape(len(vectors), -1, len(shape))
