"""`diffeo apply` on folders of shapes, as their programs leave them."""

import json

import numpy as np
import pytest

import diffeo
from diffeo.cli import main
from diffeo.spaces.affine import Pose

SHIFT = np.array([1.0, 2.0, 3.0])


@pytest.fixture
def folder(tmp_path):
    matrix = np.eye(4)
    matrix[:3, 3] = SHIFT
    diffeo.write(tmp_path / "warp.diffeo", Pose(matrix))
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def apply(folder):
    return main(
        ["apply", str(folder.with_name("warp.diffeo")), str(folder), "-o", str(folder.with_name("out"))]
    )


def moved(folder, name):
    return folder.with_name("out") / name


def save_markups(path, kinds, points):
    entries = [{"position": point} for point in points.tolist()]
    path.write_text(json.dumps({"markups": [{"type": kind, "controlPoints": entries} for kind in kinds]}))


def test_surfaces_keep_their_names_and_values_are_passed_over(rng, folder):
    freesurfer = pytest.importorskip("nibabel.freesurfer")
    points, names = rng.random((4, 3)), ["lh.white", "rh.pial-outer-smoothed"]
    for name in names:
        freesurfer.write_geometry(folder / name, points, np.array([[0, 1, 2], [0, 1, 3]]))
    for name in ("lh.thickness", "lh.area.pial", "lh.curv.pial"):
        freesurfer.write_morph_data(folder / name, rng.random(4))
    assert apply(folder) == 0
    assert sorted(path.name for path in folder.with_name("out").glob("?h.*")) == names
    for name in names:
        found = freesurfer.read_geometry(moved(folder, name))[0]
        np.testing.assert_allclose(found, points + SHIFT * [-1, -1, 1], atol=1e-6)


def test_files_of_several_shapes_stay_whole(rng, folder, capsys):
    points = rng.random((3, 3))
    save_markups(folder / "a.mrk.json", ["Fiducial", "Curve"], points)
    (folder / "b.tps").write_text("LM3=1\n1 1 1\nID=x\nSCALE=2\nLM3=1\n2 2 2\nID=y\nSCALE=1\n")
    assert apply(folder) == 0
    markups = json.loads(moved(folder, "a.mrk.json").read_text())["markups"]
    assert [markup["type"] for markup in markups] == ["Fiducial", "Curve"]
    np.testing.assert_allclose([entry["position"] for entry in markups[1]["controlPoints"]], points + SHIFT)
    assert moved(folder, "b.tps").read_text().splitlines()[1::4] == ["1.5 2.0 2.5", "3.0 4.0 5.0"]
    assert main(["info", str(folder / "a.mrk.json")]) == 0
    assert "2 subjects" in capsys.readouterr().out


def test_a_box_is_refused_and_not_made_a_table(rng, folder, capsys):
    save_markups(folder / "a.mrk.json", ["Fiducial", "ROI"], rng.random((1, 3)))
    assert apply(folder) == 1
    assert "ROI" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".obj", ".ply", ".off"])
def test_a_contour_on_the_slice_at_zero_moves_in_space(rng, folder, suffix):
    points = rng.random((4, 3)) * [1, 1, 0]
    diffeo.write(folder / f"a{suffix}", diffeo.Shape(points))
    assert apply(folder) == 0
    np.testing.assert_allclose(diffeo.read(moved(folder, f"a{suffix}")).points, points + SHIFT, atol=1e-6)
