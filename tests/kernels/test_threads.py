import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from diffeo import DiffeoError, Grid
from diffeo.data.interpolation import Sampler
from diffeo.kernels.threads import parallel_map, serial_blas, thread_count


def test_the_environment_sets_the_threads(monkeypatch):
    monkeypatch.delenv("DIFFEO_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert thread_count() == 5
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "3")
    assert thread_count() == 3
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "many")
    with pytest.raises(DiffeoError, match="DIFFEO_NUM_THREADS"):
        thread_count()


def test_sums_do_not_depend_on_threads_or_batch(monkeypatch, rng):
    sampler, points = Sampler(Grid((9,))), rng.uniform(0, 8, (2, 200_000, 1))
    cotangent = rng.normal(size=(2, 1, 200_000))
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "1")
    alone = sampler.splat(points[1:], cotangent[1:])
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "3")
    np.testing.assert_array_equal(sampler.splat(points, cotangent)[1:], alone)


def meet_on_two_threads():
    barrier = threading.Barrier(2, timeout=60)
    assert sorted(parallel_map(lambda _: barrier.wait(), range(2))) == [0, 1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_threads_of_its_own(monkeypatch):
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "2")
    meet_on_two_threads()
    child = multiprocessing.get_context("fork").Process(target=meet_on_two_threads)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_blas_is_held_and_released_by_different_threads():
    def blas_threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with serial_blas():
        held = blas_threads()
    usual, context = blas_threads(), serial_blas()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(context.__enter__).result()
        context.__exit__(None, None, None)
        assert blas_threads() == usual
        with serial_blas():
            assert blas_threads() == held
    assert 1 in held


def test_scipys_blas_is_held_when_it_loads_in_mid_task():
    program = (
        "from diffeo.kernels.threads import serial_blas; from threadpoolctl import threadpool_info\n"
        "threads = lambda: {library['num_threads'] for library in threadpool_info()}\n"
        "with serial_blas():\n"
        "    with serial_blas(scipy=True): pass\n"
        "    print(threads())\n"
        "print(1 in threads())"
    )
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    held, is_still_held = subprocess.check_output([sys.executable, "-c", program], env=environment).split()
    assert held == b"{1}"
    assert is_still_held == b"False" or os.cpu_count() == 1


def test_an_error_on_any_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "2")
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda k: 1 / k, [3, 2, 1, 0])


def test_importing_diffeo_loads_no_plotting_library_and_no_extra():
    program = (
        "import sys, diffeo; diffeo.build_atlas, diffeo.register, diffeo.read;"
        "print(*{'matplotlib', 'torch', 'jax', 'sklearn', 'dask', 'pyvista', 'SimpleITK'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
