"""Many registrations at once."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from diffeo.errors import InputError
from diffeo.tasks.atlas.subjects import absolute
from diffeo.tasks.registration.register import Registration, register
from diffeo.tasks.workers import workers_for


def register_many(pairs: Iterable[tuple[Any, Any]], client: Any = None, **options: Any) -> list[Registration]:
    """`register(moving, fixed, **options)` for each pair of data or paths, on threads or on a Dask client.

    Workers read their own files. Each result is the one that `register` gives alone, bit for bit.
    """
    jobs = [tuple(map(absolute, pair)) if isinstance(pair, tuple | list) else () for pair in pairs]
    if any(len(job) != 2 for job in jobs):
        raise InputError("pairs must be a list of (moving, fixed).")
    return workers_for(client, options.get("device", "cpu")).map(partial(register, **options), jobs)
