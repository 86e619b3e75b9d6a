import csv
import datetime

import numpy as np
import openpyxl
import pytest

import diffeo
from diffeo.errors import InputError
from diffeo.io import spreadsheet

POINTS = [[1.5, 20.25], [3.0, -4.5], [0.25, 6.0]]
TIMES = np.linspace(0, 1, 40)
CURVES = np.sin(6 * TIMES + np.array([0.3, -0.2, 0.1, 0.4, -0.4])[:, None]).round(5)
NAMES = ["ann", "bo", "cy", "di", "ed"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,20.25\n3,-4.5\n0.25,6\n",
        "1.5,20.25\n3,-4.5\n0.25,6",
        "X;Y\r\n1,5;20,25\r\n3;-4,5\r\n0,25;6\r\n",
        "1,5;20,25\n3;-4,5\n0,25;6\n",
        "Hände, 2024\n\nLabel,Y (µm),X (µm),\nä,20.25,1.5,\n,,,\nb,-4.5,3,\nc,6,0.25,\nMeasured in May\n",
        'sep=,\nx,y\nmm,mm\n"1,5","20,25"\n3,"-4,5"\n"0,25",6\n',
        " \tArea\tX\tY\n1\t0\t1.5\t20.25\n2\t0\t3\t-4.5\n3\t0\t0.25\t6\n",
        "# x y\n  1.5   20.25\n  3.0   -4.5\n  0.25   6.0\n",
        "Author,Ann\nx,y\n-,-\n1.5,20.25\n3,-4.5\n0.25,6\nTotal: 3\n",
        "nose,1.5,20.25\near,3,-4.5\neye,0.25,6\n",
    ],
)
def test_landmarks_as_people_save_them(saved, text, encoding):
    assert diffeo.read(saved(text, encoding=encoding)).points.tolist() == POINTS


def test_utf8_wins_over_the_windows_code_page(saved):
    assert diffeo.read(saved("x,y\n−1,2\n−3,4\n")).points.tolist() == [[-1, 2], [-3, 4]]


def test_missing_landmarks_keep_their_place(saved):
    shape = diffeo.read(saved("label,x,y\na,,\nb,1,2\nc,NA,NA\nd,3,4\ne,,\n"))
    assert shape.present.tolist() == [False, True, False, True, False]


@pytest.mark.parametrize(
    "text",
    [
        "specimen,landmark,x,y\na,1,1,2\na,2,3,4\nb,1,5,6\nb,2,7,8",
        "id,sex,age,x1,y1,x2,y2\na,f,3,1,2,3,4\nb,m,4,5,6,7,8",
        "id,x10,y10,x2,y2\na,3,4,1,2\nb,7,8,5,6",
        "name,nose_x,nose_y,ear_x,ear_y\na,1,2,3,4\nb,5,6,7,8",
    ],
)
def test_many_specimens(saved, text):
    found = {shape.name: shape.points.tolist() for shape in diffeo.read_many(saved(text))}
    assert found == {"a": [[1, 2], [3, 4]], "b": [[5, 6], [7, 8]]}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("corner", [None, "", "Time (s)", "id"])
def test_series_in_rows_or_columns(saved, transposed, named, corner):
    rows = CURVES.tolist() if corner is None else [TIMES.round(6).tolist(), *CURVES.tolist()]
    if named:
        rows = [
            [name, *row]
            for name, row in zip(NAMES if corner is None else [corner, *NAMES], rows, strict=True)
        ]
    signals = diffeo.read_many(saved(list(zip(*rows, strict=True)) if transposed else rows))
    np.testing.assert_array_equal(signals, CURVES)
    np.testing.assert_allclose(
        signals[0].grid.points()[:, 0], range(40) if corner is None else TIMES, atol=1e-6
    )
    assert [signal.name for signal in signals] == (NAMES if named else [f"table-{k}" for k in range(1, 6)])


@pytest.mark.parametrize("first", [[1, 2, 1, 1, 2], [1, 2, 3, 4, 5]])
def test_a_first_column_of_classes_or_numbers_is_no_sample(saved, first):
    rows = [[code, *row] for code, row in zip(first, CURVES, strict=True)]
    np.testing.assert_array_equal(diffeo.read_many(saved(rows)), CURVES)
    header = ["id", *(f"t{k}" for k in range(40))]
    np.testing.assert_array_equal(diffeo.read_many(saved([header, *rows])), CURVES)


def test_uneven_ages_are_not_guessed_among_heights_that_also_rise(saved, rng):
    ages = np.array([1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 18])
    heights = (70 * ages**0.3 * rng.uniform(0.9, 1.1, (6, 1))).round(1)
    np.testing.assert_array_equal(diffeo.read_many(saved(heights), layout="rows"), heights)
    path = saved([ages, *heights])
    with pytest.raises(InputError, match=r"ambiguous.*time="):
        diffeo.read_many(path, layout="rows")
    signals = diffeo.read_many(path, layout="rows", time=True)
    np.testing.assert_array_equal(signals, heights)
    assert signals[0].bounds.tolist() == [[1, 18]]


def test_a_last_column_of_text_is_no_sample(saved):
    found = diffeo.read_many(saved("name,t1,t2,t3,remark\nann,1,5,2,ill\nbo,4,2,6,\ncy,7,3,1,late\n"))
    assert {s.name: s.array.tolist() for s in found} == {"ann": [1, 5, 2], "bo": [4, 2, 6], "cy": [7, 3, 1]}


