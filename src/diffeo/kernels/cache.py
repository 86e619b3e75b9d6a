"""Compiled code on disk, under a key that follows every source file a kernel depends on.

An entry is one file: a checksum of its key and its contents, then the contents. There is no index, on which
processes could race. An entry that fails its checksum counts as missing, so it is written again.
"""

import hashlib
import os
import re
import sys
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

_KERNEL_IMPORT = re.compile(r"\nfrom (diffeo\.kernels[\w.]*) import")
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NO_FOLDER = "Set NUMBA_CACHE_DIR to a folder that you can write, on a disk that is not full."
_FOLDERS: dict[tuple[str, str], Path] = {}


@cache
def source_digest(module: str) -> str:
    """A hash of a module's source, and of all that it imports with `from diffeo.kernels.x import`.

    Ask for it during the import. Later, an upgrade may have replaced the files under the running code.
    """
    source = Path(str(sys.modules[module].__file__)).read_text(encoding="utf-8")
    imported = [source_digest(name) for name in _KERNEL_IMPORT.findall(source) if name in sys.modules]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()


class Entry:
    """The code of `function`, kept for as long as `facts` and the function's sources stay the same."""

    def __init__(self, function: Callable[..., Any], facts: Any) -> None:
        self._key = repr(
            (function.__qualname__, source_digest(function.__module__), _VERSIONS, facts)
        ).encode()
        name = f"{function.__qualname__.rpartition('.')[2]}-{hashlib.sha256(self._key).hexdigest()[:24]}.nbc"
        folder = _folder(function)
        self._path = folder and folder / name

    def load(self) -> bytes | None:
        """None if the entry is missing, unreadable or damaged."""
        try:
            stored = self._path.read_bytes() if self._path else b""
        except OSError:
            return None
        contents = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] != self._checksum(contents):
            return None
        self._log("loaded from")
        return contents

    def save(self, contents: bytes) -> None:
        """A full disk, or no folder to write to, costs only time. Readers see a whole entry or none."""
        if self._path is None:
            return warn_uncached(_NO_FOLDER)
        draft = self._path.with_suffix(f".{uuid.uuid4().hex[:16]}.tmp")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(self._checksum(contents) + contents)
            draft.replace(self._path)
            self._log("saved to")
        except OSError:
            with suppress(OSError):
                draft.unlink()
            warn_uncached(_NO_FOLDER)

    def _checksum(self, contents: bytes) -> bytes:
        return hashlib.sha256(self._key + contents).digest()

    def _log(self, action: str) -> None:
        if os.environ.get("NUMBA_DEBUG_CACHE", "0") != "0":
            print(f"[cache] data {action} {str(self._path)!r}")


def _folder(function: Callable[..., Any]) -> Path | None:
    """Numba's choice: `NUMBA_CACHE_DIR`, else `__pycache__`, else the user's own, if it can be written."""
    place = function.__code__.co_filename, numba.config.CACHE_DIR
    if place not in _FOLDERS:
        with suppress(OSError, RuntimeError, AttributeError):
            _FOLDERS[place] = Path(numba.njit(cache=True)(function).stats.cache_path)
    return _FOLDERS.get(place)


@cache
def warn_uncached(advice: str) -> None:
    warnings.warn(
        f"diffeo cannot keep its compiled code, so every run will compile it again. {advice}", stacklevel=1
    )
