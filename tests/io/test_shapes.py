import json

import numpy as np
import pytest
import pyvista

import diffeo
from diffeo.errors import InputError, LimitError
from diffeo.io import deformetrica

TETRAHEDRON = diffeo.Shape(
    [[0, 0, 0.5], [1, 0, 0], [0, 2, 0], [0, 0, 3]], [[0, 1, 2], [0, 3, 1], [1, 3, 2], [0, 2, 3]]
)
TPS = "LM=2\n1 2\n3 4\nCURVES=1\nPOINTS=1\n5 6\nIMAGE=C:\\skulls\\a.jpg\nSCALE=0,5\n"


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".vtu", ".ply", ".stl", ".obj", ".off"])
def test_surfaces_come_back(tmp_path, suffix):
    diffeo.write(tmp_path / f"a{suffix}", TETRAHEDRON)
    back = diffeo.read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(back.points[back.cells], TETRAHEDRON.points[TETRAHEDRON.cells])
    np.testing.assert_array_equal(back, TETRAHEDRON)


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".obj", ".off"])
def test_plane_curves_come_back(tmp_path, suffix):
    curve = diffeo.Shape([[0, 0], [1, 0.5], [2, 0]], [[0, 1], [1, 2]])
    diffeo.write(tmp_path / f"a{suffix}", curve)
    back = diffeo.read(tmp_path / f"a{suffix}")
    assert (back.points.tolist(), back.cells.tolist()) == (curve.points.tolist(), curve.cells.tolist())


@pytest.mark.parametrize("suffix", [".csv", ".tps", ".pts", ".fcsv", ".mrk.json", ".npy"])
def test_cells_are_never_dropped(tmp_path, suffix):
    with pytest.raises(InputError, match="lose the shape's cells"):
        diffeo.write(tmp_path / f"a{suffix}", TETRAHEDRON)


@pytest.mark.parametrize("cells", [[[0, 1], [1, 2], [2, 3]], [[0, 1], [1, 2], [2, 3], [3, 0]]])
def test_slicer_curves_come_back(tmp_path, cells):
    diffeo.write(tmp_path / "a.mrk.json", diffeo.Shape(TETRAHEDRON.points, cells))
    assert diffeo.read(tmp_path / "a.mrk.json").cells.tolist() == cells


def test_polygons_and_polylines_are_split(tmp_path, saved):
    obj = saved("a.obj", "v 0 0 0\nv 1 0 0\nv 1 1 0 # corner\nv 0 1 0\nvt 0 0\nf 1/1 2/1 -2/1 -1/1\n")
    assert diffeo.read(obj).cells.tolist() == [[0, 1, 2], [0, 2, 3]]
    mixed = "OFF5 2 0\n0 0 1\n1 0 0\n1 1 0\n0 1 0\n2,5 2 2\n4 0 1 2 3 255 0 0\n3 1 2 4\n"
    assert diffeo.read(saved("a.off", mixed)).cells.tolist() == [[0, 1, 2], [0, 2, 3], [1, 2, 4]]
    pyvista.MultipleLines(TETRAHEDRON.points).save(tmp_path / "a.vtk")
    assert diffeo.read(tmp_path / "a.vtk").cells.tolist() == [[0, 1], [1, 2], [2, 3]]


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".ply", ".stl", ".off"])
def test_truncated_meshes_are_refused(tmp_path, suffix):
    sphere, path = pyvista.Sphere(), tmp_path / f"cut{suffix}"
    diffeo.write(path, diffeo.Shape(sphere.points, sphere.regular_faces))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(InputError, match=r"cut\."):
        diffeo.read(path)


