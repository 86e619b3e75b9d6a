import numpy as np
import pytest

from diffeo.errors import InputError
from diffeo.io.tables.columns import read_columns, read_labels


def test_named_columns(saved):
    path = saved("Doses\n,Dose (mg),note,Effect\n0,1,a,5\n1,2,b,\n2,2,c,7\n")
    np.testing.assert_array_equal(read_columns(path, [None, None]), [[1, 2, 2], [5, np.nan, 7]])
    np.testing.assert_array_equal(read_columns(path, ["dose"]), [[1, 2, 2]])
    with pytest.raises(InputError, match=r"Dose \(mg\), Effect"):
        read_columns(path, [None])


@pytest.mark.parametrize("cell", [">100", "<0.1", "> 100", "~7", "12 mg", "about 7", "BLQ", "1..5", "inf"])
@pytest.mark.parametrize("line", [2, 3, 5])
def test_a_censored_value_is_an_error_wherever_it_stands(saved, cell, line):
    lines = ["v", "1.5", "2.5", "3.5"]
    lines.insert(line - 1, cell)
    with pytest.raises(InputError, match=f"Line {line} has"):
        read_columns(saved("\n".join(lines)), [None])


def test_an_empty_cell_of_a_lone_column_is_missing(saved):
    np.testing.assert_array_equal(
        read_columns(saved('v\n1.5\n\n2.5\n""\n4\n\n'), [None]), [[1.5, np.nan, 2.5, np.nan, 4]]
    )


def test_subjects_are_named_by_their_files(saved):
    path = saved("group;file\nf;b.nii.gz\nm;scans/a.nii.gz\nm;other\n")
    assert read_labels(path, ["a", "b"]) == ["m", "f"]
    with pytest.raises(InputError, match="none or several: c"):
        read_labels(path, ["a", "c"])


def test_spellings_of_one_label_are_one_group(saved):
    path = saved("name,group\nZoé,Male\nb,male.\nc,Aa\nd,aa\ne,1\nf,1.0\ng,NA\nh,\ni,None\n")
    expected = ["Male", "Male", "Aa", "aa", "1", "1", None, None, "None"]
    assert read_labels(path, ["Zoe\u0301", *"bcdefghi"]) == expected


@pytest.mark.parametrize(
    "headings", ["No.,id", ",id", "#,Mouse", "Nr,Mouse", "Lfd.,subject", "Unnamed: 0,ID"]
)
def test_row_numbers_are_not_taken_for_numbered_subjects(saved, headings):
    path = saved(f"{headings},group\n1,3,c\n2,1,a\n3,2,b\n")
    assert read_labels(path, ["1", "2", "3"], "group") == ["a", "b", "c"]


def test_row_numbers_do_not_stand_in_for_a_mistyped_name(saved):
    with pytest.raises(InputError, match="none or several: 2"):
        read_labels(saved("No.,id,group\n1,3,c\n2,1,a\n3,22,b\n"), ["1", "2", "3"], "group")


def test_two_columns_that_may_name_the_subjects_are_refused(saved):
    with pytest.raises(InputError, match=r"ambiguous.*cage, mouse"):
        read_labels(saved("cage,mouse,group\n1,3,c\n2,1,a\n3,2,b\n"), ["1", "2", "3"], "group")


@pytest.mark.parametrize("headings", ["ID,Mouse", "Cage,No."])
def test_a_heading_alone_does_not_make_row_numbers_the_subjects(saved, headings):
    with pytest.raises(InputError, match="ambiguous"):
        read_labels(saved(f"{headings},group\n1,3,c\n2,1,a\n3,2,b\n"), ["1", "2", "3"], "group")


def test_a_table_of_groups_may_list_other_subjects_first(saved):
    path = saved("Study 7\nMouse,Line\nz,KO\na,Wild Type\nb,wild type\nc,-\n")
    assert (
        read_labels(path, [*"abc"], "line") == read_labels(path, [*"abc"]) == ["Wild Type", "Wild Type", None]
    )


@pytest.mark.parametrize(
    "text",
    [
        "name,v\na,1.5\nb,2.5\nc,5\n\nMean,3\nSD,1.803\nn,3\n",
        "name,2024\na,1.5\nb,2.5\nc,5\nTotal,9\nCount,3\n",
        "%\n1.5\n2.5\n5\n",
        "name,v\n#1,1.5\n#2,2.5\n#3,5\n",
    ],
)
def test_only_the_values_are_samples(saved, text):
    assert read_columns(saved(text), [None]).tolist() == [[1.5, 2.5, 5]]


def test_commas_in_a_lone_column(saved):
    assert read_columns(saved("v\n1,5\n2,25\n"), [None], decimal=",").tolist() == [[1.5, 2.25]]
    with pytest.raises(InputError, match="decimal="):
        read_columns(saved('income\n"17,340"\n"8,908"\n'), [None])


def test_rows_below_a_subtotal_are_not_dropped(saved):
    with pytest.raises(InputError, match=r"Line 5 has 'c'.*summary"):
        read_columns(saved("name,v\na,1\nb,3\nMean,2\nc,5\n"), [None])
