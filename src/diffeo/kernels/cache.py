"""Compiled code on disk, under a key that follows every source file a kernel depends on."""

import hashlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

_KERNEL_IMPORT = re.compile(r"\nfrom (diffeo\.kernels[\w.]*) import")
_ONLY_ENTRY = "code"  # Of each index.


@cache
def source_digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports with `from diffeo.kernels.x import`.

    Ask for it during the import. Later, an upgrade may have replaced the files under the running code.
    """
    source = Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")
    imported = [source_digest(name) for name in _KERNEL_IMPORT.findall(source) if name in sys.modules]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()


def keep_on_disk(dispatcher: Any) -> None:
    """Numba's `cache=True`, without its faults."""
    with _if_writable():
        dispatcher._cache = _SourceCache(dispatcher.py_func)


def load_or_compile(function: Callable[..., Any], facts: Any, compile_it: Callable[[], Any]) -> Any:
    """The result of `compile_it`, kept for as long as `facts` and the function's sources stay the same."""
    file = None
    with _if_writable():
        file = _SourceCache(function).file_for(facts)
    code = file and file.load(_ONLY_ENTRY)
    if code is None:
        code = compile_it()
        if file:
            with _if_writable():
                file.save(_ONLY_ENTRY, code)
    return code


class _SourceCache(FunctionCache):
    """Numba's cache misses changes to callees, and processes race on its shared index.

    This one keeps an index for each signature and each state of the sources.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._sources = source_digest(function.__module__)
        super().__init__(function)

    def file_for(self, facts: Any) -> IndexDataCacheFile:
        key = hashlib.sha256(repr((self._sources, facts)).encode()).hexdigest()[:24]
        return IndexDataCacheFile(self.cache_path, f"{self._py_func.__qualname__}-{key}", key)

    def _index_key(self, sig: Any, codegen: Any) -> str:
        self._cache_file = self.file_for((str(sig), codegen.magic_tuple(), sys.version))
        return _ONLY_ENTRY

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba would first import all that it can compile, which takes ten times as long as loading."""
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with _if_writable():
            super().save_overload(sig, data)


@contextmanager
def _if_writable() -> Iterator[None]:
    """A full disk, or no folder to write to, must cost only time. Numba gives the latter as RuntimeError."""
    try:
        yield
    except (OSError, RuntimeError):
        _warn_once()


@cache
def _warn_once() -> None:
    warnings.warn(
        "diffeo has nowhere to keep its compiled code, so every run will compile it again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write.",
        stacklevel=1,
    )
