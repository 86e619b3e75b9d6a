"""Control points on a lattice, where the kernel matrix is a product of one small matrix for each axis."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.threads import serial_blas

_LONGEST_AXIS = 400
_MOST_NODES_PER_POINT = 8


class Separable:
    """K on the smallest lattice that holds the points. Nodes that hold none take no part."""

    def __init__(self, axes: Sequence[np.ndarray], nodes: np.ndarray) -> None:
        self._shape, self._nodes = tuple(map(len, axes)), nodes
        self._factors = [np.exp(-np.minimum(np.subtract.outer(axis, axis) ** 2, 200)) for axis in axes]
        self._copies: dict[Any, list[Array]] = {}

    @classmethod
    def of(cls, points: np.ndarray, width: float) -> "Separable | None":
        axes, indices = zip(*(np.unique(column, return_inverse=True) for column in points.T), strict=True)
        shape = [len(axis) for axis in axes]
        if max(shape) > _LONGEST_AXIS or math.prod(shape) > _MOST_NODES_PER_POINT * len(points):
            return None
        nodes = np.asarray(np.ravel_multi_index(indices, shape))
        return (
            cls([(axis - axis[0]) / width for axis in axes], nodes) if np.bincount(nodes).max() == 1 else None
        )

    @property
    def is_full(self) -> bool:
        return len(self._nodes) == math.prod(self._shape)

    @cached_property
    def _spectra(self) -> list[Any]:
        with serial_blas():
            return [np.linalg.eigh(factor) for factor in self._factors]

    def product(self, vectors: Array) -> Array:
        """K times `(rows, count, ndim)` vectors."""
        nodes, *factors = self._like(vectors, "factors", lambda: self._factors)
        return self._gathered(_along_axes(self._scattered(vectors, nodes), factors), nodes)

    def function(self, function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Array], Array]:
        """The product with a function of the whole lattice's K, seen from the points."""
        gains = function(reduce(np.multiply.outer, [np.maximum(values, 0) for values, _ in self._spectra]))
        copies: dict[Any, Array] = {}

        def product(vectors: Array) -> Array:
            nodes, *bases = self._like(vectors, "bases", lambda: [basis for _, basis in self._spectra])
            if (key := (vectors.dtype, type(vectors))) not in copies:
                copies[key] = namespace(vectors).asarray(gains, vectors.dtype)
            modes = _along_axes(self._scattered(vectors, nodes), [basis.T for basis in bases])
            return self._gathered(_along_axes(modes * copies[key], bases), nodes)

        return product

    def _like(self, vectors: Array, name: str, make: Callable[[], list[np.ndarray]]) -> list[Array]:
        """The nodes, then some matrices without the entries that would make products denormal."""
        if (key := (name, vectors.dtype, type(vectors))) not in self._copies:
            xp, least = namespace(vectors), np.finfo(vectors.dtype).eps / 16
            matrices = [xp.asarray(matrix * (abs(matrix) > least), vectors.dtype) for matrix in make()]
            self._copies[key] = [xp.asarray(self._nodes), *matrices]
        return self._copies[key]

    def _scattered(self, vectors: Array, nodes: Array) -> Array:
        rows, _, ndim = vectors.shape
        values = namespace(vectors).zeros((rows, ndim, math.prod(self._shape)), vectors.dtype)
        values[:, :, nodes] = vectors.transpose(0, 2, 1)
        return values.reshape(rows, ndim, *self._shape)

    @staticmethod
    def _gathered(values: Array, nodes: Array) -> Array:
        return values.reshape(*values.shape[:2], -1).take(nodes, axis=2).transpose(0, 2, 1).copy()


def _along_axes(values: Array, matrices: Sequence[Array]) -> Array:
    """Each product has the same sizes whatever the batch, so BLAS rounds it the same way."""
    shape = values.shape
    with serial_blas():
        for axis, matrix in enumerate(matrices[:-1], start=2):
            values = matrix @ values.reshape(-1, shape[axis], math.prod(shape[axis + 1 :]))
        return (values.reshape(shape[0], -1, shape[-1]) @ matrices[-1].T).reshape(shape)
