"""The survey of timings covers the whole public interface, and runs."""

import csv
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import diffeo
from diffeo import cli

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The survey reads peak memory from /proc.")


def output_of(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True).stdout


def public_names():
    packages = set(dir(diffeo)) - set(diffeo.__all__)
    inner = [
        f"{package}.{name}" for package in packages for name in import_module(f"diffeo.{package}").__all__
    ]
    commands = [command for group in cli._COMMANDS.values() for command in group]
    return {*diffeo.__all__, *inner, *(f"diffeo {command}" for command in commands)}


def test_every_public_name_is_timed_or_has_a_reason():
    listed = {line.partition(":")[0] for line in output_of(ROOT / "benchmarks/survey", "--list").splitlines()}
    classes = {name.partition(".")[0] for name in listed}
    assert public_names() - listed - classes == set()


def test_a_slice_gives_time_memory_and_growth(tmp_path):
    output_of(ROOT / "benchmarks/survey", "Grid.points", "--ndim", "2", "--csv", tmp_path / "survey.csv")
    with (tmp_path / "survey.csv").open(encoding="utf-8") as file:
        rows = {row["size"]: row for row in csv.DictReader(file)}
    assert set(rows) == {"tiny", "usual", "large"}
    assert float(rows["large"]["growth"]) > 0
    assert float(rows["large"]["megabytes"]) > 14  # A million points of two float64 coordinates.
