"""Every number is used, named or refused, and rows keep their order."""

import itertools

import numpy as np
import pytest

import diffeo
from diffeo.errors import InputError

TIMES = np.linspace(0, 3, 30).round(4)
CURVES = np.sin(2 * TIMES + np.array([0.3, -0.2, 0.1, 0.4, -0.4, 0.9])[:, None]).round(4)
WORDS = ["target", "source", "total", "mean", "Max", "notes", "condition", "class", "sample", "n", "index"]


@pytest.mark.parametrize("word", WORDS)
def test_no_name_makes_a_series_or_a_landmark_disappear(saved, word):
    table = [["time", *TIMES], ["left", *CURVES[0]], ["right", *CURVES[1]], [word, *CURVES[2]]]
    for rows in (table, [*zip(*table, strict=True)]):
        signals = diffeo.read_many(saved(rows))
        assert [signal.name for signal in signals] == ["left", "right", word]
        np.testing.assert_array_equal(signals, CURVES[:3])
    shape = diffeo.read(saved(f"label,x,y\nnose,1,2\near,3,7\n{word},5,6\n"))
    assert (shape.labels[-1], shape.points[-1].tolist()) == (word, [5, 6])


@pytest.mark.parametrize(
    "last", ["Total,4,9", "Mean,2,4.5", "Mean,2,4.5\nSD,1.414,3.536\nMin,1,2\nMax,3,7", "Total,2,"]
)
def test_a_true_summary_is_passed_over_and_named(saved, said, last):
    assert diffeo.read(saved(f"label,x,y\nnose,1,2\near,3,7\n{last}\n")).labels == ("nose", "ear")
    assert f"line 4 ({last[:4]}" in said.text


@pytest.mark.parametrize("style", ["{:.3f}", "{:g}"])
@pytest.mark.parametrize("options", [{}, {"layout": "columns", "time": False}])
def test_series_may_start_at_whole_numbers(saved, style, options):
    curves = np.array([np.sin(TIMES), np.cos(TIMES), np.cos(TIMES * 1.2), 2 + np.sin(TIMES * 1.5)]).round(3)
    signals = diffeo.read_many(saved([[style.format(v) for v in row] for row in curves.T]), **options)
    np.testing.assert_array_equal(signals, curves)


def test_header_settles_whether_whole_numbers_are_samples(saved, said):
    rows = [[code, *curve] for code, curve in zip([7, 3, 7, 7, 3, 3], CURVES, strict=True)]
    np.testing.assert_array_equal(diffeo.read_many(saved(rows)), CURVES)
    assert "column 1" in said.text
    np.testing.assert_array_equal(diffeo.read_many(saved(rows), header=False), rows)


