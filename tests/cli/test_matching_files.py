"""Masks, groups and templates find the subjects that they belong to."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import diffeo
from diffeo.errors import InputError

QUICK = "--sparsity 0 --scale 5 --iterations 5"


@pytest.mark.parametrize("prefix", ["s", "mask"])
def test_masks_follow_their_subjects_in_a_shells_order(run, blobs, prefix):
    for k, number in enumerate((1, 2, 10), start=1):
        shutil.copy(blobs / f"blob{k}.png", f"s{number}.png")
        diffeo.write(f"masks/{prefix}{number}.png", np.indices((20, 24))[0] >= k)
    run(f"atlas s1.png s10.png s2.png --mask masks -o study {QUICK}")
    ignored = np.loadtxt("study/subjects.csv", delimiter=",", skiprows=1, usecols=3)
    assert ignored.tolist() == [24, 72, 48]


def test_files_of_one_name_are_told_apart_by_their_folders(run, blobs):
    rows = ["file,group"]
    for group, numbers in {"wide": (1, 2), "tall": (5, 6)}.items():
        Path(group).mkdir()
        for k, number in enumerate(numbers):
            rows.append(f"{shutil.copy(blobs / f'blob{number}.png', f'{group}/{k}.png')},{group}")
    Path("groups.csv").write_text("\n".join(rows))
    run(f"atlas wide tall -o study {QUICK}")
    assert diffeo.read("study/atlas.diffeo").names == ("wide/0", "wide/1", "tall/0", "tall/1")
    assert "tall against wide" in run("compare study groups.csv -o study").out


def test_a_written_template_lies_where_the_atlas_has_it(run, blobs):
    for k in (1, 2, 3):
        diffeo.write(f"in/{k}.png", np.pad(diffeo.read(blobs / f"blob{k}.png"), (3 * k, 0)))
    run(f"atlas in --align rigid -o study {QUICK}")
    run("apply study study/template.png --subject 3 -o rebuilt.png")
    atlas = diffeo.read("study/atlas.diffeo")
    np.testing.assert_allclose(diffeo.read("rebuilt.png"), atlas.warps[2].apply(atlas.template), atol=3)


def test_an_input_with_a_results_name_is_kept(run):
    table = "time,a,b,c\n" + "".join(f"{k},{k % 5},,{k % 7}\n" for k in range(20))
    Path("subjects.csv").write_text(table)
    assert "subjects.csv is an input" in run("atlas subjects.csv -o . --overwrite", 1).err
    assert Path("subjects.csv").read_text() == table
    assert "without values: b" in run("info subjects.csv").err


def test_the_work_is_kept_if_its_results_cannot_be_written(run, blobs, monkeypatch):
    def refuse(*arguments):
        raise InputError("A subject is damaged.")

    monkeypatch.setattr(diffeo.plot, "write_report", refuse)
    run(f"atlas {blobs} -o study {QUICK}", 1)
    assert Path("study/checkpoint.diffeo").exists()


def test_info_describes_the_result_in_a_folder(run, atlas_folder):
    assert "subjects: 8" in run(f"info {atlas_folder}").out
