"""Where independent jobs run: on this process's threads, or on a Dask cluster."""

import math
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from diffeo.errors import DiffeoError, InputError
from diffeo.extras import require
from diffeo.kernels.threads import parallel_map, serial_blas, thread_count

_SPARE_JOBS, _LONG_JOB = 8, 16


class Workers(Protocol):
    def pieces(self, most: float = math.inf) -> int:
        """Into how many jobs to cut work that would fill `most` jobs of a few milliseconds."""

    def share(self, value: Any) -> Any:
        """A handle that stands for `value` among the arguments of many jobs, and travels once."""

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        """`[function(*job) for job in jobs]`. `function` must be pure, for a lost job runs again."""


def workers_for(client: Any, device: str = "cpu") -> Workers:
    if client is None:
        return _Threads(device)
    if not isinstance(client, require("distributed", "dask").Client):
        raise InputError(f"client must be a dask.distributed.Client, but is {client!r}.")
    return _Cluster(client)


class _Threads:
    def __init__(self, device: str) -> None:
        self._count = thread_count() if device == "cpu" else 1

    def pieces(self, most: float = math.inf) -> int:
        """Each job costs some Python, which threads cannot share. Spare jobs even out long ones."""
        if self._count > 1 and most >= _LONG_JOB * _SPARE_JOBS * self._count:
            return _SPARE_JOBS * self._count
        return int(max(1, min(self._count, most)))

    def share(self, value: Any) -> Any:
        return value

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        if self._count == 1:
            return [function(*job) for job in jobs]
        return parallel_map(lambda job: function(*job), jobs)


class _Cluster:
    """Everything is a task, since Dask recomputes those when a worker dies but loses scattered data."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._seats: list[str] = []

    def pieces(self, most: float = math.inf) -> int:
        self._seats = [address for address, n in sorted(self._client.nthreads().items()) for _ in range(n)]
        count = max(1, len(self._seats))
        return count if count.bit_count() == 1 else 3 * count  # Work is cut by halving.

    def share(self, value: Any) -> Any:
        return self._client.submit(pickle.loads, pickle.dumps(value), pure=False)

    def map(self, function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
        futures = [
            self._client.submit(_run_job, function, *job, pure=False, **self._seat(index / len(jobs)))
            for index, job in enumerate(jobs)
        ]
        results = self._client.gather(futures)
        for result in results:
            if isinstance(result, DiffeoError):
                raise result
        return results

    def _seat(self, position: float) -> dict[str, Any]:
        """The same job prefers the same worker each time, which has its subjects in memory."""
        if not self._seats:
            return {}
        return {"workers": [self._seats[int(position * len(self._seats))]], "allow_other_workers": True}


@serial_blas()
def _run_job(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except DiffeoError as error:  # Returned, because a worker would log a traceback if it were raised.
        return error