def test_unequal_lengths_gaps_and_uneven_times(saved):
    first, second = diffeo.read_many(saved("age,a,b\n1,5,\n1.5,,2\n3,7,3\n4,8,4\n6,,1\n"))
    np.testing.assert_array_equal(first, [5, np.nan, 7, 8])
    assert (first.grid.points().ravel().tolist(), second.bounds.tolist()) == ([1, 1.5, 3, 4], [[1.5, 6]])
    ragged = diffeo.read_many(saved("a,1,5,2\nb,4,2,6,1,3\nc,7,3\n"))
    assert [signal.array.tolist() for signal in ragged] == [[1, 5, 2], [4, 2, 6, 1, 3], [7, 3]]


def test_long_form_with_channels_and_dates(saved):
    text = "Subject,Date,hip,knee\na,2024-01-01,1,2\na,2024-01-03,3,4\nb,2024-01-02,5,6\nb,2024-01-06,7,8\n"
    first, second = diffeo.read_many(saved(text))
    assert (first.name, first.array.tolist(), first.bounds.tolist()) == ("a", [[1, 2], [3, 4]], [[0, 2]])
    assert second.bounds.tolist() == [[1, 5]]


def test_one_file_is_one_signal_with_channels(saved):
    signal = diffeo.read(saved("t,x,y\n0,1,2\n2,3,4\n4,5,7\n"))
    assert (signal.array.tolist(), signal.grid.spacing.tolist()) == ([[1, 2], [3, 4], [5, 7]], [2])


@pytest.mark.parametrize(
    ("text", "option", "expected"),
    [
        ("3,9,1,7\n8,2,6,4\n1,7,3,9\n6,4,8,2\n", {"layout": "rows"}, [3, 9, 1, 7]),
        ("3,9\n8,2\n1,7\n", {"layout": "landmarks"}, [[3, 9], [8, 2], [1, 7]]),
        ("ann,bo\n1,2\n3,4\n9,8\n", {"time": False}, [1, 3, 9]),
        ('x,y\n"1,234",5\n987,6\n', {"decimal": "."}, [[1234, 5], [987, 6]]),
        ("x;y\n1.234;5\n987;6\n", {"decimal": ","}, [[1234, 5], [987, 6]]),
    ],
)
def test_ambiguity_is_named_with_the_option_that_settles_it(saved, text, option, expected):
    with pytest.raises(InputError, match=f"ambiguous.*{next(iter(option))}="):
        diffeo.read_many(saved(text))
    assert np.asarray(diffeo.read_many(saved(text), **option)[0]).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n1,2\n3,4o\n5,6\n", "Line 3 has '4o'"),
        ("x,y\n1,2\n3,4\n5,6o\n", "Line 4 has '6o'"),
        ("time,a,b\n0,1,2\n1,oops,3\n2,4,5\n", "Line 3 has 'oops'"),
        ("time,a,b\n0,1,2\n1,2,3\n1,4,5\n", "Line 4 has '1' for a time, which is repeated"),
        ("date,a,b\n01/02/2024,1,2\n02/02/2024,2,3\n03/02/2024,4,5\n", "2024-01-31"),
        ("id,t,v\na,0,#DIV/0!\na,1,2\nb,0,1\nb,1,2\n", "Line 2 has '#DIV/0!'"),
        ("time,a\n#REF!,1\n1,2\n2,3\n3,1\n", "#REF!"),
        ("date,a,b\n13 Jan 2024,1,2\n14 Jan 2024,2,3\n15 Jan 2024,4,5\n", "2024-01-31"),
        ("x,y\n1,2\n3,4_0\n5,6\n", "Line 3 has '4_0'"),
        ("x,y\n", "no numbers"),
        ("\n\n", "empty"),
    ],
)
def test_bad_cells_are_named(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        diffeo.read_many(saved(text))


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("hands")
    for row in (["Hand 7"], [], [None, "x", "y"], *([None, *point] for point in [*POINTS, [1.234, 987]])):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert diffeo.read(tmp_path / "a.xlsx").points.tolist() == [*POINTS, [1.234, 987]]
    sheet = book.create_sheet("days")
    for row in (["when", "a"], [datetime.date(2024, 2, 28), 1], [datetime.date(2024, 3, 1), 3]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"hands, days.*sheet="):
        diffeo.read(tmp_path / "a.xlsx")
    assert diffeo.read(tmp_path / "a.xlsx", sheet="days").bounds.tolist() == [[0, 2]]


@pytest.mark.parametrize("lengths", [(9, 9, 9), (9, 6, 7)])
@pytest.mark.parametrize("names", [["a", "=b", "c c"], ["1", "2", "3"]])
def test_signals_come_back(tmp_path, rng, lengths, names):
    signals = [
        diffeo.Image(rng.random(n), diffeo.Grid.from_axes(np.arange(n) ** 1.5), name=name)
        for n, name in zip(lengths, names, strict=True)
    ]
    diffeo.write(tmp_path / "a.csv", signals)
    for back, signal in zip(diffeo.read_many(tmp_path / "a.csv"), signals, strict=True):
        assert (back.name, back.grid, back.array.tolist()) == (
            signal.name,
            signal.grid,
            signal.array.tolist(),
        )


def test_names_never_become_formulas(tmp_path):
    names = ["=1+1", "+1", "-1", "@A1", "\t=1", " =1", "a;=1", "a\n=1"]
    spreadsheet.write_table(tmp_path / "a.csv", ["=name", "value"], [[name, -1.5] for name in names])
    with (tmp_path / "a.csv").open(newline="") as stream:
        header, *rows = csv.reader(stream)
    assert not any(cell.strip()[0] in "=+-@" for cell in [header[0], *(row[0] for row in rows)])
    assert [(spreadsheet.without_guard(name), float(x)) for name, x in rows] == [
        (name, -1.5) for name in names
    ]
