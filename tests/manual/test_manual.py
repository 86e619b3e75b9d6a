"""The manual's code runs, and its reference is whole."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import diffeo

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_pages_code_runs_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Leading newlines make a traceback's line numbers those of the page.
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec"), namespace)


def test_the_reference_has_every_public_name():
    listed = re.findall(r":: diffeo\.(\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert set(dir(diffeo)) - set(listed) == set()


def test_examples_use_the_public_interface_alone():
    for script in (ROOT / "examples").glob("*.py"):
        imported = re.findall(r"(?:from|import) diffeo\.([\w.]+)", script.read_text("utf-8"))
        assert set(imported) <= set(dir(diffeo)), script.name


def test_an_example_without_its_data_says_where_to_get_it(tmp_path):
    command, environment = [sys.executable, ROOT / "examples/plot_hands.py"], {"DIFFEO_DATA": str(tmp_path)}
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0
    assert "imm.dtu.dk" in run.stdout
