"""Tables in the form that other programs give them."""

import numpy as np
import openpyxl
import pytest

import diffeo

POINTS = [[20.5, 10.5], [21.5, 30.5], [50.5, 22.25], [44.5, 11.0]]
TIMES = np.linspace(0, 1, 25).round(5)
CURVES = np.sin(5 * TIMES + np.array([0.3, -0.2, 0.1, 0.4, -0.4])[:, None]).round(5)


def points_as(header, row, first=1):
    return "\n".join([header, *(row.format(k=k, x=x, y=y) for k, (x, y) in enumerate(POINTS, first))]) + "\n"


LANDMARKS = {
    "napari": points_as("index,axis-0,axis-1", "{k},{y},{x}", 0),
    "napari with features": points_as("index,axis-0,axis-1,confidence", "{k}.0,{y},{x},0.9", 0),
    "napari polygon": points_as("index,shape-type,vertex-index,axis-0,axis-1", "0,polygon,{k},{y},{x}", 0),
    "ImageJ results": points_as(" ,Area,Mean,Min,Max,X,Y", "{k},0,97,97,97,{x},{y}"),
    "ImageJ stack": points_as(" \tLabel\tX\tY\tCh\tSlice\tFrame", "{k}\thand.tif\t{x}\t{y}\t1\t3\t1"),
    "ImageJ summarised": points_as(" ,Label,X,Y", "{k},,{x},{y}")
    + "5,Mean,34.250,18.562\n6,SD,15.500,9.638\n7,Min,20.500,10.500\n8,Max,50.500,30.500\n",
    "ImageJ XY coordinates": points_as("", "{x}\t{y}").lstrip(),
    "ImageJ centres of mass": points_as(" ,XM,YM", "{k},{x},{y}"),
    "R write.csv": points_as('"","V1","V2"', '"{k}",{x},{y}'),
    "R data.frame": points_as('"X1","X2"', "{x},{y}"),
    "R write.csv2": points_as('"";"x";"y"', '"{k}";{x};{y}').replace(".", ","),
    "R write.table": points_as('"x" "y"', '"{k}" {x} {y}'),
    "R write.table of a matrix": points_as('"V1" "V2"', '"{k}" {x} {y}'),
    "pandas": points_as(",0,1", "{k},{x},{y}", 0),
    "pandas saved twice": points_as(",Unnamed: 0,x,y", "{k},{k},{x},{y}", 0),
    "Excel": "\ufeff" + points_as("Hand 7,,\n,,\nx,y,", "{x},{y},").replace("\n", "\r\n") + ",,\r\n,,\r\n",
    "NumPy": points_as("# x,y", "{x:.18e},{y:.18e}"),
}


@pytest.mark.parametrize("program", LANDMARKS)
def test_landmarks(saved, program):
    assert diffeo.read(saved(LANDMARKS[program])).points.tolist() == POINTS


def test_napari_in_three_dimensions_lies_on_a_stack(saved):
    shape = diffeo.read(saved("index,axis-0,axis-1,axis-2\n0,1,20,300\n1,2,21,301\n"))
    assert (shape.points.tolist(), shape.frame) == ([[300, 20, 1], [301, 21, 2]], "picture")


def test_columns_that_are_not_read_are_named(saved, said):
    diffeo.read(saved(LANDMARKS["ImageJ stack"]))
    assert "column 1, column 5 (Ch), column 6 (Slice), column 7 (Frame)" in said.text


def framed(matrix, columns, index):
    return [["", *columns], *([name, *row] for name, row in zip(index, matrix, strict=True))]


SERIES = {
    "pandas, a column each": framed(CURVES.T, range(5), range(25)),
    "pandas, a row each": framed(CURVES, range(25), range(5)),
    "pandas without an index, a column each": [range(5), *CURVES.T],
    "pandas without an index, a row each": [range(25), *CURVES],
    "pandas after a filter": framed(np.c_[TIMES, CURVES.T], ["time", *"abcde"], np.arange(25) ** 2),
    "R, a column each": framed(CURVES.T, [f'"V{k}"' for k in range(1, 6)], [f'"{k}"' for k in range(1, 26)]),
    "R, a row each": framed(CURVES, [f'"V{k}"' for k in range(1, 26)], [f'"{k}"' for k in range(1, 6)]),
    "R without row names, a column each": [[f"V{k}" for k in range(1, 6)], *CURVES.T],
    "R without row names, a row each": [[f"V{k}" for k in range(1, 26)], *CURVES],
    "R, long": framed(
        [
            [name, *row]
            for name, curve in zip("abcde", CURVES, strict=True)
            for row in zip(TIMES, curve, strict=True)
        ],
        ["Tree", "age", "circumference"],
        range(1, 126),
    ),
    "ImageJ Multi Measure": framed(CURVES.T, [f"Mean{k}" for k in range(1, 6)], range(1, 26)),
    "a logger": [["Frame", "Time (s)", *"abcde"], *zip(range(25), TIMES, *CURVES, strict=True)],
}


@pytest.mark.parametrize("program", SERIES)
def test_series(saved, program):
    np.testing.assert_array_equal(diffeo.read_many(saved(SERIES[program])), CURVES)


def test_a_workbook_with_merged_names_and_a_total(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["Study"],
        [],
        ["Subject", "Day", "Weight"],
        ["a", 1, 5],
        [None, 2, 6.5],
        ["b", 1, 4],
        [None, 3, 7],
    ]
    for row in [*rows, ["Total", None, 22.5]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    found = {signal.name: signal.array.tolist() for signal in diffeo.read_many(tmp_path / "a.xlsx")}
    assert found == {"a": [5, 6.5], "b": [4, 7]}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (" ,Label,X,Y", "{k},im{n}.tif,{x},{y}"),
        (" ,X,Y,Slice", "{k},{x},{y},{n}"),
        ("index,vertex-index,axis-0,axis-1", "{n},{k},{y},{x}"),
    ],
)
def test_blocks_of_points_are_specimens(saved, header, row):
    blocks = [points_as("", row.replace("{n}", n)).strip() for n in "12"]
    shapes = diffeo.read_many(saved("\n".join([header, *blocks])))
    assert [shape.points.tolist() for shape in shapes] == [POINTS, POINTS]