def test_a_mesh_header_past_the_limit_is_refused(saved):
    with pytest.raises(LimitError):
        diffeo.read(
            saved("a.vtk", "# vtk DataFile Version 3.0\n\nASCII\nDATASET POLYDATA\nPOINTS 9999999999 float\n")
        )


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".tps", ".pts", ".fcsv", ".mrk.json", ".npy"])
def test_landmarks_come_back_exactly_with_their_gaps(tmp_path, rng, suffix):
    points = rng.normal(size=(4, 3))
    points[1] = np.nan
    labels = ("=1+1", 'a "b", c', "é", "'x")
    diffeo.write(tmp_path / f"a{suffix}", diffeo.Shape(points, labels=labels))
    back = diffeo.read(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(back, points)
    assert back.labels == (None if suffix in (".tps", ".pts", ".npy") else labels)


@pytest.mark.parametrize(("system", "sign"), [("RAS", -1), ("0", -1), ("LPS", 1), ("1", 1)])
def test_slicer_points_are_read_into_lps(saved, system, sign):
    entries = [{"position": [1, 2, 3]}, {"position": [0, 0, 0], "positionStatus": "undefined"}]
    document = json.dumps({"markups": [{"coordinateSystem": system, "controlPoints": entries}]})
    np.testing.assert_array_equal(
        diffeo.read(saved("a.mrk.json", document)), [[sign, 2 * sign, 3], [np.nan] * 3]
    )
    fcsv = saved("a.fcsv", f"# CoordinateSystem = {system}\nid,1,2,3,0,0,0,1,1,1,0,nose,,\n")
    assert diffeo.read(fcsv).points.tolist() == [[sign, 2 * sign, 3]]


def test_tps_scale_curves_and_names(saved):
    path = saved("a.tps", TPS + TPS.lower().replace("a.jpg", "b.jpg").replace("3 4", "-1 -1"))
    first, second = diffeo.read_many(path)
    assert (first.name, second.name, first.points.tolist()) == ("a", "b", [[0.5, 1], [1.5, 2], [2.5, 3]])
    assert second.present.tolist() == [True, False, True]
    assert diffeo.read_many(path, curves=False, scale=False)[0].points.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(InputError, match=r"2 subjects.*read_many"):
        diffeo.read(path)


def test_tps_with_scale_on_only_some_specimens_is_refused(saved):
    path = saved("a.tps", TPS + "LM=1\n7 8\nID=bare\n")
    with pytest.raises(InputError, match=r"no SCALE \(bare\).*scale=False"):
        diffeo.read_many(path)
    assert len(diffeo.read_many(path, scale=False)) == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tps", "LM=3\n1 2\n3 4\nID=a\n", "Line 4 is 'ID=a'"),
        ("a.tps", "LM=1\n1 2\n3 4\n", "Line 3 .* past the points"),
        ("a.tps", "LM=99999999999\n1 2\n", "only 1 lines follow"),
        ("a.pts", "n_points: 3\n{\n1 2\n3 4\n}", "only 2 lines follow"),
        ("a.pts", "n_points: 2\n{\n1 2\n3 4", "closing"),
        ("a.fcsv", "# CoordinateSystem = 2\nid,1,2,3", "coordinate system"),
        ("a.json", '{"EchoTime": 3}', "markups"),
    ],
)
def test_damage_is_named(saved, name, text, cause):
    with pytest.raises(InputError, match=cause):
        diffeo.read_many(saved(name, text))


def test_deformetrica_files(tmp_path, saved, rng):
    momenta = deformetrica.read_momenta(saved("m.txt", "2 1 2\n\n1 2 \n\n3 4 \n"))
    assert momenta.tolist() == [[[1, 2]], [[3, 4]]]
    deformetrica.write_momenta(tmp_path / "m.txt", momenta)
    assert (tmp_path / "m.txt").read_text() == "2 1 2\n\n1.0 2.0\n\n3.0 4.0\n"
    points = rng.normal(size=(5, 3))
    deformetrica.write_control_points(tmp_path / "c.txt", points)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "c.txt"), points)
    np.testing.assert_array_equal(deformetrica.read_control_points(tmp_path / "c.txt"), points)
    with pytest.raises(InputError, match="1 rows follow"):
        deformetrica.read_momenta(saved("m.txt", "2 1 2\n\n1 2\n"))


def test_public_landmarks_and_meshes(data_folder):
    slicer, tps = data_folder / "formats/slicer", data_folder / "formats/tps"
    ras, lps = (diffeo.read(slicer / f"Gorilla_template_LM1{suffix}") for suffix in (".fcsv", ".json"))
    np.testing.assert_allclose(ras, lps, atol=1e-3)
    assert len(diffeo.read_many(tps / "data_landmark_trilobite_cephala.tps", scale=False)) == 300
    np.testing.assert_allclose(
        diffeo.read_many(tps / "lm.tps")[0].points[0], np.array([726, 1580]) * 0.1234567
    )
    assert len(diffeo.read_many(data_folder / "gorilla_landmarks")) == 23
    spot = diffeo.read(data_folder / "meshes/spot.obj")
    assert len(spot.points) - len(spot.cells) / 2 == 2  # Euler's formula for one closed surface.
