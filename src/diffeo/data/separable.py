"""Linear maps that act along one axis of an array: blurring, shrinking and enlarging."""

import math
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.sampling.banded import banded


class AxisMap:
    """Output m is Σₜ weights[m, t] · input[sources[m, t]], for an input of `length` entries."""

    def __init__(self, sources: np.ndarray, weights: np.ndarray, length: int) -> None:
        size, taps = sources.shape
        self._sources = np.zeros((size, taps + taps % 2), np.int64)  # The kernel takes taps in pairs.
        self._weights: np.ndarray = np.zeros(self._sources.shape)
        self._sources[:, :taps], self._weights[:, :taps] = sources.clip(0, length - 1), weights
        self._length = length
        self._copies: dict[Any, tuple[Array, Array]] = {}

    @classmethod
    def linear(cls, length: int, size: int) -> "AxisMap":
        """Linear interpolation onto `size` even positions with the same two ends."""
        positions = np.linspace(0, length - 1, size)
        before = np.minimum(positions.astype(int), max(length - 2, 0))
        share = positions - before
        return cls(np.stack([before, before + 1], axis=1), np.stack([1 - share, share], axis=1), length)

    @classmethod
    @lru_cache(64)
    def gaussian(cls, length: int, size: int, sigma: float) -> "AxisMap":
        """Gaussian means, `sigma` samples wide, at `size` even positions with the same two ends."""
        positions = np.linspace(0, length - 1, size)[:, None]
        reach = math.ceil(2.5 * sigma + 0.5)
        sources = np.floor(positions).astype(int) + np.arange(1 - reach, reach + 1)
        # Lowered to reach zero within the taps, so that a flipped axis gives the flipped result.
        bell = np.exp(-0.5 * ((sources - positions) / sigma) ** 2) - np.exp(-0.5 * (reach / sigma) ** 2)
        return cls(sources, bell / bell.sum(axis=1, keepdims=True), length)

    @cached_property
    def transposed(self) -> "AxisMap":
        outputs, taps = np.nonzero(self._weights)
        order = np.argsort(self._sources[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        inputs = self._sources[outputs, taps]
        slots = np.arange(len(inputs)) - np.searchsorted(inputs, inputs)
        sources = np.zeros((self._length, slots.max() + 1), int)
        weights = np.zeros(sources.shape)
        sources[inputs, slots], weights[inputs, slots] = outputs, self._weights[outputs, taps]
        return AxisMap(sources, weights, len(self._weights))

    def __call__(self, values: Array, axis: int) -> Array:
        """The map along a non-negative `axis` of a contiguous, finite array."""
        xp = namespace(values)
        if (key := (values.dtype, xp is np)) not in self._copies:
            self._copies[key] = xp.asarray(self._sources), xp.asarray(self._weights, values.dtype)
        after = values.shape[axis + 1 :]
        out = xp.empty((*values.shape[:axis], len(self._weights), *after), values.dtype)
        arguments = out.reshape(-1), values.reshape(-1), *self._copies[key], self._length, math.prod(after)
        banded(1, out.size, *arguments, cost=0.1 * self._weights.shape[1])
        return out
