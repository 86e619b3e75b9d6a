"""Where arrays live: NumPy on the CPU, CuPy on a GPU."""

import sys
from typing import Any, TypeAlias

import numpy as np

from diffeo.errors import InputError
from diffeo.extras import require

Array: TypeAlias = Any  # A NumPy or a CuPy array.


def on_gpu(array: object) -> bool:
    return type(array).__module__ == "cupy"


def namespace(*arrays: object) -> Any:
    """CuPy if any of `arrays` is on a GPU, else NumPy."""
    for array in arrays:
        if type(array) is not np.ndarray and on_gpu(array):
            return sys.modules["cupy"]
    return np


def device_namespace(device: str) -> Any:
    """The array library for "cpu" or "cuda"."""
    if device == "cpu":
        return np
    if device != "cuda":
        raise InputError(f"device is {device!r}. Use 'cpu' or 'cuda'.")
    cupy = require("cupy", "cuda")
    if not cupy.cuda.is_available():
        raise InputError("device is 'cuda', but no CUDA GPU was found. Use device='cpu'.")
    return cupy


def to_host(array: Array) -> np.ndarray:
    return array.get() if on_gpu(array) else np.asarray(array)


def kernel_ready(array: Array, dtype: Any, xp: Any = np) -> Array:
    """`array` as kernels take it: contiguous, of `dtype`, and writable (read-only would compile again)."""
    if xp is not np:
        return xp.ascontiguousarray(xp.asarray(array), dtype=dtype)
    ready = np.ascontiguousarray(array, dtype)
    return ready if ready.flags.writeable else ready.copy()
