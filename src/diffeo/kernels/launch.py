"""Kernels: one function of (row, item), run by CPU threads or GPU threads.

A row is one member of a batch. On the CPU each row is cut into pieces that depend on neither the batch nor
the thread count, which is why results repeat bit for bit.

Arguments are contiguous arrays, NumPy scalars and tuples of scalars. The length of a tuple is a constant to
the compiler, so `len(shape)` specialises a kernel to its dimension.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numba.extending import overload

from diffeo.kernels.compiler import Function, cpu_function, cpu_helper, portable
from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.numba_hooks import NO_ALLOCATION
from diffeo.kernels.threads import parallel_map, thread_count

BLOCK = 256  # Pieces are whole numbers of blocks, so that vectorised loops can work block by block.
_PIECE_NANOSECONDS = 100_000
_THREADED_NANOSECONDS = 300_000
_MOST_PARTIAL_SUMS = 8

KERNELS: list["Kernel"] = []


def accumulate(sums: Array, index: Any, value: Any) -> None:
    """`sums[index] += value`, atomically on a GPU. The only way a `SumKernel` body may write its sums."""
    sums[index] += value


@overload(accumulate, target="cpu", jit_options={"forceinline": True, **NO_ALLOCATION})
def _accumulate_on_cpu(sums: Array, index: Any, value: Any) -> Callable[..., None]:
    return accumulate


class Kernel:
    """Decorates `body(row, item, *args)`, which writes only what belongs to its item."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = portable(body)
        self._loop: Callable[..., None] | None = None
        KERNELS.append(self)

    def cpu_loop(self, loop: Function) -> Function:
        """Decorates `loop(row, start, stop, *args)`, which replaces the plain CPU loop over the body."""
        self._loop = cpu_helper(loop)
        return loop

    def __call__(self, rows: int, items: int, *args: Any, cost: float = 10.0) -> None:
        """Run on the device of the first argument. `cost` is an item's rough time in nanoseconds."""
        if rows == 0 or items == 0:
            return
        if not isinstance(args[0], np.ndarray):
            from diffeo.kernels.cuda import launch

            launch(self, rows, items, args)
        elif rows * items * cost <= _PIECE_NANOSECONDS:
            self._driver(0, rows, items, items, *args)
        else:
            self._run(rows, items, _whole_blocks(_PIECE_NANOSECONDS / cost), cost, args)

    def _run(self, rows: int, items: int, piece: int, cost: float, args: tuple[Any, ...]) -> None:
        pieces = rows * -(-items // piece)
        threads = thread_count() if rows * items * cost > _THREADED_NANOSECONDS else 1
        if threads == 1:
            self._driver(0, pieces, items, piece, *args)
            return
        shares = min(pieces, 4 * threads)
        edges = [pieces * share // shares for share in range(shares + 1)]
        parallel_map(lambda k: self._driver(edges[k], edges[k + 1], items, piece, *args), range(shares))

    @cached_property
    def _driver(self) -> Callable[..., None]:
        driver = self._plain_driver(self.body, self._loop)
        driver.__module__, driver.__qualname__ = self.body.__module__, f"{self.body.__qualname__}_driver"
        return cpu_function(driver)

    @staticmethod
    def _plain_driver(body: Any, loop: Any) -> Callable[..., None]:
        has_loop = loop is not None

        def driver(first: int, last: int, items: int, piece: int, *args: Any) -> None:
            for index in range(first, last):
                row, start, stop = _piece_range(index, items, piece)
                if has_loop:
                    loop(row, start, stop, *args)
                else:
                    for item in range(start, stop):
                        body(row, item, *args)

        return driver


class SumKernel(Kernel):
    """Decorates `body(row, item, sums, *args)`, which adds into its row's flat `sums` with `accumulate`."""

    def sum(self, rows: int, items: int, size: int, dtype: Any, *args: Any, cost: float = 10.0) -> Array:
        """Run on the device of the first argument, and return the `(rows, size)` sums."""
        if rows == 0 or items == 0:
            return namespace(args[0]).zeros((rows, size), dtype)
        if not isinstance(args[0], np.ndarray):
            from diffeo.kernels.cuda import launch_sums

            return launch_sums(self, rows, items, size, dtype, args)
        if rows * items * cost <= _PIECE_NANOSECONDS:
            sums = np.zeros((rows, size), dtype)
            self._driver(0, rows, items, items, sums, *args)
            return sums
        # Each piece clears sums of its own, which must stay a small part of its work.
        least = max(_PIECE_NANOSECONDS, 30 * size) / cost
        piece = _whole_blocks(items / min(_MOST_PARTIAL_SUMS, max(1, items // least)))
        partial = np.zeros((rows * -(-items // piece), size), dtype)
        self._run(rows, items, piece, cost, (partial, *args))
        pieces = len(partial) // rows
        return partial if pieces == 1 else partial.reshape(rows, pieces, size).sum(axis=1)

    @staticmethod
    def _plain_driver(body: Any, loop: Any) -> Callable[..., None]:
        has_loop = loop is not None

        def driver(first: int, last: int, items: int, piece: int, partial: Array, *args: Any) -> None:
            for index in range(first, last):
                row, start, stop = _piece_range(index, items, piece)
                sums = partial[index]
                if has_loop:
                    loop(row, start, stop, sums, *args)
                else:
                    for item in range(start, stop):
                        body(row, item, sums, *args)

        return driver


@cpu_helper
def _piece_range(index: int, items: int, piece: int) -> tuple[int, int, int]:
    per_row = (items + piece - 1) // piece
    start = index % per_row * piece
    return index // per_row, start, min(start + piece, items)


def _whole_blocks(items: float) -> int:
    return BLOCK * max(1, -int(-items // BLOCK))
