"""Kernels give the same results when Numba's private names are missing or have changed."""

import subprocess
import sys
from types import SimpleNamespace

import numba
import pytest

from diffeo.kernels import numba_hooks
from diffeo.kernels.compiler import cpu_function, portable

WITHOUT_HOOKS = """
import pkgutil, numba, numpy as np
pkgutil.resolve_name = lambda name: __import__("gone")
import diffeo.kernels.lddmm.gaussian_sums as kernels
points, sums = np.array([[[[0.0, 0.5], [1.0, 0.0]]]]), np.empty((1, 1, 3, 2))
kernels.sum_field(1, 2, sums, points, points, np.empty((1, 1, 0, 3)), (0,))
print(*sums[0, 0, 0])
"""


@pytest.fixture
def replace(monkeypatch):
    """Gives diffeo another object for a private name, while Numba keeps its own."""
    private = numba_hooks._private

    def replace(name, other):
        monkeypatch.setattr(numba_hooks, "_private", lambda asked: other if asked == name else private(asked))

    yield replace
    numba_hooks._working_compiler.cache_clear()


def test_without_any_hook_a_kernel_is_right_and_nothing_is_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", WITHOUT_HOOKS], capture_output=True, text=True, check=True)
    assert list(map(float, done.stdout.split())) == pytest.approx([1, 0.7788007830714049], rel=1e-14)
    assert "downgrade Numba" in done.stderr
    assert list(tmp_path.glob("*/*")) == []


@pytest.mark.parametrize("changed", [None, SimpleNamespace(_rebuild=lambda: None)])
def test_code_that_cannot_be_rebuilt_is_compiled(compiles, replace, changed):
    assert compiles()
    replace("compiler:CompileResult", changed)
    with pytest.warns(UserWarning, match="downgrade Numba"):
        assert compiles()


@pytest.mark.parametrize("changed", [None, SimpleNamespace(initialize=lambda: None)])
def test_code_is_loaded_without_the_short_way_to_the_runtime(compiles, replace, changed):
    replace("runtime:rtsys", changed)
    assert [compiles(), compiles()] == [True, False]


def test_a_dispatcher_of_another_make_is_left_alone(cache_folder):
    dispatcher = SimpleNamespace(_cache=None)
    with pytest.warns(UserWarning, match="downgrade Numba"):
        numba_hooks.keep_on_disk(dispatcher, portable)
    assert dispatcher._cache is None


class LibraryThatLosesCode(numba.core.codegen.JITCodeLibrary):
    def _get_module_for_linking(self):
        raise KeyError("This shows only when a kernel links a part.")


@pytest.mark.parametrize("changed", [None, object, LibraryThatLosesCode])
def test_parts_go_to_the_stock_compiler_if_its_libraries_have_changed(cache_folder, replace, changed):
    assert numba_hooks._working_compiler() is not numba.core.compiler.Compiler
    numba_hooks._working_compiler.cache_clear()
    replace("codegen:JITCodeLibrary", changed)
    triple = portable(lambda x: 3 * x)
    assert cpu_function(lambda x: triple(x))(5) == 15
    assert numba_hooks._working_compiler() is numba.core.compiler.Compiler
