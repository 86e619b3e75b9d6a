"""What can be checked on any machine: the glue on a stand-in for CuPy, and every kernel as PTX."""

import pkgutil
import re
import struct
import sys
from importlib import import_module
from importlib.util import find_spec

import numba
import numpy as np
import pytest

import diffeo
from diffeo import kernels
from diffeo.kernels import cuda, launch
from diffeo.kernels.lddmm import advection, geodesic

from . import stand_in
from .workloads import STEPS, TASKS

HOPPER = (9, 0)
needs_compiler = pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")


@pytest.mark.parametrize("name", TASKS)
def test_tasks_keep_their_arrays_on_one_device(launches, name):
    found = TASKS[name]("cuda")
    assert launches
    expected = TASKS[name]("cpu")
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected)


@needs_compiler
def test_every_kernel_compiles_to_ptx(launches):
    from diffeo.kernels import ptx

    for job in STEPS.values():
        assert all(isinstance(found, stand_in.ndarray) for found in job(stand_in.cupy, np.float32))
    for module in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."):
        import_module(module.name)
    ours = [kernel for kernel in launch.KERNELS if kernel.body.__module__.startswith("diffeo.")]
    left_out = [kernel.body.__name__ for kernel in ours if kernel not in launches]
    assert not left_out, "Add a job to workloads.py that launches these."
    for kernel, signature in launches.items():
        code = ptx.compile_ptx(kernel, signature, HOPPER)
        parameters = re.search(r"\.entry \w+\((.*?)\)", code, re.DOTALL)[1]
        bits = [int(width) for width in re.findall(r"\.param \.[a-z](\d+)", parameters)]
        assert bits == [8 * struct.calcsize(c) for c in "qq" + cuda.parameter_codes(signature)], kernel.body
        assert isinstance(kernel, launch.SumKernel) == ("atom.global.add.f64" in code), kernel.body
        if kernel in (advection.advect, geodesic.shoot_adjoint):
            assert "bar.warp.sync" in code, kernel.body


@needs_compiler
def test_machine_code_is_cached_on_disk_and_repaired(monkeypatch, tmp_path):
    from diffeo.kernels import ptx

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    signature = cuda.signature_of(
        (stand_in.cupy.zeros((1, 1), np.float32), stand_in.cupy.zeros((1, 1, 1))), []
    )
    name, cubin = cuda.machine_code(cuda.add_copies, signature, HOPPER)
    assert cubin.startswith(b"\x7fELF")
    assert name.encode() in cubin
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(path.read_bytes().replace(b"\x7fELF", bytes(4)))
    name, cubin = cuda.machine_code(cuda.add_copies, signature, HOPPER)
    assert cubin.startswith(b"\x7fELF")
    monkeypatch.delattr(ptx, "compile_ptx")
    assert cuda.machine_code(cuda.add_copies, signature, HOPPER) == (name, cubin)


@pytest.mark.parametrize("task", ["register-signals", "atlas-signals"])
def test_a_missing_gpu_is_an_error(launches, monkeypatch, task):
    monkeypatch.setattr(stand_in.cupy.cuda, "is_available", lambda: False)
    with pytest.raises(diffeo.DiffeoError, match="no CUDA GPU"):
        TASKS[task]("cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(diffeo.DiffeoError, match="'cuda' extra"):
        TASKS[task]("cuda")
