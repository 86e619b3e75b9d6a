"""The processor time and the peak memory of a call or of a process. Memory is read from Linux's /proc."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from numba.core import event

_SECONDS = 0.03  # Calls are repeated for this long, and the quickest counts.
_MOST_CALLS = 100
_ONCE_IS_ENOUGH = 0.15

# A child's peak memory starts at its parent's, so a parent with next to none starts the command.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.executable, [sys.executable, *sys.argv[1:]], os.environ), 0)
print("\\n", usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Process:
    """Arguments for Python. A `cold` one starts with an empty cache of compiled code."""

    arguments: tuple
    cold: bool = False


def measure(call):
    """The `Cost` of a function or a `Process`. That of a function leaves out imports and compilation."""
    if isinstance(call, Process):
        return _measure_process(call)
    modules = len(sys.modules)
    with event.install_recorder("numba:compiler_lock") as compiler:
        first = _cost_of_one(call)
    if compiler.buffer or len(sys.modules) > modules:
        first = _cost_of_one(call)
    if first.seconds > _ONCE_IS_ENOUGH:
        return first
    runs = []
    while sum(runs) < _SECONDS and len(runs) < _MOST_CALLS:
        runs.append(_seconds(call))
    return Cost(min(first.seconds, *runs), first.megabytes)


def _seconds(call):
    gc.freeze()  # A collection of all that earlier cases imported would take longer than most calls.
    start = time.process_time()
    call()
    seconds = time.process_time() - start
    gc.unfreeze()
    return seconds


def _cost_of_one(call):
    """Memory is the rise of the resident set, which sees every allocator: NumPy's, Numba's and PyTorch's."""
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that stayed resident would hide as much of the new.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _peak_megabytes()
    return Cost(_seconds(call), max(0.0, _peak_megabytes() - before))


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _measure_process(process):
    if process.cold:
        with tempfile.TemporaryDirectory() as cache:
            return _run(process, NUMBA_CACHE_DIR=cache)[0]
    cost, output = _run(process, NUMBA_DEBUG_CACHE="1")
    return _run(process)[0] if "data saved to" in output else cost


def _run(process, **environment):
    command = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, process.arguments)]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, encoding="utf-8")
    if run.returncode:
        raise RuntimeError(run.stderr.strip()[-300:])
    seconds, kilobytes = run.stdout.split()[-2:]
    return Cost(float(seconds), int(kilobytes) / 1024), run.stdout
