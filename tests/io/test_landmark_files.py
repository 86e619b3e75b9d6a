"""A landmark file that goes through a warp comes out as the same file with moved points."""

import json

import numpy as np
import pytest

import diffeo
from diffeo.errors import InputError
from diffeo.spaces.affine import Pose

COLUMNS = "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
GAP = [np.nan] * 3


def shifted(path, text, shift=(1, 2, 4), **options):
    """The text of the file once its shapes are moved, by way of a .diffeo file."""
    path.write_bytes(text.encode())
    diffeo.write(path.with_name("stored.diffeo"), diffeo.read_many(path, **options))
    matrix = np.eye(len(shift) + 1)
    matrix[:-1, -1] = shift
    moved = [Pose(matrix).apply(shape) for shape in diffeo.read(path.with_name("stored.diffeo"))]
    diffeo.write(path.with_name("moved" + path.suffix), moved)
    return path.with_name("moved" + path.suffix).read_text()


@pytest.mark.parametrize(
    ("stray", "end"), [("", "\n"), ("\r", "\n"), ("", "\r\n"), ("\r", "\r\n"), ("", "\r")]
)
def test_a_point_list_keeps_its_columns_and_its_unplaced_points(tmp_path, stray, end):
    text = f"# Markups fiducial file version = 5.2\n# CoordinateSystem = RAS\n{COLUMNS}"
    text += 'n7,{},0,0,0,1,0,1,1,A,"left, upper",volume1~,2,0\n'
    text += "".join(f"n{k},0,0,0,0,0,0,1,1,1,0,B{k},,~,{k},0\n" for k in (0, 1, 3))
    moved = shifted(tmp_path / "a.fcsv", text.format("3,5,3").replace("\n", end).replace("~", stray))
    assert moved == text.format("2.0,3.0,7.0").replace("~", "")
    shape = diffeo.read(tmp_path / "a.fcsv")
    np.testing.assert_array_equal(shape, [[-3, -5, 3], GAP, GAP, GAP])
    diffeo.write(tmp_path / "a.mrk.json", shape)
    [markup] = json.loads((tmp_path / "a.mrk.json").read_text())["markups"]
    assert markup["controlPoints"][0]["description"] == "left, upper"


def test_a_new_point_list_marks_its_missing_points_for_slicer(tmp_path):
    diffeo.write(tmp_path / "a.fcsv", diffeo.Shape([[1, 2, 3], GAP]))
    assert [row.split(",")[14] for row in (tmp_path / "a.fcsv").read_text().splitlines()[3:]] == ["2", "3"]


def test_markups_keep_all_but_their_positions_and_measured_values(tmp_path):
    def document(first, second, measured):
        entries = [{"id": "4", "label": "a", "description": "tip", "position": first, "locked": True}]
        entries.append({"id": "9", "position": [0, 0, 0], "positionStatus": "undefined"})
        curve = {
            "type": "Curve",
            "coordinateSystem": "RAS",
            "coordinateUnits": "cm",
            "controlPoints": entries,
        }
        line = {"type": "Line", "controlPoints": [{"position": second}] * 2, "display": {"color": [1, 0, 0]}}
        return {"@schema": "v1", "markups": [curve, line | {"measurements": [{"name": "length"} | measured]}]}

    text = json.dumps(document([1, 2, 3], [1, 2, 3], {"value": 3}))
    assert json.loads(shifted(tmp_path / "a.json", text, (10, 20, 40))) == document(
        [0, 0, 7], [11, 22, 43], {}
    )


def test_a_box_is_not_written_with_its_old_place(tmp_path):
    box = {"type": "ROI", "center": [1, 2, 3], "controlPoints": [{"position": [1, 2, 3]}]}
    with pytest.raises(InputError, match=r"ROI.*\.fcsv"):
        shifted(tmp_path / "a.json", json.dumps({"markups": [box]}))


def test_pts_files_keep_their_dialect(tmp_path):
    text = "Version 1.0\n3\nS000 {}\nS001 9999.0 9999.0 9999.0\nC000-001 {}\n"
    assert shifted(tmp_path / "a.pts", text.format("1e+000 2 3", "9999 0 0")) == text.format(
        "2.0 4.0 7.0", "10000.0 2.0 4.0"
    )
    assert diffeo.read(tmp_path / "a.pts").present.tolist() == [True, False, True]
    text = "// a face\nversion: 1\nn_points:  1\n{{\n{}\n}}\n"
    assert shifted(tmp_path / "a.pts", text.format("1 2"), (1, 2)) == text.format("2.0 4.0")


TPS = "LM=2\n{}\n{}\n{}IMAGE=C:\\skulls\\a.jpg\nID=7\nVARIABLES=sex=f\nSCALE=0,5\nCOMMENT=worn\n"
CURVE = "CURVES=1\nPOINTS=1\n{}\n"


@pytest.mark.parametrize("count", [1, 2])
def test_tps_files_keep_their_keywords_curves_and_scale(tmp_path, count):
    path, text = tmp_path / "skulls.tps", TPS.format("1 2", "-1 -1", CURVE.format("5 6")) * count
    assert shifted(path, text, (1, 2)) == TPS.format("3.0 6.0", "-1.0 -1.0", CURVE.format("7.0 10.0")) * count
    assert (
        shifted(path, text, (1, 2), scale=False, curves=False)
        == TPS.format("2.0 4.0", "-1.0 -1.0", "") * count
    )
    assert shifted(path, text, (-1, 0)) == TPS.format("-1.0 2.0", "nan nan", CURVE.format("3.0 6.0")) * count


def test_tps_specimens_from_several_files_are_written_under_their_names(tmp_path):
    (tmp_path / "ann.tps").write_text(TPS.format("1 2", "3 4", ""))
    (tmp_path / "bob.tps").write_text("LM=2\n1 2\n3 4\nID=7\n")
    shapes = diffeo.read_many(tmp_path)
    diffeo.write(tmp_path / "all.tps", shapes)
    back = diffeo.read_many(tmp_path / "all.tps")
    assert [(s.name, s.points.tolist()) for s in back] == [(s.name, s.points.tolist()) for s in shapes]
    diffeo.write(tmp_path / "one.tps", shapes[0].replace(name="cy"))
    assert "ID=cy" in (tmp_path / "one.tps").read_text().splitlines()
