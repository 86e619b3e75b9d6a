"""Compiling for the CPU, with a disk cache that follows every source file a kernel depends on."""

import hashlib
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in fastmath but the assumption that there is no NaN and no infinity.
FAST_MATH = {"contract", "reassoc", "nsz", "arcp", "afn"}
_OPTIONS: dict[str, Any] = {"fastmath": FAST_MATH, "error_model": "numpy"}
_KERNEL_IMPORT = re.compile(r"\nfrom (diffeo\.kernels[\w.]*) import")

PORTABLE_FUNCTIONS: list[Callable[..., Any]] = []


def portable(function: Function) -> Function:
    """Per-point mathematics: inlined into CPU loops and GPU threads alike. It may not allocate."""
    PORTABLE_FUNCTIONS.append(function)
    return _callable_from_kernels(function, forceinline=True, _nrt=False)


def cpu_helper(function: Function) -> Function:
    """A part of a CPU loop. It may allocate scratch arrays."""
    return _callable_from_kernels(function)


def _callable_from_kernels(function: Function, **options: Any) -> Function:
    source_digest(function.__module__)
    return register_jitable(**options, **_OPTIONS)(function)


def cpu_function(function: Function) -> Function:
    """A serial CPU routine that Python calls: compiled on first use, cached on disk, free of the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    try:
        dispatcher._cache = _SourceCache(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        _warn_of_no_cache()
    return dispatcher


@cache
def _warn_of_no_cache() -> None:
    warnings.warn(
        "diffeo has nowhere to keep its compiled code, so every run will compile it again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write.",
        stacklevel=1,
    )


@cache
def source_digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports with `from diffeo.kernels.x import`.

    It is first asked for during the import. Later, an upgrade may have replaced the files under running code.
    """
    source = Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")
    imported = [source_digest(name) for name in _KERNEL_IMPORT.findall(source) if name in sys.modules]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()


class _SourceCache(FunctionCache):
    """Numba's cache misses changes to callees, and processes race on its shared index.

    This one keeps an index for each signature and each state of the sources.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._sources = source_digest(function.__module__)

    def _index_key(self, sig: Any, codegen: Any) -> str:
        facts = (self._sources, str(sig), codegen.magic_tuple(), sys.version)
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._py_func.__qualname__}-{key}", key)
        return key

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it can compile, which takes ten times as long as loading."""
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:  # A full disk must not cost the result.
            _warn_of_no_cache()
