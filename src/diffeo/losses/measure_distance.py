"""The squared distance of two vector-valued measures under the kernel exp(-r²/width²), with its gradient.

Summing over pairs costs m² for m cells, less the pairs out of reach. On a lattice it costs m plus the
lattice's size, and is within about 1e-3 of each measure's squared norm, and exactly 0 for equal measures.
"""

import math
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host
from diffeo.kernels.lanes.values import LANES
from diffeo.kernels.losses import measures as kernels
from diffeo.kernels.losses.measure_lattice import gather, spread
from diffeo.kernels.threads import serial_blas

_NODES_PER_WIDTH = 2.5
_TAPS = 40  # The lattice's kernel is below rounding this many nodes out.
_MOST_NODES = 2**23


class Measure(NamedTuple):
    """`(m, ndim)` centres and `(6, m)` features, or the gradient for these."""

    centres: Array
    features: Array


class MeasureDistance:
    """The distance to `fixed`, whose first `channels` features are the ones in use."""

    def __init__(self, fixed: Measure, width: float, channels: int) -> None:
        self._pairs = PairSum(fixed, width)
        self._lattice = LatticeSum(fixed, width, channels)
        self._cells = len(fixed.centres)

    def __call__(self, moving: Measure) -> tuple[Any, Measure]:
        """By the cheaper method. The choice depends on nothing but the two measures."""
        box = self._lattice.box(moving.centres)
        if not np.isfinite(box).all():
            xp = namespace(moving.centres)
            return np.inf, Measure(xp.zeros_like(moving.centres), xp.zeros_like(moving.features))
        lengths, cells = box[1] - box[0] + 1, len(moving.centres)
        # The share of a curve or a surface within reach falls with the box's two longest sides.
        within_reach = np.minimum(1, 3 * kernels.REACH * _NODES_PER_WIDTH / np.sort(lengths)[-2:]).prod()
        pair_nanoseconds = 0.7 * cells * (cells + self._cells) * within_reach
        nodes = lengths.prod()
        per_channel = 0.5 * 4 ** len(lengths) * cells + nodes * (2 + 0.04 * lengths.sum())
        if nodes > _MOST_NODES or pair_nanoseconds < 100_000 + self._lattice.channels * per_channel:
            return self._pairs(moving)
        return self._lattice(moving, box)


class PairSum:
    """Sums over all pairs of cells within reach. It is fastest if neighbours in the list are so in space."""

    def __init__(self, fixed: Measure, width: float) -> None:
        self._fixed, self._width = fixed, width

    @cached_property
    def _fixed_sources(self) -> tuple[Array, Array]:
        return _bundled(self._table(self._fixed))

    @cached_property
    def fixed_norm(self) -> Any:
        """The fixed measure's squared norm."""
        table = self._table(self._fixed)
        return (table[3:] * _potential(table, *self._fixed_sources)[3:]).sum(dtype=np.float64)

    def __call__(self, moving: Measure) -> tuple[Any, Measure]:
        table = self._table(moving)
        attraction = _potential(table, *self._fixed_sources)
        net = _potential(table, *_bundled(table)) - attraction
        value = self.fixed_norm + (table[3:] * (net[3:] - attraction[3:])).sum(dtype=np.float64)
        return value, Measure(2 / self._width * net[: moving.centres.shape[1]].T, 2 * net[3:])

    def _table(self, measure: Measure) -> Array:
        count, ndim = measure.centres.shape
        table = namespace(measure.centres).zeros((9, count), measure.centres.dtype)
        table[:ndim] = ((measure.centres - self._fixed.centres[0]) / self._width).T
        table[3:] = measure.features
        return table


