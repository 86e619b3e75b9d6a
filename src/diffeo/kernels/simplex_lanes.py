"""The passes that find the simplices of a block of lanes, and read or add to their vertices."""

from typing import Any

from diffeo.kernels.columns import Four, get_four, get_vector, padded, put_four, put_vector
from diffeo.kernels.compiler import cpu_helper, portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import accumulate
from diffeo.kernels.simplices import FIVE, KUHN, TWENTY_FOUR, Matrix, gather, locate, offsets_of, times
from diffeo.kernels.vectors import Vector, load

POSITION, WEIGHTS, SLOPES, CORNERS, FIRST_FREE = 0, 3, 7, 16, 28


@portable
def get_matrix(lanes: Array, column: int, k: int) -> Matrix:
    return get_vector(lanes, column, k), get_vector(lanes, column + 3, k), get_vector(lanes, column + 6, k)


@portable
def put_matrix(lanes: Array, column: int, k: int, rows: Matrix, ndim: int) -> None:
    put_vector(lanes, column, k, rows[0], ndim)
    put_vector(lanes, column + 3, k, rows[1], ndim)
    if ndim > 2:
        put_vector(lanes, column + 6, k, rows[2], ndim)


@portable
def get_corners(lanes: Array, k: int) -> Four:
    rest = get_matrix(lanes, CORNERS + 3, k)
    return get_vector(lanes, CORNERS, k), rest[0], rest[1], rest[2]


@portable
def put_corners(lanes: Array, k: int, vectors: Four, ndim: int) -> None:
    put_vector(lanes, CORNERS, k, vectors[0], ndim)
    put_matrix(lanes, CORNERS + 3, k, (vectors[1], vectors[2], vectors[3]), ndim)


@portable
def store(flat: Array, start: Any, value: Vector, ndim: int) -> None:
    flat[start], flat[start + 1] = value[0], value[1]
    if ndim > 2:
        flat[start + 2] = value[2]


@portable
def rescale(given: Array, found: Array, factors: Vector, ndim: int) -> None:
    for item in range(len(given) // ndim):
        store(found, item * ndim, times(load(given, item * ndim, ndim), factors), ndim)


@portable
def _add_vector(sums: Array, start: Any, value: Vector, ndim: int) -> None:
    accumulate(sums, start, value[0])
    accumulate(sums, start + 1, value[1])
    if ndim > 2:
        accumulate(sums, start + 2, value[2])


@portable
def scatter(sums: Array, offsets: Four, vectors: Four, ndim: int) -> None:
    """The transpose of `gather`."""
    _add_vector(sums, offsets[0], vectors[0], ndim)
    _add_vector(sums, offsets[1], vectors[1], ndim)
    _add_vector(sums, offsets[2], vectors[2], ndim)
    if ndim > 2:
        _add_vector(sums, offsets[3], vectors[3], ndim)


@portable
def _locate_all(lanes: Array, offsets: Array, count: int, kind: int, counts: Vector, ndim: int) -> None:
    for k in range(padded(count)):
        numbers, weights, slopes = locate(kind, get_vector(lanes, POSITION, k), counts, ndim)
        put_four(offsets, 0, k, offsets_of(numbers, ndim), ndim)
        put_four(lanes, WEIGHTS, k, weights, ndim)
        put_matrix(lanes, SLOPES, k, slopes, ndim)


@cpu_helper
def locate_lanes(lanes: Array, offsets: Array, count: int, counts: Vector, kinds: tuple[int, ...]) -> None:
    """From `POSITION`, fill `offsets`, `WEIGHTS` and `SLOPES`. Each kind gets a loop without branches."""
    ndim = len(kinds)
    if ndim == 2 or kinds[0] == KUHN:
        _locate_all(lanes, offsets, count, KUHN, counts, ndim)
    elif kinds[0] == FIVE:
        _locate_all(lanes, offsets, count, FIVE, counts, ndim)
    else:
        _locate_all(lanes, offsets, count, TWENTY_FOUR, counts, ndim)


@portable
def gather_lanes(lanes: Array, offsets: Array, count: int, values: Array, ndim: int) -> None:
    for k in range(count):
        put_corners(lanes, k, gather(values, get_four(offsets, 0, k), ndim), ndim)


@portable
def scatter_lanes(lanes: Array, offsets: Array, count: int, sums: Array, ndim: int) -> None:
    for k in range(count):
        scatter(sums, get_four(offsets, 0, k), get_corners(lanes, k), ndim)
