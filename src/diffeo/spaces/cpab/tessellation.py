"""What every way of cutting a box into cells provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from diffeo import limits
from diffeo.kernels.devices import Array
from diffeo.spaces.cpab.algebra import kronecker

# From a cotangent, and whether the gradient for the values is wanted, to that gradient and the points'.
Back: TypeAlias = Callable[[Array, bool], tuple[Array, Array]]


class Scheme(NamedTuple):
    """How to integrate. `closed` says that no path crosses the box's boundary."""

    tolerance: float
    closed: bool
    draft: bool


class Tessellation(ABC):
    """Cells over a lattice of boxes, whose planes along each axis lie at `knots`.

    A field is given by `values`, `(batch, size * ndim)`: one vector for each of `size` nodes, which are the
    vertices unless a subclass says otherwise.
    """

    def __init__(self, name: str, knots: tuple[np.ndarray, ...]) -> None:
        self.name, self.knots, self.ndim = name, knots, len(knots)
        self.cells = tuple(len(axis) - 1 for axis in knots)
        self.bounds = np.array([axis[[0, -1]] for axis in knots])
        self.extent = self.bounds[:, 1] - self.bounds[:, 0]
        self.sides = self.extent / self.cells

    @property
    def lattice(self) -> tuple[int, ...]:
        """The shape of the array that the first nodes form."""
        return tuple(n + 1 for n in self.cells)

    @property
    def size(self) -> int:
        return math.prod(self.lattice)

    @cached_property
    def vertices(self) -> np.ndarray:
        """`(n, ndim)` positions: the boxes' corners in array order, then any centres."""
        limits.VERTICES.check(
            math.prod(n + 1 for n in self.cells), f"Listing the corners of {self.cells} boxes"
        )
        return lattice_points(self.knots)

    @property
    @abstractmethod
    def simplices(self) -> np.ndarray:
        """`(cells, ndim + 1)` indices of the vertices that fix each cell's affine map, box by box."""

    def edges(self) -> np.ndarray:
        """`(m, 2, ndim)`: the two ends of every edge."""
        pairs = self.simplices[:, np.transpose(np.triu_indices(self.ndim + 1, 1))].reshape(-1, 2)
        return self.vertices[np.unique(np.sort(pairs, axis=1), axis=0)]

    def adjacent_cells(self) -> np.ndarray:
        """`(m, 2)`: the cells that share a face."""
        corners = self.ndim + 1
        others = np.array([np.delete(np.arange(corners), k) for k in range(corners)])
        faces = np.sort(self.simplices, axis=1)[:, others].reshape(-1, self.ndim)
        order = np.lexsort(faces.T)
        twins = np.flatnonzero((faces[order[1:]] == faces[order[:-1]]).all(axis=1))
        return np.stack([order[twins], order[twins + 1]], axis=1) // corners

    @abstractmethod
    def refined(self, values: Array, finer: Self) -> np.ndarray:
        """The same fields at the nodes of `finer`, which has every box halved."""

    @abstractmethod
    def weights(self, points: Array) -> tuple[Array, Array]:
        """`(batch, k, n)` each: the nodes that give the field at each point, and their weights."""

    def sampling(self, points: np.ndarray) -> Any:
        """The sparse matrix from values to the flattened velocities at `(n, ndim)` points."""
        from scipy import sparse

        (nodes,), (weights,) = self.weights(np.array(points[None], float, order="C"))
        columns = nodes.T[:, None] * self.ndim + np.arange(self.ndim)[:, None]
        entries = np.repeat(weights.T, self.ndim, axis=0).ravel()
        starts = np.arange(0, columns.size + 1, len(nodes))
        return sparse.csr_array((entries, columns.ravel(), starts), (points.size, self.size * self.ndim))

    def affine_maps(self, vertices: np.ndarray | None = None) -> Any:
        """The sparse matrix from values to the flattened `(cells, ndim, ndim + 1)` matrices [A b].

        The field is A x + b, with x in the coordinates of `vertices` (default: the world's).
        """
        from scipy import sparse

        corners = (self.vertices if vertices is None else vertices)[self.simplices]
        slopes = np.linalg.inv(corners[:, 1:] - corners[:, :1])
        slopes = np.concatenate([-slopes.sum(axis=2, keepdims=True), slopes], axis=2)
        offsets = np.eye(self.ndim + 1)[0] - np.einsum("cj,cjv->cv", corners[:, 0], slopes)
        shape = (len(corners), self.ndim, self.ndim + 1, self.ndim + 1)
        entries = np.broadcast_to(np.concatenate([slopes, offsets[:, None]], axis=1)[:, None], shape)
        columns = self.simplices[:, None, None] * self.ndim + np.arange(self.ndim)[:, None, None]
        rows = (
            entries.ravel(),
            np.broadcast_to(columns, shape).ravel(),
            np.arange(0, entries.size + 1, shape[3]),
        )
        return sparse.csr_array(rows, (math.prod(shape[:3]), self.vertices.size))

    def divergence(self) -> Any:
        """Sparse rows that vanish exactly for the values of volume-preserving fields."""
        from scipy import sparse

        trace = np.eye(self.ndim, self.ndim + 1).reshape(1, -1)
        return kronecker(sparse.eye_array(len(self.simplices)), trace) @ self.affine_maps()

    def free(self, boundary: str) -> np.ndarray:
        """`(size, ndim)`: the components of the values that `boundary` does not hold at zero."""
        if boundary == "free":
            return np.ones((self.size, self.ndim), bool)
        inside = (self.vertices > self.bounds[:, 0]) & (self.vertices < self.bounds[:, 1])
        return inside if boundary == "sliding" else inside & inside.all(axis=1, keepdims=True)

    def chains(self) -> list[list[np.ndarray]]:
        """For each axis of `lattice`, the runs of knots along it."""
        return [[axis] for axis in self.knots]

    def parents(self) -> list[np.ndarray]:
        """For each further set of nodes, `(n, k)`: the lattice's nodes whose mean position each has."""
        return []

    def steps(self, values: Array, time: float, scheme: Scheme) -> np.ndarray:
        return np.array([1] * len(values))

    @abstractmethod
    def integrate(
        self, values: Array, points: Array, time: float, steps: np.ndarray, scheme: Scheme, record: bool
    ) -> tuple[Array, Back]:
        """The `(batch, n, ndim)` moved points and their pullback."""

    def volumes(
        self, values: Array, points: Array, time: float, scheme: Scheme
    ) -> tuple[Array, Array] | None:
        """`Flow.volumes`, if there is a way without reverse passes."""
        return None


def lattice_points(axes: Any) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1).reshape(-1, len(axes))


def midpoints(knots: np.ndarray) -> np.ndarray:
    return (knots[1:] + knots[:-1]) / 2


def halved(knots: np.ndarray) -> np.ndarray:
    finer = np.repeat(knots, 2, axis=0)[:-1]
    finer[1::2] = midpoints(knots)
    return finer