def _bundled(table: Array) -> tuple[Array, Array]:
    xp, count = namespace(table), table.shape[1]
    padded = xp.zeros((9, -(-count // kernels.BUNDLE) * kernels.BUNDLE), table.dtype)
    padded[:, :count] = table
    padded[:3, count:] = table[:3, -1:]
    sources = xp.ascontiguousarray(padded.reshape(9, -1, kernels.BUNDLE).swapaxes(0, 1))
    return sources, xp.concatenate([sources[:, :3].min(axis=2), sources[:, :3].max(axis=2)], axis=1)


def _potential(targets: Array, sources: Array, boxes: Array) -> Array:
    out = namespace(targets).empty_like(targets)
    kernels.potential(
        1, targets.shape[1], out, targets, sources, boxes, cost=0.5 * len(sources) * kernels.BUNDLE
    )
    return out


class _Lattice(NamedTuple):
    frame: Array
    shape: tuple[int, ...]


class LatticeSum:
    """Spreads the measures' difference on a lattice by cubic B-splines, and convolves it there."""

    def __init__(self, fixed: Measure, width: float, channels: int) -> None:
        self._fixed, self._spacing, self.channels = fixed, width / _NODES_PER_WIDTH, channels
        self._bounds = _bounds(fixed.centres)
        self._latest: tuple[bytes, _Lattice, Array, list[Array]] | None = None

    def box(self, centres: Array) -> np.ndarray:
        """`(2, ndim)`: the first and last nodes around both measures. It moves in jumps, so it is reused."""
        low, high = (_bounds(centres) - self._bounds[0]) / self._spacing
        high = np.maximum(high, (self._bounds[1] - self._bounds[0]) / self._spacing)
        return np.array([2 * np.floor(np.minimum(low, -1) / 2) - 1, 2 * np.ceil(high / 2) + 2])

    def __call__(self, moving: Measure, box: np.ndarray) -> tuple[Any, Measure]:
        xp, (count, ndim) = namespace(moving.centres), moving.centres.shape
        lattice, spread_fixed, convolutions = self._prepared(box)
        difference = self._spread(moving, lattice)
        difference -= spread_fixed
        masks, totals = self._tables
        terms = xp.empty((count, 3 + len(masks), LANES), difference.dtype)
        with serial_blas():
            field = _convolved(difference, convolutions)
            gather(
                1,
                count,
                terms,
                field,
                moving.centres,
                moving.features[: self.channels],
                masks,
                *lattice,
                cost=80.0,
            )
            sums = terms.reshape(count, -1) @ totals
        difference *= field
        return difference.sum(dtype=np.float64), Measure(sums[:, 3 - ndim : 3], sums[:, 3:].T)

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        """The kernels' masks, and the matrix that adds up the gathered terms into the gradient."""
        chunks = -(-4 * self.channels // LANES)
        tap, channel = np.divmod(np.arange(chunks * LANES).reshape(chunks, 1, LANES), self.channels)
        holds_channel = (channel == np.arange(6)[:, None]) & (tap < 4)
        masks = np.concatenate([tap == np.arange(4)[:, None], holds_channel], axis=1)
        totals = np.zeros((3 + chunks, LANES, 9))
        totals[:3, :, :3] = 2 / self._spacing * np.eye(3)[:, None]
        totals[3:, :, 3:] = 2 * holds_channel.swapaxes(1, 2)
        xp, dtype = namespace(self._fixed.centres), self._fixed.centres.dtype
        return kernel_ready(masks, dtype, xp), kernel_ready(totals.reshape(-1, 9), dtype, xp)

    def _spread(self, measure: Measure, lattice: _Lattice) -> Array:
        size, centres = math.prod(lattice.shape) * self.channels + LANES, measure.centres
        arguments = centres, measure.features[: self.channels], self._tables[0], *lattice
        return spread.sum(1, len(centres), size, centres.dtype, *arguments, cost=60.0)[0]

    def _prepared(self, box: np.ndarray) -> tuple[_Lattice, Array, list[Array]]:
        latest = self._latest
        if latest is None or latest[0] != box.tobytes():
            xp, dtype = namespace(self._fixed.centres), self._fixed.centres.dtype
            frame = np.append(self._bounds[0] + self._spacing * box[0], 1 / self._spacing)
            lattice = _Lattice(xp.asarray(frame, dtype), tuple((box[1] - box[0] + 1).astype(int).tolist()))
            convolutions = [xp.asarray(_convolution(n), dtype) for n in lattice.shape]
            latest = self._latest = box.tobytes(), lattice, self._spread(self._fixed, lattice), convolutions
        return latest[1:]


def _bounds(centres: Array) -> np.ndarray:
    xp = namespace(centres)
    columns = xp.ascontiguousarray(centres.T)  # Reductions down short rows are many times slower.
    return to_host(xp.stack([columns.min(axis=1), columns.max(axis=1)])).astype(float)


def _convolved(values: Array, convolutions: list[Array]) -> Array:
    """Of a flat lattice with its channels last, and its spare zeros."""
    xp, result, lines = namespace(values), values[:-LANES], 1
    for matrix in convolutions:
        result = matrix @ result.reshape(lines, len(matrix), -1)
        lines *= len(matrix)
    return xp.concatenate([result.ravel(), values[-LANES:]])


def _convolution(length: int) -> np.ndarray:
    nodes = np.arange(length)
    return _taps()[np.minimum(np.abs(nodes[:, None] - nodes), _TAPS)]


@cache
def _taps() -> np.ndarray:
    """The Gaussian at the nodes, with the blur of two cubic B-splines undone."""
    nodes = np.fft.fftfreq(4 * _TAPS, 1 / (4 * _TAPS))
    gaussian = np.fft.rfft(np.exp(-((nodes / _NODES_PER_WIDTH) ** 2)))
    blur = np.sinc(np.fft.rfftfreq(4 * _TAPS)) ** 4
    taps = np.fft.irfft(gaussian / blur**2)[: _TAPS + 1]
    # Zeros keep denormal numbers, which are slow, out of the products.
    return np.where(np.abs(taps) > 1e-7, taps, 0)
