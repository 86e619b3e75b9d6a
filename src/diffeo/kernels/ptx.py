"""Compiling a kernel's body for CUDA with numba-cuda. This needs no GPU."""

import re
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from numba import from_dtype, types

from diffeo.extras import require
from diffeo.kernels.compiler import FAST_MATH, PORTABLE_FUNCTIONS
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.teams import is_in_team, is_team_leader, own_share, team_total, wait_for_team
from diffeo.kernels.vectors import Vector

require("numba_cuda", "cuda")
# numba-cuda registers np.row_stack as it loads, and NumPy 2.5 no longer has it.
with mock.patch.object(np, "row_stack", lambda arrays: np.vstack(arrays), create=True):
    from numba import cuda
    from numba.cuda import descriptor, dispatcher
    from numba.cuda.extending import overload

    descriptor.cuda_target.target_context.refresh()


def compile_ptx(kernel: Kernel, signature: tuple[Any, ...], capability: tuple[int, int]) -> str:
    """The PTX of `entry(rows, items, *args)`, for a `signature` from `diffeo.kernels.cuda.signature_of`."""
    for function in (*PORTABLE_FUNCTIONS, *_GPU_VERSIONS):
        _register(function)
    entry = _sum_entry(kernel.body) if isinstance(kernel, SumKernel) else _plain_entry(kernel.body)
    entry.__qualname__ = kernel.body.__name__  # Profilers show this name.
    argument_types = types.int64, types.int64, _numba_type(signature)
    # numba-cuda asks the current device what to compile callees for, even when it has been told.
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch.object(dispatcher, "get_current_device", lambda: device):
        return cuda.compile_ptx(entry, argument_types, cc=capability, fastmath=True)[0]


def assemble(ptx: str, capability: tuple[int, int]) -> tuple[str, bytes]:
    """The entry's name, and machine code: a driver refuses PTX from a toolkit that is newer than itself."""
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(arch="sm_{}{}".format(*capability))
    return re.findall(r"\.entry (\w+)", ptx)[0], bytes(Program(ptx, "ptx", options).compile("cubin").code)


@cache
def _register(function: Callable[..., Any]) -> None:
    """Let GPU code call `function` as it is written, unless it has a version of its own here."""
    version, options = _GPU_VERSIONS.get(function, function), {"forceinline": True, "fastmath": FAST_MATH}
    overload(function, target="cuda", strict=False, jit_options=options)(lambda *args, **names: version)


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, type):
        return from_dtype(np.dtype(kind))
    if kind and isinstance(kind[0], np.dtype):
        dtype, ndim, contiguous = kind
        return types.Array(from_dtype(dtype), ndim, "C" if contiguous else "A")
    return types.Tuple([_numba_type(part) for part in kind])


@cuda.jit(device=True, forceinline=True)
def _place(items: int) -> tuple[Any, Any]:
    """The row and item of this thread's team. Being plainly positive, they spare every index a test."""
    thread = np.uint64(np.uint32(cuda.blockIdx.x)) * np.uint32(cuda.blockDim.y) + np.uint32(cuda.threadIdx.y)
    row = thread // np.uint64(items)
    return max(0, np.int64(row)), max(0, np.int64(thread - row * np.uint64(items)))


def _plain_entry(body: Callable[..., None]) -> Callable[..., None]:
    def entry(rows: int, items: int, args: Any) -> None:
        row, item = _place(items)
        if row < rows:
            body(row, item, *args)

    return entry


def _sum_entry(body: Callable[..., None]) -> Callable[..., None]:
    def entry(rows: int, items: int, args: Any) -> None:
        """`args[0]` is `(copies, rows, size)`. Blocks take turns at the copies, so fewer adds collide."""
        row, item = _place(items)
        if row < rows:
            copy = np.uint32(cuda.blockIdx.x) & np.uint32(len(args[0]) - 1)
            body(row, item, args[0][copy, row], *args[1:])

    return entry


def _add_by_runs(sums: Any, index: Any, value: Any) -> None:
    """Neighbouring threads often add to the same place. Each run of them sums first, then adds once."""
    active, lane = cuda.activemask(), np.uint32(cuda.laneid)
    place = np.int32((np.int64(sums.ctypes.data) >> 3) + np.int64(index))
    matches = cuda.ballot_sync(active, cuda.shfl_up_sync(active, place, 1) == place)
    followers = np.uint32(np.uint32(matches) & np.uint32(active) << 1)  # Lanes that continue a run.
    remaining = np.uint32(cuda.ffs(np.uint32(~(followers >> 1 >> lane))))
    long_runs, distance = followers, np.uint32(1)
    while long_runs:
        other = cuda.shfl_down_sync(active, value, distance)
        if distance < remaining:
            value += other
        long_runs = np.uint32(long_runs & long_runs >> distance)
        distance = np.uint32(distance + distance)
    if not followers >> lane & 1:
        cuda.atomic.add(sums, index, np.float64(value))


def _own_share(start: int, stop: int) -> range:
    """Unsigned, which spares every load a test for a negative index."""
    return range(np.uint64(start + cuda.threadIdx.x), np.uint64(stop), np.uint64(np.uint32(cuda.blockDim.x)))


@cuda.jit(device=True, forceinline=True)
def _members() -> Any:
    """A bit for each. Teams lie along x, so each is an aligned run of a warp's lanes."""
    size = np.int32(cuda.blockDim.x)
    return np.uint32((1 << size) - 1 << (cuda.laneid & -size))


def _wait_for_team() -> None:
    if cuda.blockDim.x > 1:
        cuda.syncwarp(_members())


def _team_total(vector: Vector) -> Vector:
    (x, y, z), size, members = vector, np.int32(cuda.blockDim.x), _members()
    distance = np.int32(1)
    while distance < size:
        x += cuda.shfl_xor_sync(members, x, distance)
        y += cuda.shfl_xor_sync(members, y, distance)
        z += cuda.shfl_xor_sync(members, z, distance)
        distance = np.int32(distance + distance)
    return x, y, z


_GPU_VERSIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    accumulate: _add_by_runs,
    is_in_team: lambda: cuda.blockDim.x > 1,
    is_team_leader: lambda: cuda.threadIdx.x == 0,
    wait_for_team: _wait_for_team,
    own_share: _own_share,
    team_total: _team_total,
}
