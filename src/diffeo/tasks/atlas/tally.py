"""Sums over subjects that come out the same, bit for bit, however the work is shared.

Subjects are the leaves of a fixed binary tree. A job takes a whole subtree, and every sum follows the tree.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from diffeo.kernels.devices import Array, namespace

_LONG_ROW = 2**12  # From here on, copying the rows into a full tree costs more than a call for each.


class Tally(NamedTuple):
    """What a range of subjects gives: arrays with a row for each, and arrays summed over them."""

    rows: tuple[Array, ...] = ()
    sums: tuple[Array, ...] = ()

    def join(self, other: "Tally") -> "Tally":
        rows = (namespace(a).concatenate([a, b]) for a, b in zip(self.rows, other.rows, strict=True))
        return Tally(tuple(rows), tuple(a + b for a, b in zip(self.sums, other.sums, strict=True)))


def halves(span: range) -> tuple[range, range]:
    return span[: len(span) // 2], span[len(span) // 2 :]


def subtrees(span: range, count: int) -> list[range]:
    """`span` cut into at least `count` subtrees, or into its leaves."""
    spans = [span]
    while len(spans) < min(count, len(span)):
        spans = [half for part in spans for half in halves(part) if half]
    return spans


def fold(span: range, known: Callable[[range], Tally | None]) -> Tally:
    """Join the largest subtrees of `span` that `known` has a tally for."""
    found = known(span)
    if found is not None:
        return found
    first, second = halves(span)
    return fold(first, known).join(fold(second, known))


def tree_sum(rows: Array) -> Array:
    """The sum over a batch, in the order in which `fold` would join its subjects."""
    if len(rows) == 1:
        return rows[0]
    if rows[0].size >= _LONG_ROW:
        return tree_sum(rows[: len(rows) // 2]) + tree_sum(rows[len(rows) // 2 :])
    level = namespace(rows).zeros((1 << (len(rows) - 1).bit_length(), *rows.shape[1:]), rows.dtype)
    level[_leaves(len(rows))] = rows
    while len(level) > 1:
        level = level[::2] + level[1::2]
    return level[0]


@cache
def _leaves(count: int) -> np.ndarray:
    """Where each row lies in a full tree, in which the zeros that fill the gaps change no sum."""
    if count == 1:
        return np.zeros(1, int)
    half_width = 1 << ((count - 1).bit_length() - 1)
    return np.concatenate([_leaves(count // 2), half_width + _leaves(count - count // 2)])
