"""What the benchmarks share. Import it before NumPy: it holds this process and its children to one thread.

`DIFFEO_DATA` names the folder of public data, and `DIFFEO_PEERS` the Python that has the peers.
This file needs only NumPy, because the peers' Python runs it too.
"""

import os

for _name in ("DIFFEO", "OMP", "OPENBLAS", "MKL", "NUMBA", "ITK_GLOBAL_DEFAULT_NUMBER_OF"):
    os.environ[f"{_name}_THREADS" if _name.startswith("ITK") else f"{_name}_NUM_THREADS"] = "1"

import importlib
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def data_path(name):
    return Path(os.environ["DIFFEO_DATA"]) / name


def timed(function):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best_time(function, repeats=5):
    """The least seconds of `repeats` calls, after one call that compiles, and the last result."""
    function()
    runs = [timed(function) for _ in range(repeats)]
    return min(seconds for seconds, _ in runs), runs[-1][1]


def run_peer(target, timeout=None, **arguments):
    """Call "module.function" of `benchmarks/peers` in a fresh process of the peers' Python."""
    python = Path(os.environ.get("DIFFEO_PEERS", sys.executable))
    environment = os.environ | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange"
        exchange.write_bytes(pickle.dumps(arguments))
        command = [python, Path(__file__).resolve(), target, exchange]
        run = subprocess.run(command, cwd=folder, env=environment, timeout=timeout, capture_output=True)
        if run.returncode:
            raise RuntimeError(f"{target} failed:\n{run.stderr.decode()[-3000:]}")
        return pickle.loads(exchange.read_bytes())


def show(case, **figures):
    """Print one line of results."""
    text = (
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in figures.items()
    )
    print(f"{case}:", *text, flush=True)


def main(*cases):
    """Run the cases that the command line names, or all."""
    named = {case.__name__: case for case in cases}
    if unknown := set(sys.argv[1:]) - set(named):
        sys.exit(f"Unknown cases {sorted(unknown)}. Choose from {list(named)}.")
    for name in sys.argv[1:] or named:
        named[name]()


if __name__ == "__main__":
    _module, _function = sys.argv[1].split(".")
    _exchange = Path(sys.argv[2])
    _call = getattr(importlib.import_module(f"peers.{_module}"), _function)
    _exchange.write_bytes(pickle.dumps(_call(**pickle.loads(_exchange.read_bytes()))))
