"""A Gaussian Markov field on the velocities at the nodes: the paper's second kind of prior."""

import math
from functools import cached_property, reduce
from operator import matmul
from typing import Any

import numpy as np

from diffeo.data.separable import AxisMap
from diffeo.kernels.devices import Array
from diffeo.kernels.threads import serial_blas
from diffeo.spaces.cpab.algebra import Constant, kronecker
from diffeo.spaces.cpab.lattice import Lattice

_MOST_MODES = 64


class MaternField:
    """The energy is the mean over the box of v · (1 - length² Δ)^order v, times a constant.

    The constant gives each component a root mean square of about `amplitude` times the box's side along it,
    whatever the cells. Values that are not `free` must be zero, and are left zero.
    """

    def __init__(
        self, lattice: Lattice, free: np.ndarray, amplitude: float, smoothness: float, order: int
    ) -> None:
        self.lattice, self.order, extent = lattice, order, lattice.tessellation.extent
        self.length = smoothness * float(extent.max())
        self._free = free[: math.prod(lattice.shape[:-1])].reshape(lattice.shape)
        self._mask = None if self._free.all() else Constant(self._free.astype(float))
        self.strength = self._total_variance() / (2 * (amplitude * extent) ** 2)
        self._weights = Constant(
            np.repeat(lattice.mass, len(extent), axis=-1) * np.tile(self.strength, (lattice.shape[-2], 1))
        )
        # A detail is as stiff as a corner whose neighbours are held.
        stiffness = (1 + 2 * np.sum((self.length / lattice.tessellation.sides) ** 2)) ** order
        details = free[math.prod(lattice.shape[:-1]) :]
        self._free_details = details.ravel()
        self._details = Constant(np.tile(self.strength * stiffness * lattice.mass.max(), len(details)))

    def _total_variance(self) -> float:
        """Over the box's cosines down to a third of `length`, which no choice of cells changes."""
        squares = []
        for runs in self.lattice.tessellation.chains():
            shares = [self.length / np.ptp(run) for run in runs]
            squares.append(
                np.concatenate([(np.pi * s * np.arange(min(3 / s + 1, _MOST_MODES))) ** 2 for s in shares])
            )
        return float(((1 + reduce(np.add.outer, squares)) ** -self.order).sum())

    @cached_property
    def _bands(self) -> list[np.ndarray]:
        """For each axis, `(knots, 3)` diagonals. Their operators sum to 1 - length² Δ."""
        bands = []
        for mass, after in zip(self.lattice.masses, self.lattice.conductances, strict=True):
            before = np.roll(after, 1)
            bands.append(
                np.stack([-before, before + after, -after], axis=1) * (self.length**2 / mass)[:, None]
            )
        bands[0][:, 1] += 1
        return bands

    @cached_property
    def _maps(self) -> list[AxisMap]:
        return [AxisMap(np.arange(len(band))[:, None] + [-1, 0, 1], band, len(band)) for band in self._bands]

    def _roughened(self, corners: Array) -> Array:
        total = self._maps[0](corners, 1)
        for axis, along in enumerate(self._maps[1:], start=2):
            total += along(corners, axis)
        if self._mask is not None:
            total *= self._mask.like(total)
        return total

    def precision(self, values: Array) -> Array:
        # Differences of differences would lose float32's digits.
        corners, details = self.lattice.split(values if self.order == 1 else values.astype(np.float64))
        for _ in range(self.order):
            corners = self._roughened(corners)
        corners *= self._weights.like(corners)
        details = None if details is None else details * self._details.like(details)
        return self.lattice.joined(corners, details).astype(values.dtype, copy=False)

    def matrix(self) -> Any:
        """`precision` as a sparse matrix."""
        from scipy import sparse

        eyes, total = [sparse.eye_array(length) for length in self.lattice.shape], 0
        for axis, band in enumerate(self._bands):
            along = sparse.diags_array([band[1:, 0], band[:, 1], band[:-1, 2]], offsets=[-1, 0, 1])
            total += kronecker(*eyes[:axis], along, *eyes[axis + 1 :])
        roughened = sparse.diags_array(self._free.ravel().astype(float)) @ total
        corners = reduce(matmul, [roughened] * self.order, sparse.diags_array(self._weights.array.ravel()))
        split = self.lattice.split_matrix()
        return split.T @ sparse.block_diag([corners, sparse.diags_array(self._details.array)]) @ split

    def inverse(self, forces: np.ndarray) -> np.ndarray:
        """The inverse of `precision` on the free values."""

        def on_corners(corners: np.ndarray) -> np.ndarray:
            return self._power(corners / self._weights.array, -self.order)

        return self.lattice.through(
            forces, on_corners, lambda details: details * self._free_details / self._details.array
        )

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Values with covariance `inverse`."""

        def on_corners(noise: np.ndarray) -> np.ndarray:
            white = rng.standard_normal(noise.shape) * self._free / np.sqrt(self._weights.array)
            return self._power(white, -self.order / 2)

        def on_details(noise: np.ndarray) -> np.ndarray:
            return rng.standard_normal(noise.shape) * self._free_details / np.sqrt(self._details.array)

        nothing = np.zeros((n, self.lattice.tessellation.size * self.lattice.shape[-1]))
        return self.lattice.through(nothing, on_corners, on_details)

    def _power(self, corners: np.ndarray, exponent: float) -> np.ndarray:
        """(1 - length² Δ)^exponent, for a negative multiple of a half."""
        found = np.zeros_like(corners)
        method = self._banded_power if corners.ndim == 3 else self._spectral_power
        for component in range(corners.shape[-1]):
            free = self._free[..., component]
            if free.any():
                found[:, free, component] = method(corners[:, free, component], free, exponent)
        return found

    @serial_blas(scipy=True)
    def _banded_power(self, rows: np.ndarray, free: np.ndarray, exponent: float) -> np.ndarray:
        """Knots on a line may be uneven. The half power is a Cholesky factor: right for draws."""
        from scipy.linalg import cho_solve_banded, cholesky_banded, solve_banded

        mass, band = self.lattice.masses[0], self._bands[0]
        upper = (np.stack([band[:, 0] * np.roll(free, 1), band[:, 1]]) * mass)[:, free]
        factor, columns, mass = cholesky_banded(upper), rows.T, mass[free, None]
        if exponent % 1:
            columns = solve_banded((0, 1), factor, np.sqrt(mass) * columns)
        for _ in range(int(-exponent)):
            columns = cho_solve_banded((factor, False), mass * columns)
        return columns.T

    def _spectral_power(self, rows: np.ndarray, free: np.ndarray, exponent: float) -> np.ndarray:
        """Cosines diagonalise an even axis, or sines if its ends are held."""
        from scipy import fft

        cells, sides = self.lattice.tessellation.cells, self.lattice.tessellation.sides
        modes = [np.unique(index) for index in np.nonzero(free)]
        spectrum = rows.reshape(-1, *map(len, modes))
        for axis, kept in enumerate(modes, start=1):
            spectrum = (fft.dst if kept[0] else fft.dct)(spectrum, 1, axis=axis)
        squares = [
            (2 * self.length / side * np.sin(np.pi * k / (2 * n))) ** 2
            for k, n, side in zip(modes, cells, sides, strict=True)
        ]
        spectrum *= (1 + reduce(np.add.outer, squares)) ** exponent
        for axis, kept in enumerate(modes, start=1):
            spectrum = (fft.idst if kept[0] else fft.idct)(spectrum, 1, axis=axis)
        return spectrum.reshape(rows.shape)
