"""Compiling for the CPU."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from diffeo.kernels.cache import source_digest
from diffeo.kernels.numba_hooks import AS_PART, NO_ALLOCATION, NO_C_WRAPPER, keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but the assumption that there is no NaN and no infinity.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp", "afn"}
_OPTIONS: dict[str, Any] = {"fastmath": FAST_MATH, "error_model": "numpy", **NO_C_WRAPPER}

PORTABLE_FUNCTIONS: list[Callable[..., Any]] = []


def portable(function: Function) -> Function:
    """Per-point mathematics: inlined into CPU loops and GPU threads alike. It may not allocate."""
    PORTABLE_FUNCTIONS.append(function)
    return _part_of_kernels(function, forceinline=True, **NO_ALLOCATION)


def cpu_helper(function: Function) -> Function:
    """A part of a CPU loop. It may allocate scratch arrays."""
    return _part_of_kernels(function)


def cpu_function(function: Function) -> Function:
    """A serial CPU routine that Python calls: compiled on first use, cached on disk, free of the GIL."""
    source_digest(function.__module__)  # While the file is still the one that was imported.
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    keep_on_disk(dispatcher, function)
    return dispatcher


def _part_of_kernels(function: Function, **options: Any) -> Function:
    source_digest(function.__module__)
    return register_jitable(**AS_PART, **options, **_OPTIONS)(function)
