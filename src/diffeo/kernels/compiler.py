"""Compiling for the CPU."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

from diffeo.kernels.cache import keep_on_disk, source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but the assumption that there is no NaN and no infinity.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp", "afn"}
_OPTIONS: dict[str, Any] = {"fastmath": FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}

PORTABLE_FUNCTIONS: list[Callable[..., Any]] = []


def portable(function: Function) -> Function:
    """Per-point mathematics: inlined into CPU loops and GPU threads alike. It may not allocate."""
    PORTABLE_FUNCTIONS.append(function)
    return _part_of_kernels(function, forceinline=True, _nrt=False)


def cpu_helper(function: Function) -> Function:
    """A part of a CPU loop. It may allocate scratch arrays."""
    return _part_of_kernels(function)


def cpu_function(function: Function) -> Function:
    """A serial CPU routine that Python calls: compiled on first use, cached on disk, free of the GIL."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    keep_on_disk(dispatcher)
    return dispatcher


def _part_of_kernels(function: Function, **options: Any) -> Function:
    source_digest(function.__module__)  # While the file is still the one that was imported.
    return register_jitable(pipeline_class=_PartCompiler, **options, **_OPTIONS)(function)


class _PartCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: None, *args: Any) -> None:
        super().__init__(typing, target, _PartLibrary(target.codegen(), "part"), *args)


class _PartLibrary(JITCodeLibrary):
    """The code of a function that only kernels call, which each of them optimises along with its own.

    Numba would also optimise it alone, and make machine code that never runs: a third of the compile time.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)  # No machine code needs one.

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
