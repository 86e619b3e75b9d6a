"""A thread pool for kernels that release the GIL.

Numba's own `parallel=True` kills forked children under OpenMP, and aborts on concurrent calls otherwise.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from diffeo.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_this_thread = threading.local()


def thread_count() -> int:
    """`DIFFEO_NUM_THREADS`, else `OMP_NUM_THREADS`, else the processors this process may use."""
    if getattr(_this_thread, "is_sharing_work", False):
        return 1
    if chosen := os.environ.get("DIFFEO_NUM_THREADS", "").strip():
        if not chosen.isdecimal() or int(chosen) < 1:
            raise InputError(f"DIFFEO_NUM_THREADS is {chosen!r}. Set it to a whole number of 1 or more.")
        return int(chosen)
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost) > 0:
        return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(helpers: int, process: int) -> ThreadPoolExecutor:
    """Keyed on the process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(helpers, thread_name_prefix="diffeo")


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]` on all threads. Maps nested inside it run serially."""
    threads = thread_count() if len(items) > 1 else 1
    if threads == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending = iter(range(len(items)))

    def share_work() -> None:
        _this_thread.is_sharing_work = True
        try:
            for index in pending:
                results[index] = function(items[index])
        finally:
            _this_thread.is_sharing_work = False
            for _ in pending:  # After a failure, leave the other threads nothing to start.
                pass

    pool = _pool(threads - 1, os.getpid())
    helpers = [pool.submit(share_work) for _ in range(min(threads, len(items)) - 1)]
    try:
        share_work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


def _set_blas_threads(library: Any, threads: int) -> None:
    library.set_num_threads(threads)
    # threadpoolctl would otherwise ignore every other thread, and the last caller to leave may be any.
    if hasattr(library, "clear_controlling_thread"):
        library.clear_controlling_thread()


class _SerialBlas:
    """Holds BLAS to one thread for as long as any caller asks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._libraries: list[Any] | None = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._libraries is None:
                import scipy.linalg  # noqa: F401  (SciPy brings a BLAS of its own.)
                from threadpoolctl import ThreadpoolController

                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
            if self._callers == 0:
                self._usual = [(library, library.get_num_threads()) for library in self._libraries]
                for library in self._libraries:
                    _set_blas_threads(library, 1)
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if self._callers == 0:
                    for library, threads in self._usual:
                        _set_blas_threads(library, threads)


# A threaded BLAS rounds differently for each thread count. Use as a context or a decorator.
serial_blas = _SerialBlas()