@pytest.mark.parametrize("written", ["{:02}:{:02}", "{}:{:02}:00"])
def test_a_night_runs_through_midnight(saved, written):
    minutes = 22 * 60 + 10 * np.arange(30)
    clock = [written.format(*divmod(m % 1440, 60)) for m in minutes]
    signals = diffeo.read_many(saved([["time", "a", "b"], *zip(clock, *CURVES[:2], strict=True)]))
    np.testing.assert_array_equal(signals, CURVES[:2])
    np.testing.assert_array_equal(signals[0].grid.points()[:, 0], 60 * minutes)
    long = [[name, *row] for name in "ab" for row in zip(clock, CURVES[0], strict=True)]
    first, second = diffeo.read_many(saved([["id", "time", "v"], *long]))
    assert first.grid == second.grid == signals[0].grid


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("year,month,a,b\n2023,11,1,5\n2023,12,2,7\n2024,1,4,6\n", "which of year, month"),
        ("month,a,b\n11,1,5\n12,2,7\n1,4,6\n2,3,3\n", "Line 4 has '1'.*out of order"),
        ("id,hour,v\na,22,1\na,23,2\na,0,3\na,1,4\nb,1,1\nb,2,2\n", "Line 4 has '0'.*out of order"),
        ("time,a,b\n12:40,1,5\n12:50,2,7\n1:00,4,6\n", "Line 4 has '1:00'"),
        ("id,t1,t10,t2,t3\na,0.5,3.5,1.5,2.5\nb,4.5,1.25,3.5,2.5\n", "'t2'.*out of order"),
        ("time,a,time.1,b\n0,1,0,5\n1,2,2,7\n2,4,5,6\n", "which of time, time.1"),
        ("x,y\n1,2\n3,4\n>5,\n", "Line 4 has '>5'"),
        ("time,a\n0,1\n1,2\n2,dead\n", "Line 4 has 'dead'"),
        ("time,a\nabout 0,1\n1,2\n2,3\n3,1\n", "Line 2 has 'about 0'"),
        ("id,t0,t1,t2\na,about 4,1,2\nb,2,3,1\nc,3,1,5\n", "Line 2 has 'about 4'"),
        ("x,y\n4.5,(2.5)\n1,2\n3,4\n", "Line 2 has '.2.5.'"),
        ("0,1\n10.5,20.5\n30.5,21.5\n", "header="),
    ],
)
def test_what_would_be_reordered_or_dropped_is_refused(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        diffeo.read(saved(text)) if text[0] == "0" else diffeo.read_many(saved(text))


@pytest.mark.parametrize("heading", ["wavenumber", "time"])
def test_a_falling_axis_keeps_its_order_and_its_values(saved, heading):
    axis = 4000 - 50 * np.arange(30) - (heading == "time") * np.arange(30) ** 2
    path = saved([[heading, *"abcdef"], *zip(axis, *CURVES, strict=True)])
    signals = diffeo.read_many(path)
    np.testing.assert_array_equal(signals, CURVES)
    np.testing.assert_array_equal(signals[0].grid.points()[:, 0], axis)
    diffeo.write(path, signals)
    assert diffeo.read_many(path)[0].grid == signals[0].grid


def test_a_falling_axis_is_registered_like_a_rising_one(saved):
    axis = np.linspace(4000, 1000, 120)
    rows = [*zip(axis, *np.exp(-(((axis - np.array([[2400], [2600]])) / 200) ** 2)), strict=True)]
    for ordered in (rows, rows[::-1]):
        moving, fixed = diffeo.read_many(saved([["wavenumber", "a", "b"], *ordered]))
        np.testing.assert_allclose(diffeo.register(moving, fixed).warp([[2400.0]]), [[2600]], atol=5)


@pytest.mark.parametrize("trait", ["age", "weight", "class", "target"])
@pytest.mark.parametrize("values", [[20, 23, 26, 29, 32, 35], [41.5, 23, 26, 19, 32, 25]])
@pytest.mark.parametrize("is_last", [False, True])
def test_a_trait_beside_numbered_samples_is_named(saved, said, trait, values, is_last):
    rows = [["id", *(f"t{k + 1}" for k in range(30))], *([f"S{k}", *curve] for k, curve in enumerate(CURVES))]
    for row, cell in zip(rows, [trait, *values], strict=True):
        row.insert(len(row) if is_last else 1, cell)
    signals = diffeo.read_many(saved(rows))
    np.testing.assert_array_equal(signals, CURVES)
    assert signals[1].name == "S1" and f"({trait})" in said.text


def test_a_trait_in_a_long_table_is_no_channel(saved, said):
    text = "id,age,weight,time,v\na,30,71.5,0,1\na,30,71.5,1,2\nb,41,60,0,3\nb,41,60,1,5\n"
    assert [signal.array.tolist() for signal in diffeo.read_many(saved(text))] == [[1, 2], [3, 5]]
    assert "column 2 (age), column 3 (weight)" in said.text


@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_empty_row_is_a_missing_landmark_unless_rows_have_labels(saved, place):
    rows = [[0.5, 1], [1.5, 2.5], [3.5, 4.5]]
    gapped = [*rows[:place], ["", ""], *rows[place:]]
    assert np.flatnonzero(~diffeo.read(saved([["x", "y"], *gapped])).present).tolist() == [place]
    labelled = [["x", "y", "label"], *([*row, row[0] and f"p{row[0]}"] for row in gapped)]
    assert diffeo.read(saved(labelled)).points.tolist() == rows


@pytest.mark.parametrize("headings", ["id,specimen,x,y", "name,id,x,y", "point,image,x,y"])
def test_specimens_are_not_mistaken_for_landmarks(saved, headings):
    shapes = diffeo.read_many(saved(f"{headings}\n1,a,1,2\n2,a,3,4\n1,b,5,6\n2,b,7,8\n"))
    assert {s.name: s.points.tolist() for s in shapes} == {"a": [[1, 2], [3, 4]], "b": [[5, 6], [7, 8]]}


NAMINGS = {
    "words": ["ann", "bo", "cy", "di", "ed", "flo"],
    "stems": [f"s{k}" for k in range(6)],
    "ids": [101, 107, 103, 120, 111, 112],
}
NAMINGS |= {
    "counted": [1, 2, 3, 4, 5, 6],
    "R": [f"V{k + 1}" for k in range(6)],
    "trials": [f"t{k}" for k in range(6)],
}
AXES = {
    "even": TIMES,
    "counted": range(30),
    "uneven": (TIMES**2).round(5),
    "steps": [f"t{k}" for k in range(30)],
}
AXES |= {"dates": [f"2024-03-{k + 1:02}" for k in range(30)], "R": [f"V{k + 1}" for k in range(30)]}


@pytest.mark.parametrize("is_smooth", [True, False])
def test_tables_of_every_make_are_read_rightly_or_refused(saved, rng, is_smooth):
    curves, refused = CURVES if is_smooth else rng.normal(size=CURVES.shape).round(4), []
    makes = [
        (naming, axis, corner, in_columns)
        for naming, axis, in_columns in itertools.product(NAMINGS, AXES, [False, True])
        for corner in ("", "time" if in_columns else "id")
        if (naming != "trials" or corner == "time") and (axis != "R" or corner != "time")
    ]
    for naming, axis, corner, in_columns in makes:
        rows = [
            [corner, *AXES[axis]],
            *([name, *row] for name, row in zip(NAMINGS[naming], curves, strict=True)),
        ]
        try:
            signals = diffeo.read_many(saved([*zip(*rows, strict=True)] if in_columns else rows))
        except InputError as error:
            assert "ambiguous" in str(error)
            refused.append((naming, axis, corner, in_columns))
        else:
            assert np.array_equal(signals, curves), (naming, axis, corner, in_columns)
    assert len(refused) <= (0 if is_smooth else len(makes) / 2), refused


@pytest.mark.parametrize("side", ["{}", "{:05}", "s{}"])
@pytest.mark.parametrize("ending", ["", "\nMeasured in May", "\n\n"])
def test_a_large_table_reads_like_a_small_one(saved, rng, side, ending):
    values = rng.normal(size=(3000, 2)).round(6)
    lines = [f"{side.format(k // 10)},{k % 10},{a},{b}" for k, (a, b) in enumerate(values)]
    signals = diffeo.read_many(saved("Trial 7\n\nsubject,time,a,b\n" + "\r\n".join(lines) + ending))
    np.testing.assert_array_equal(np.concatenate(signals), values)
    assert [signal.name for signal in signals] == [side.format(k) for k in range(300)]
    for cell, line in [("oops", 2500), ("inf", 2999), ("1_0", 2000)]:
        faulty = [*lines[:line], lines[line].rpartition(",")[0] + f",{cell}", *lines[line + 1 :]]
        with pytest.raises(InputError, match=f"Line {line + 2} has '{cell}'"):
            diffeo.read_many(saved("subject,time,a,b\n" + "\n".join(faulty)))


def test_names_keep_their_spelling_throughout_a_large_table(saved):
    rows = [[time, name, time % 7] for time in range(1500) for name in ("1.0", "1.10", "1.1", "007")]
    signals = diffeo.read_many(saved([["time", "subject", "v"], *rows]))
    assert [(s.name, s.grid.size) for s in signals] == [(n, 1500) for n in ("1.0", "1.10", "1.1", "007")]


@pytest.mark.parametrize("heading", ["{}", "{} min", "{}%", "{}nm"])
def test_numbered_subjects_are_no_times(saved, heading):
    rows = [["id", *map(heading.format, range(30))], *([100 + 10 * k, *c] for k, c in enumerate(CURVES))]
    signals = diffeo.read_many(saved(rows))
    np.testing.assert_array_equal(signals, CURVES)
    assert (signals[1].name, signals[1].bounds.tolist()) == ("110", [[0, 29]])


def test_a_decay_under_numbered_headings_is_a_series(saved):
    decays = (100 * np.exp(-np.outer([1, 1.2, 0.7, 0.9], TIMES))).round(3) + CURVES[:4].round(1) / 100
    np.testing.assert_array_equal(diffeo.read_many(saved([range(4), *decays.T])), decays)


def test_labels_that_start_again_divide_specimens(saved):
    rows = "A,1,1,2\nA,2,3,4\nB,1,5,6\nB,2,7,8\n"
    shapes = diffeo.read_many(saved("fish,landmark,x,y\n" + rows))
    assert {s.name: s.points.tolist() for s in shapes} == {"A": [[1, 2], [3, 4]], "B": [[5, 6], [7, 8]]}
    with pytest.raises(InputError, match="ambiguous"):
        diffeo.read_many(saved("fish,dose,length\nA,1,2\nA,2,4\nB,1,6\nB,2,8\n"))


def test_a_last_missing_landmark_is_no_note(saved):
    assert diffeo.read(saved("name,x,y\nnose,1,2\nchin,3,5\nleft ear,NA,NA\n")).labels[-1] == "left ear"


def test_a_remark_is_no_summary(saved):
    assert diffeo.read(saved("time,v,remark\n0,1,\n1,5,max\n2,3,\n3,2,mean\n")).array.tolist() == [1, 5, 3, 2]
