"""The cache of compiled code, as new processes meet it."""

import os
import subprocess
import sys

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
