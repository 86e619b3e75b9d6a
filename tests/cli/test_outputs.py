"""One writer at a time, which replaces only what diffeo wrote, and never an input."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import diffeo
from diffeo.cli import record
from diffeo.cli.output import ResultFolder

HOLDER = """
import pathlib, sys
from diffeo.cli.output import ResultFolder
with ResultFolder(pathlib.Path("out"), "atlas", ["a.txt"], True) as folder, folder.publishing() as draft:
    (draft / "a.txt").write_text("first")
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def writer(run):
    """Another process, halfway through writing its results in `out`."""
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        yield other
        other.kill()


def test_a_second_command_is_refused_and_the_first_is_unaffected(run, writer, atlas_folder, contents):
    assert "Another command is writing out" in run(f"sample {atlas_folder} -o out --overwrite", 1).err
    run(f"export {atlas_folder} --subject 1 -o out/field.nii")
    writer.communicate()
    assert writer.returncode == 0
    assert [*sorted(contents(Path("out")))] == ["a.txt", "field.nii"]
    assert Path("out/a.txt").read_text() == "first"


def test_a_killed_command_leaves_no_lock_and_no_draft(run, writer, atlas_folder, contents):
    writer.kill()
    writer.wait()
    run(f"sample {atlas_folder} -n 1 -o out")
    assert [*contents(Path("out"))] == ["sample-1.png"]


def test_one_file_has_one_writer(run, atlas_folder, monkeypatch):
    def export(*arguments):
        monkeypatch.undo()
        os.chdir(folder)
        assert "Another command" in run(f"jacobian {atlas_folder} --subject 1 -o a.nii", 1).err
        diffeo.export_itk(*arguments)

    folder = Path.cwd()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(diffeo, "export_itk", export)
        run(f"export {atlas_folder} --subject 1 -o a.nii")
    assert [file.name for file in folder.iterdir()] == ["a.nii"]


@pytest.mark.parametrize(
    "command",
    [
        "apply study scan.nii --subject 1 -o scan.nii",
        "apply study scan.nii --subject 1 -o link.nii",
        "apply study link.nii --subject 1 -o ./in/../scan.nii",
        "apply study scan.nii --subject 1 -o hard.nii",
        "apply study pair.hdr --subject 1 -o pair.img",
        "apply study in/blob1.png --subject 1 --onto scan.nii -o scan.nii",
        "apply study in/blob1.png --subject 1 -o study/atlas.diffeo",
        "apply study scan.nii --subject 1 -o new/../scan.nii",
        "apply study renamed.mhd --subject 1 -o first.mhd",
        "apply field.nii scan.nii -o field.nii",
        "export field.nii -o field.nii",
        "export study --subject 1 --reference scan.nii -o scan.nii",
        "jacobian field.nii -o field.nii",
        "encode study table.csv -o table.csv",
        "encode study in -o in/table.csv",
        "encode study table.csv -o new.csv --typicality table.csv",
        "animate warp.diffeo film.gif -o film.gif",
    ],
)
def test_no_input_is_replaced(run, atlas_folder, blobs, command):
    shutil.copytree(atlas_folder, "study")
    shutil.copytree(blobs, "in")
    for name in ("scan.nii", "pair.hdr", "film.gif", "first.mhd"):
        diffeo.write(name, diffeo.read("in/blob1.png"))
    Path("first.mhd").rename("renamed.mhd")
    for name in ("table.csv", "in/table.csv", "field.nii", "warp.diffeo"):
        Path(name).write_text("mine")
    Path("link.nii").symlink_to("scan.nii")
    Path("hard.nii").hardlink_to("scan.nii")
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    assert "is an input" in run(f"{command} --overwrite", 1).err
    assert {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()} == before


def test_one_file_of_a_set_is_not_replaced_alone(run, atlas_folder, blobs):
    shutil.copytree(atlas_folder, "study")
    assert "results of `diffeo atlas`" in run(f"encode study {blobs} -o study --overwrite", 1).err


