"""A thread pool for kernels that release the GIL.

Numba's own `parallel=True` kills forked children under OpenMP, and aborts on concurrent calls otherwise.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from importlib import import_module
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


def serial_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`parallel_map` for a GPU, whose current stream belongs to this thread."""
    return [function(item) for item in items]


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]` on all threads. Maps nested inside it run serially."""
    threads = thread_count() if len(items) > 1 else 1
    if threads == 1:
        return serial_map(function, items)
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
        self._libraries: dict[str, Any] = {}
        self._usual_threads: dict[str, int] = {}
        self._has_seen_scipy: bool | None = None

    @contextmanager
    def __call__(self, scipy: bool = False) -> Iterator[None]:
        """SciPy brings a BLAS of its own, and is slow to import. Callers that are about to use it say so."""
        if scipy:
            import_module("scipy.linalg")
        with self._lock:
            self._callers += 1
            self._hold()
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                while self._callers == 0 and self._usual_threads:
                    path, threads = self._usual_threads.popitem()
                    _set_blas_threads(self._libraries[path], threads)

    def _hold(self) -> None:
        has_scipy = "scipy.linalg.blas" in sys.modules
        if has_scipy != self._has_seen_scipy:
            from threadpoolctl import ThreadpoolController

            found = ThreadpoolController().select(user_api="blas").lib_controllers
            self._libraries, self._has_seen_scipy = {each.filepath: each for each in found}, has_scipy
        for path, library in self._libraries.items():
            if path not in self._usual_threads:
                self._usual_threads[path] = library.get_num_threads()
                _set_blas_threads(library, 1)


# A threaded BLAS rounds differently for each thread count. Use as a context or a decorator.
serial_blas = _SerialBlas()
