import shlex
from types import SimpleNamespace

import numpy as np
import pytest

import diffeo
from diffeo.cli import main
from diffeo.cli.record import NAME as RECORD


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command line in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        found = main(shlex.split(command))
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    """A folder of eight ellipses: four wide ones, then four tall ones."""
    folder, rng = tmp_path_factory.mktemp("blobs"), np.random.default_rng(0)
    y, x = np.mgrid[-10:10, -12:12]
    for k in range(8):
        width, height = np.array([6, 4] if k < 4 else [4, 6]) + rng.normal(0, 0.3, 2)
        values = 200 / (1 + np.exp(5 * (np.hypot(x / width, y / height) - 1)))
        diffeo.write(folder / f"blob{k + 1}.png", values.astype(np.uint8))
    return folder


@pytest.fixture(scope="session")
def atlas_command(blobs):
    return f"atlas {blobs} --sparsity 0 --scale 5 --iterations 15"


@pytest.fixture(scope="session")
def atlas_folder(atlas_command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("atlas")
    assert main([*shlex.split(atlas_command), "-o", str(folder)]) == 0
    return folder


@pytest.fixture(scope="session")
def contents():
    return lambda folder: {file.name: file.read_bytes() for file in folder.iterdir() if file.name != RECORD}
