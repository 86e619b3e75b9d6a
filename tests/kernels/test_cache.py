"""The cache of compiled code, as new processes meet it."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numba.core.codegen import JITCPUCodegen

from diffeo.kernels.cache import Entry

KERNEL = """
from diffeo.kernels.compiler import cpu_function

@cpu_function
def answer():
    return {}
"""


def run(folder, code, **environment):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | environment
    command = [sys.executable, "-B", "-c", f"import pathlib, sys, kernel\n{code}"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=True)
    return done.stdout.split(), done.stderr


def test_code_is_kept_for_the_source_that_was_imported(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL.format(1))
    upgrade = f"pathlib.Path('kernel.py').write_text({KERNEL.format(2)!r})"
    assert run(tmp_path, f"{upgrade}; print(kernel.answer())") == (["1"], "")
    ask = "print(kernel.answer(), 'numba.np.linalg' in sys.modules)"
    assert run(tmp_path, ask) == (["2", "True"], "")
    assert run(tmp_path, ask) == (["2", "False"], "")  # Loaded, without starting the compiler.


def test_without_a_folder_to_write_it_compiles_and_says_so(tmp_path):
    """A file stands where each folder should be, which stops the administrator too."""
    (tmp_path / "kernel.py").write_text(KERNEL.format(1))
    for name in ("cache", "__pycache__", "home"):
        (tmp_path / name).touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    output, errors = run(tmp_path, "print(kernel.answer())", **home)
    assert output == ["1"]
    assert "NUMBA_CACHE_DIR" in errors


DAMAGES = {
    "empty": lambda stored: b"",
    "cut": lambda stored: stored[: len(stored) // 2],
    "zeroed": lambda stored: stored[:512] + bytes(1024) + stored[1536:],
    "one bit": lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]),
    "longer": lambda stored: stored + b"\n",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_compiled_again_and_repaired(compiles, cache_folder, damage):
    assert compiles()
    (path,) = cache_folder.glob("*/*")
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_the_name_of_another_is_refused(cache_folder):
    entries = Entry(run, "one"), Entry(run, "other")
    for entry in entries:
        entry.save(b"code")
    first, second = cache_folder.glob("*/*")
    first.write_bytes(second.read_bytes())
    assert {entry.load() for entry in entries} == {None, b"code"}


def test_each_processor_has_its_own_entry(compiles, monkeypatch):
    assert compiles()
    name, features = lambda self: "other", property(lambda self: "+other")
    for fact, other in {"_get_host_cpu_name": name, "_tm_features": features}.items():
        with monkeypatch.context() as patch:
            patch.setattr(JITCPUCodegen, fact, other, raising=False)
            assert compiles()
    assert not compiles()


def test_an_entry_that_cannot_be_read_or_replaced_costs_only_time(compiles, cache_folder):
    assert compiles()
    (path,) = cache_folder.glob("*/*")
    path.unlink()
    path.mkdir()
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert compiles()
    assert list(cache_folder.glob("*/*")) == [path]


def test_a_full_disk_leaves_nothing_behind(compiles, cache_folder, monkeypatch):
    def write_some(path, contents):
        path.write_text("some")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_some)
    with pytest.warns(UserWarning, match="not full"):
        assert compiles()
    assert list(cache_folder.glob("*/*")) == []


def test_readers_see_whole_entries_while_others_write(cache_folder):
    versions = [bytes([k]) * 200_000 for k in range(4)]

    def write_and_read(turn):
        entry = Entry(run, "shared")
        entry.save(versions[turn % 4])
        return entry.load()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(100))) <= set(versions)
    assert len(list(cache_folder.glob("*/*"))) == 1
