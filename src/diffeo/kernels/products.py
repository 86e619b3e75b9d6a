"""Matrices times a batch of vectors, with arithmetic that is the same in any batch. Sums are in float64."""

from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel


@Kernel
def sparse_product(
    row: int, item: int, vectors: Array, found: Array, entries: Array, columns: Array, starts: Array
) -> None:
    total = 0.0
    for k in range(starts[item], starts[item + 1]):
        total += entries[k] * vectors[row, columns[k]]
    found[row, item] = total


@Kernel
def dense_product(row: int, item: int, vectors: Array, found: Array, entries: Array) -> None:
    total = 0.0
    for k in range(entries.shape[1]):
        total += entries[item, k] * vectors[row, k]
    found[row, item] = total
