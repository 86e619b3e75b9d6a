"""Masks, groups and templates find the subjects that they belong to."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import diffeo
from diffeo.cli.companions import companions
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


@pytest.mark.parametrize("subject", ["{}", "{}_scan"])
@pytest.mark.parametrize("mask", ["{}", "{}_mask", "mask-{}"])
@pytest.mark.parametrize("names", [["ann", "bob", "cy", "dan", "eve"], ["1", "2", "3", "10", "11"]])
def test_no_subject_gets_anothers_mask(tmp_path, subject, mask, names):
    subjects = [tmp_path / f"{subject.format(name)}.png" for name in names[:4]]
    for name in names[1:]:
        diffeo.write(tmp_path / "masks" / f"{mask.format(name)}.png", np.ones((8, 9), np.uint8))
    with pytest.raises(InputError, match=f"none for {subject.format(names[0])}."):
        companions([tmp_path / "masks"], subjects)
    diffeo.write(tmp_path / "masks" / f"{mask.format(names[0])}.png", np.ones((8, 9), np.uint8))
    found = companions([tmp_path / "masks"], subjects[::-1])
    assert [file.stem for file in found] == [mask.format(name) for name in names[3::-1]]


@pytest.mark.parametrize(
    ("subjects", "masks", "expected"),
    [
        ("ann anna", "annamask annmask", "annmask annamask"),
        ("sub-01_20200101 sub-02_20200305", "sub-01_mask sub-02_mask", "sub-01_mask sub-02_mask"),
        ("sub-01_20200101 sub-02_20200305", "sub-02_mask sub-03_mask", ""),
        ("ann bob", "brain", "brain"),
        ("ann bob", "ann_mask", ""),
    ],
)
def test_masks_are_found_by_the_part_of_a_name_that_varies(tmp_path, subjects, masks, expected):
    for name in masks.split():
        diffeo.write(tmp_path / f"{name}.png", np.ones((8, 9), np.uint8))
    with nullcontext() if expected else pytest.raises(InputError, match="none for"):
        found = companions([tmp_path], [Path(f"{name}.png") for name in subjects.split()])
        assert [file.stem for file in found] == expected.split()


def test_label_maps_follow_their_images_by_name(run, blobs):
    for k in (1, 2, 3):
        diffeo.write(f"maps/blob{k + 1}.png", np.ones((20, 24), np.uint8))
        diffeo.write(f"in/blob{k}.png", diffeo.read(blobs / f"blob{k}.png"))
    assert "none for blob1" in run("augment in --label-maps maps -o out", 1).err


def test_a_mask_with_negative_values_is_refused_by_every_task(blobs):
    images, mask = diffeo.read_many(blobs), np.ones((20, 24))
    mask[:5] = -1
    with pytest.raises(InputError, match="down to -1"):
        diffeo.register(*images[:2], mask=mask)
    with pytest.raises(InputError, match="down to -1"):
        diffeo.build_atlas(images, mask=mask)


def test_names_that_the_console_lacks_are_escaped(blobs, tmp_path):
    shutil.copy(blobs / "blob1.png", tmp_path / "脑.png")
    command, environment = [sys.executable, "-m", "diffeo", "info", "脑.png"], {"PYTHONIOENCODING": "cp1252"}
    assert b"\\u8111.png: image" in subprocess.check_output(
        command, cwd=tmp_path, env=os.environ | environment
    )
