"""Launching kernels on a GPU, on CuPy's current device and stream.

Machine code is cached on disk, so the compiler is imported only for a kernel that has not been seen before.
"""

import ctypes
import pickle
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from diffeo.extras import require
from diffeo.kernels.cache import Entry
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel
from diffeo.kernels.teams import TEAM_KERNELS

_WARP = 32
_THREADS = 128  # In a block.
_THREADS_TO_FILL = 2**19  # Enough to hide the latency of memory on the largest cards.
_MOST_COPIES = 64
_ITEMS_PER_SUM = 16  # Copies of the sums are worth clearing and adding up only if they get this many items.
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 0  # The keys of cuLaunchKernel's `extra` list.
_COMPILING = threading.Lock()


def launch(kernel: Kernel, rows: int, items: int, args: tuple[Any, ...]) -> None:
    """Run `kernel.body(row, item, *args)` with one thread, or one team, for each row and item."""
    cuda, values = cupy_module().cuda, [rows, items]
    key = kernel, signature_of(args, values), cuda.runtime.getDevice()
    function = _this_thread.functions.get(key)
    if function is None:
        function = _this_thread.functions[key] = _Function(*key)
    function.layout.pack_into(function.buffer, 0, *values)
    team = _power_of_two(_THREADS_TO_FILL // (rows * items), _WARP) if kernel in TEAM_KERNELS else 1
    blocks, stream = -(-rows * items * team // _THREADS), cuda.get_current_stream().ptr
    cuda.driver.launchKernel(
        function.handle, blocks, 1, 1, team, _THREADS // team, 1, 0, stream, 0, function.extra
    )


def _power_of_two(near: int, most: int) -> int:
    return 1 << min(max(near, 1), most).bit_length() - 1


def launch_sums(
    kernel: SumKernel, rows: int, items: int, size: int, dtype: Any, args: tuple[Any, ...]
) -> Array:
    """`(rows, size)` sums. Atomic adds land in any order, which float64 mostly hides from float32 results."""
    cupy = cupy_module()
    copies = _power_of_two(items // (_ITEMS_PER_SUM * size + 1), _MOST_COPIES)
    partial, sums = cupy.zeros((copies, rows, size), np.float64), cupy.empty((rows, size), dtype)
    launch(kernel, rows, items, (partial, *args))
    add_copies(rows, size, sums, partial)
    return sums


@Kernel
def add_copies(row: int, item: int, sums: Array, partial: Array) -> None:
    total = 0.0
    for copy in range(len(partial)):
        total += partial[copy, row, item]
    sums[row, item] = total


def signature_of(args: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    """For a scalar its class, for an array `(dtype, ndim, contiguous)`, and for a tuple its signature.

    Adds to `values` the kernel's parameters, as Numba spreads the arguments over those.
    """
    signature: list[Any] = []
    for arg in args:
        kind = type(arg)
        if kind.__module__ == "cupy":
            shape, dtype = arg.shape, arg.dtype
            values += (0, 0, arg.size, dtype.itemsize, arg.data.ptr, *shape, *arg.strides)
            signature.append((dtype, len(shape), arg.flags.c_contiguous))
        elif kind is tuple:
            signature.append(signature_of(arg, values))
        else:
            values.append(arg)
            signature.append(kind)
    return tuple(signature)


def parameter_codes(kind: Any) -> str:
    """The `struct` format of a signature's parameters."""
    if isinstance(kind, type):
        return np.dtype(kind).char
    if kind and isinstance(kind[0], np.dtype):
        return "PPqqP" + "qq" * kind[1]
    return "".join(map(parameter_codes, kind))


class _Function:
    """A loaded kernel, and one buffer for all its arguments: CuPy's own call converts them one at a time."""

    def __init__(self, kernel: Kernel, signature: tuple[Any, ...], device: int) -> None:
        cupy_module().cuda.runtime.setDevice(device)  # A new thread has no context until it names its device.
        with _COMPILING:
            self.handle = _loaded(kernel, signature, device)
        self.layout = struct.Struct("qq" + parameter_codes(signature))
        self.buffer = ctypes.create_string_buffer(self.layout.size)
        self._size = ctypes.c_size_t(self.layout.size)
        entries = (
            _BUFFER_POINTER,
            ctypes.addressof(self.buffer),
            _BUFFER_SIZE,
            ctypes.addressof(self._size),
            _END,
        )
        self._entries = (ctypes.c_void_p * len(entries))(*entries)
        self.extra = ctypes.addressof(self._entries)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.functions: dict[Any, _Function] = {}


_this_thread = _ThreadState()


@cache
def cupy_module() -> Any:
    return require("cupy", "cuda")


@contextmanager
def on_stream(device: int, stream: int) -> Iterator[None]:
    """Queue all work on another library's stream, so that neither side has to wait for the other."""
    with cupy_module().cuda.Device(device), _borrowed_stream(device, stream):
        yield


@lru_cache(maxsize=64)
def _borrowed_stream(device: int, stream: int) -> Any:
    return cupy_module().cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))


@cache
def _loaded(kernel: Kernel, signature: tuple[Any, ...], device: int) -> int:
    cuda = cupy_module().cuda
    major, minor = divmod(int(cuda.Device(device).compute_capability), 10)
    name, cubin = machine_code(kernel, signature, (major, minor))
    return cuda.driver.moduleGetFunction(cuda.driver.moduleLoadData(cubin), name)


def machine_code(
    kernel: Kernel, signature: tuple[Any, ...], capability: tuple[int, int]
) -> tuple[str, bytes]:
    """An entry's name and its cubin, kept beside the CPU's cache for as long as the sources stay the same."""
    adapter = Path(__file__).with_name("ptx.py").read_bytes()
    entry = Entry(kernel.body, (adapter, signature, capability))
    if stored := entry.load():
        return pickle.loads(stored)
    from diffeo.kernels import ptx

    code = ptx.assemble(ptx.compile_ptx(kernel, signature, capability), capability)
    entry.save(pickle.dumps(code))
    return code
