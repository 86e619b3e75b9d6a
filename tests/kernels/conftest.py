import numba
import pytest

from diffeo.kernels import cache
from diffeo.kernels.compiler import cpu_function, portable


@portable
def _square(x):
    return x * x


def _squares(n):
    total = 0
    for k in range(n):
        total += _square(k)
    return total


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """Empty, and with no warning given yet."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    cache.warn_uncached.cache_clear()
    return tmp_path


@pytest.fixture
def compiles(cache_folder):
    def compiles():
        """Checks the result of a kernel that is new to the process, and tells whether it had to compile."""
        kernel = cpu_function(_squares)
        assert kernel(10) == 285
        return not kernel.stats.cache_hits

    return compiles
