"""Files that earlier versions wrote still open and mean the same. stored/write.py adds new ones."""

import json
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest

import diffeo
from diffeo.io import container

FOLDER = Path(__file__).parent / "stored"
FILES = sorted(FOLDER.glob("version-*/*.diffeo"))
outcome = runpy.run_path(str(FOLDER / "write.py"))["outcome"]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_file_gives_the_same_warp(path):
    # Integrators may change within their tolerance. The warps move points by about 1.
    expected = json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(outcome(diffeo.read(path)), expected, atol=0.02)


def test_every_kind_is_in_a_stored_file():
    documents = b"".join(zipfile.Path(path, "diffeo.json").read_bytes() for path in FILES)
    stored = set(re.findall(r'"kind": "([^"]+)"', documents.decode()))
    # These only occur in checkpoints, which resume under the version that wrote them alone.
    assert set(container.HOMES) - stored <= {
        "atlas-fitting",
        "atlas-model",
        "atlas-thinning",
        "fista",
        "lbfgs",
    }


def test_a_fresh_process_finds_every_kind():
    code = "import diffeo, sys; print(sum(diffeo.read(path) is not None for path in sys.argv[1:]))"
    assert int(subprocess.check_output([sys.executable, "-c", code, *FILES])) == len(FILES)


def test_a_version_1_warp_still_moves_a_coronal_slice(tmp_path):
    values = np.arange(90, dtype=np.float32).reshape(10, 9) / 7
    coronal = np.array([[1.0, 0, 0, 40], [0, 0, 1, -7], [0, 1, 0, 25], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(values[..., None], coronal), tmp_path / "slice.nii")
    unplaced = diffeo.Grid((10, 9), frame="lps")
    warp = diffeo.read(FOLDER / "version-1" / "cpab.diffeo").between(unplaced, unplaced)
    expected = warp.apply(diffeo.Image(values, unplaced))
    np.testing.assert_array_equal(warp.apply(diffeo.read(tmp_path / "slice.nii")), expected)


def test_stored_headers_and_values_are_whole():
    labels, shape = (diffeo.read(FOLDER / "version-2" / f"{name}.diffeo") for name in ("labels", "values"))
    assert labels.header == {"labels": True, "time_step": 2.5}
    np.testing.assert_array_equal(labels.grid.header["qform"], np.eye(4))
    np.testing.assert_array_equal(shape.point_data["thickness"], np.linspace(0, 10, 50)[:8])
    assert (shape.cell_data["part"].tolist(), shape.roles) == (
        ["left", "right"],
        {"point_scalars": "thickness"},
    )
