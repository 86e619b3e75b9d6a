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
@pytest.mark.parametrize("line", [3, 5])
def test_a_censored_value_is_an_error_even_at_the_end(saved, cell, line):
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