def test_two_results_need_two_files(run, atlas_folder, blobs):
    assert "two results" in run(f"encode {atlas_folder} {blobs} -o e.csv --typicality ./e.csv", 1).err
    assert "two results" in run(f"encode {atlas_folder} {blobs} -o e --typicality e/descriptors.csv", 1).err
    assert not [*Path().iterdir()]


def test_overwrite_replaces_what_diffeo_wrote_and_names_the_rest(run, atlas_folder, atlas_command, contents):
    shutil.copytree(atlas_folder, "out")
    Path("groups.csv").write_text("".join(f"blob{k},{k <= 4}\n" for k in range(1, 9)))
    run("compare out groups.csv -o out --permutations 99")
    Path("out/template.nii.gz").write_text("mine")
    before = contents(Path("out"))
    said = run(f"{atlas_command} --iterations 3 -o out --overwrite".replace("--iterations 15", "")).err
    after = contents(Path("out"))
    assert after.keys() == before.keys()
    assert {name for name in before if before[name] != after[name]} == contents(atlas_folder).keys()
    assert "comparison.csv" in said.partition("out of date")[2]
    assert "out of date: template.nii.gz\n" in run("compare out groups.csv -o out --overwrite").err


@pytest.mark.parametrize("name", ["template.png", "report.html", "subjects.csv"])
def test_a_users_file_with_a_results_name_is_kept_and_stops_the_work(run, atlas_command, contents, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert f"{name} is not among diffeo's results" in run(f"{atlas_command} -o out --overwrite", 1).err
    assert contents(Path("out")) == {name: b"mine"}


def test_a_smaller_set_leaves_nothing_of_the_larger(run, atlas_folder, contents):
    run(f"sample {atlas_folder} -n 3 -o out")
    Path("out/sample-9.png").write_text("mine")
    run(f"sample {atlas_folder} -n 1 -o out --overwrite")
    assert sorted(contents(Path("out"))) == ["sample-1.png", "sample-9.png"]


def test_folders_of_moved_files_add_up(run, atlas_folder, blobs, contents):
    for folder, name in (("a", "one"), ("b", "one.more[1]")):
        diffeo.write(f"{folder}/{name}.png", diffeo.read(blobs / "blob1.png"))
        run(f"apply {atlas_folder} {folder} --subject 1 -o out")
    assert "--overwrite" in run(f"apply {atlas_folder} b --subject 2 -o out", 1).err
    run(f"apply {atlas_folder} a --subject 2 -o out --overwrite")
    assert sorted(contents(Path("out"))) == ["one.more[1].png", "one.png"]


def test_a_label_map_stays_one_without_options(run, atlas_folder):
    labels = (np.indices((20, 24)) // 5 * [[[500]], [[3]]]).sum(axis=0).astype(np.uint16)
    diffeo.write("labels.png", labels)
    run(f"apply {atlas_folder} labels.png --subject 1 -o moved.png")
    assert np.isin(diffeo.read("moved.png"), labels).all()


@pytest.mark.parametrize("steps", range(2, 8))
def test_a_stop_while_results_move_in_never_mixes_them(tmp_path, monkeypatch, contents, steps):
    def publish(names, text):
        with ResultFolder(tmp_path, "test", ["*.txt"], True) as folder, folder.publishing() as draft:
            for name in names:
                (draft / f"{name}.txt").write_text(text)

    def stopping(operation):
        def call(path, *arguments):
            if path.name != ".diffeo-lock" and next(remaining, None) is None:
                raise KeyboardInterrupt
            return operation(path, *arguments)

        return call

    publish("ab", "old")
    remaining = iter(range(steps))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in ("unlink", "replace", "rmdir", "rename"):
            patch.setattr(Path, name, stopping(getattr(Path, name)))
        publish("bc", "new")
    assert len({file.read_text() for file in tmp_path.glob("*.txt")}) <= 1
    with ResultFolder(tmp_path, "test", ["*.txt"], True):
        assert (tmp_path / record.NAME).exists()
    assert contents(tmp_path) == {"b.txt": b"new", "c.txt": b"new"}
