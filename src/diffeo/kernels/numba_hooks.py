"""All use of Numba's private names. Each only saves time, and gives way to the stock route if it fails.

So any exception counts: there is no telling what a later Numba will raise. Without its hooks there is no
cache at all, because Numba's own misses changed callees and runs damaged code.
"""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

import numba
from numba.extending import register_jitable

from diffeo.kernels.cache import Entry, warn_uncached

_UNKNOWN_NUMBA = (
    f"Numba {numba.__version__} has changed how it stores code. Upgrade diffeo, or downgrade Numba."
)


def _private(name: str) -> Any:
    """An object of `numba.core`, or None."""
    with suppress(ImportError, AttributeError):
        return resolve_name(f"numba.core.{name}")
    return None


def _if_known(**options: Any) -> dict[str, Any]:
    known = _private("cpu:CPUTargetOptions")
    return {name: value for name, value in options.items() if hasattr(known, name)}


def keep_on_disk(dispatcher: Any, function: Callable[..., Any]) -> None:
    """Numba's `cache=True`, without its faults."""
    stock = getattr(dispatcher, "_cache", None)
    if hasattr(stock, "load_overload") and hasattr(stock, "save_overload"):
        dispatcher._cache = _CheckedCache(function, stock)
    else:
        warn_uncached(_UNKNOWN_NUMBA)


class _CheckedCache:
    """Loads and saves through `Entry`, and leaves all else to the `stock` cache, which keeps nothing."""

    def __init__(self, function: Callable[..., Any], stock: Any) -> None:
        self._function, self._stock = function, stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock, name)

    def load_overload(self, *args: Any, **_: Any) -> Any:
        try:
            signature, context = args
            if (stored := self._entry(signature, context).load()) is None:
                return None
            _start_runtime(context)
            return _private("compiler:CompileResult")._rebuild(context, *pickle.loads(stored))
        except Exception:
            return warn_uncached(_UNKNOWN_NUMBA)

    def save_overload(self, *args: Any, **_: Any) -> None:
        try:
            signature, result = args
            if result.library.has_dynamic_globals:  # Addresses, which hold only in this process.
                return
            entry = self._entry(signature, result.target_context)
            contents = _private("serialize:dumps")(result._reduce())
        except Exception:
            return warn_uncached(_UNKNOWN_NUMBA)
        entry.save(contents)

    def _entry(self, signature: Any, context: Any) -> Entry:
        """The magic tuple names the system, the processor and its features."""
        return Entry(self._function, (str(signature), context.codegen().magic_tuple()))


def _start_runtime(context: Any) -> None:
    """The stock route also imports all that Numba can compile, which takes ten times as long as loading."""
    try:
        _private("runtime:rtsys").initialize(context)
    except Exception:
        context.refresh()


def _compiler_of_parts() -> Any:
    """For a function that only kernels call, which each of them optimises along with its own code.

    Numba would also optimise it alone, and make machine code that never runs: a third of the compile time.
    """

    class PartLibrary(_private("codegen:JITCodeLibrary")):  # type: ignore[misc]
        codegen = SimpleNamespace(set_env=lambda name, environment: None)  # No machine code needs one.

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    def compiler(typing: Any, target: Any, library: None, *args: Any) -> Any:
        return _STOCK_COMPILER(typing, target, PartLibrary(target.codegen(), "part"), *args)

    return compiler


@cache
def _working_compiler() -> Any:
    """That of parts, if a small kernel comes out right with it. A run that only loads code never asks."""
    with suppress(Exception):
        compiler = _compiler_of_parts()
        part = register_jitable(pipeline_class=compiler)(lambda x: x + 1)
        if numba.njit(**NO_C_WRAPPER)(lambda x: part(x))(1) == 2:
            return compiler
    return _STOCK_COMPILER


_STOCK_COMPILER = _private("compiler:Compiler")

# Options for `numba.njit` and its kin.
NO_ALLOCATION = _if_known(_nrt=False)
NO_C_WRAPPER = _if_known(no_cfunc_wrapper=True)
AS_PART = (
    {"pipeline_class": lambda *args, **named: _working_compiler()(*args, **named)} if _STOCK_COMPILER else {}
)
