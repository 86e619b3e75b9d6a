import csv
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import diffeo
from diffeo.io import deformetrica


def rows(path):
    with Path(path).open(newline="") as stream:
        return list(csv.DictReader(stream))


def column(path, name):
    return np.array([float(row[name]) for row in rows(path)])


def error(first, second):
    return np.mean((np.asarray(first, float) - np.asarray(second)) ** 2)


def test_atlas_writes_what_python_finds(atlas_folder, blobs, contents):
    assert sorted(contents(atlas_folder)) == [
        "atlas.diffeo", "descriptors.csv", "report.html", "subjects.csv", "template.png"
    ]  # fmt: skip
    expected = diffeo.build_atlas(blobs, sparsity=0, scale=5, iterations=15)
    np.testing.assert_array_equal(diffeo.read(atlas_folder / "atlas.diffeo").params, expected.params)
    table = [[*row.values()] for row in rows(atlas_folder / "descriptors.csv")]
    assert [row[0] for row in table] == [f"blob{k}" for k in range(1, 9)]
    np.testing.assert_array_equal(np.array([row[1:] for row in table], np.float32), expected.descriptors)
    assert error(diffeo.read(atlas_folder / "template.png"), np.clip(expected.template, 0, 255)) < 0.25


def test_encode_and_sample(run, atlas_folder, blobs):
    atlas, subject = diffeo.read(atlas_folder / "atlas.diffeo"), diffeo.read(blobs / "blob2.png")
    run(f"encode {atlas_folder} {blobs}/blob2.png -o new --typicality scores.csv")
    ((name, *params),) = (row.values() for row in rows("new/descriptors.csv"))
    decoded = atlas.decode(np.array(params, float).reshape(atlas.space.shape))
    assert name == "blob2" and error(decoded, subject) < 0.1 * error(atlas.template, subject)
    assert 0 <= column("scores.csv", "typicality")[0] <= 1
    run(f"sample {atlas_folder}/atlas.diffeo -n 12 -o drawn")
    run(f"sample {atlas_folder}/atlas.diffeo -n 2 --seed 3 -o drawn --overwrite")
    for found, expected in zip(diffeo.read_many("drawn"), atlas.sample(2, rng=3), strict=True):
        assert error(found, np.clip(expected, 0, 255)) < 0.25


def test_compare_matches_labels_by_name(run, atlas_folder):
    Path("groups.csv").write_text(
        "File;Age;Kind\n" + "".join(f"blob{k}.png;{k};{k > 4}\n" for k in range(8, 0, -1))
    )
    assert "Age, Kind" in run(f"compare {atlas_folder} groups.csv -o out", 1).err
    run(f"compare {atlas_folder} groups.csv --column kind -o out")
    assert column("out/comparison.csv", "p_value")[0] == pytest.approx(2 / 70, abs=0.01)
    assert diffeo.read("out/p-values.tif").array.min() < 0.05


def test_an_atlas_hands_over_its_warps(run, atlas_folder):
    atlas = diffeo.read(atlas_folder / "atlas.diffeo")
    run(f"momenta {atlas_folder}/atlas.diffeo -o out")
    np.testing.assert_array_equal(deformetrica.read_momenta("out/Momenta.txt"), atlas.params[..., ::-1])
    np.testing.assert_array_equal(np.loadtxt("out/ControlPoints.txt"), atlas.space.control_points[:, ::-1])
    assert "--subject" in run(f"jacobian {atlas_folder}/atlas.diffeo -o j.tif", 1).err
    run(f"jacobian {atlas_folder}/atlas.diffeo --subject blob3 -o j.tif")
    np.testing.assert_array_equal(diffeo.read("j.tif"), atlas.warps[2].jacobian_map())
    run(f"animate {atlas_folder} -o mode.gif")
    assert PIL.Image.open("mode.gif").n_frames > 5


def test_a_folder_with_an_atlas_and_a_warp_stands_for_the_atlas(run, atlas_folder):
    shutil.copytree(atlas_folder, "both")
    diffeo.write("both/warp.diffeo", diffeo.read("both/atlas.diffeo").warps[0])
    run("sample both -n 2 -o drawn")
    assert len([*Path("drawn").glob("sample-*")]) == 2
    assert "--subject" in run("export both -o field.nii.gz", 1).err
    assert "atlas.diffeo: atlas" in run("info both").out


def test_a_folder_goes_to_the_template_by_each_subjects_warp(run, atlas_folder, blobs):
    atlas = diffeo.read(atlas_folder / "atlas.diffeo")
    for name in ("blob7", "blob2"):
        diffeo.write(f"maps/{name}.png", (diffeo.read(blobs / f"{name}.png").array > 100).astype(np.uint8))
    assert "--inverse" in run(f"apply {atlas_folder} maps --labels -o out", 1).err
    run(f"apply {atlas_folder} maps --labels --inverse -o out")
    for name, k in [("blob7", 6), ("blob2", 1)]:
        expected = atlas.warps[k].inverse.apply(diffeo.read(f"maps/{name}.png"), interpolation="labels")
        np.testing.assert_array_equal(diffeo.read(f"out/{name}.png"), expected)
    assert "--overwrite" in run(f"apply {atlas_folder} maps --inverse -o out", 1).err
    assert "holds the subjects" in run(f"apply {atlas_folder} maps --inverse -o maps --overwrite", 1).err


def test_register_then_apply_and_export(run, blobs):
    moving, fixed = diffeo.read(blobs / "blob1.png"), diffeo.read(blobs / "blob8.png")
    run(f"register {blobs}/blob1.png {blobs}/blob8.png --space lddmm --loss ssd --align rigid -o out")
    warp, warped = diffeo.read("out/warp.diffeo"), diffeo.read("out/warped.png")
    assert error(warped, fixed) < 0.05 * error(moving, fixed)
    run(f"apply out/warp.diffeo {blobs}/blob1.png -o again.png")
    np.testing.assert_array_equal(diffeo.read("again.png"), warped)
    run(f"apply out/warp.diffeo {blobs}/blob8.png --inverse -o back.png")
    assert error(diffeo.read("back.png"), moving) < 0.05 * error(moving, fixed)

    np.save("labels.npy", np.where(moving.array > 100, 7, 2))
    run("apply out/warp.diffeo labels.npy --labels -o moved.npy")
    assert set(np.load("moved.npy").flat) == {2, 7}
    assert np.mean((np.load("moved.npy") == 7) == (fixed.array > 100)) > 0.97

    Path("points.csv").write_text("x,y\n18,10\n12,6\n")
    run("export out/warp.diffeo -o field.nii.gz")
    run("export out/warp.diffeo --inverse -o inverse.nrrd")
    for options in ("out/warp.diffeo", "field.nii.gz", "inverse.nrrd --inverse"):
        run(f"apply {options} points.csv -o moved.csv --overwrite")
        np.testing.assert_allclose(diffeo.read("moved.csv"), warp([[18, 10], [12, 6]]), atol=0.1)
    run(f"animate out/warp.diffeo {blobs}/blob1.png --times -1 2 -o warp.gif")
    assert PIL.Image.open("warp.gif").n_frames > 5


def test_landmarks_from_a_table_and_from_tps_meet_on_their_pictures(run, blobs):
    moving, fixed = (
        np.array([[18, 9], [12, 6], [6, 9], [12, 14]]),
        np.array([[16, 9], [12, 4], [8, 9], [12, 15]]),
    )
    diffeo.write("a.csv", diffeo.Shape(moving))
    Path("b.tps").write_text("LM=4\n" + "".join(f"{x} {19 - y}\n" for x, y in fixed) + "SCALE=0.01\n")
    run(f"register {blobs}/blob1.png {blobs}/blob8.png --landmarks a.csv b.tps --space lddmm -o out")
    np.testing.assert_allclose(diffeo.read("out/warp.diffeo")(moving), fixed, atol=0.7)


def test_an_atlas_of_a_table_of_series(run):
    times = np.linspace(0, 1, 50)
    curves = [np.exp(-(((times - centre) / 0.1) ** 2)) for centre in (0.4, 0.6, 0.5, 0.45, 0.55)]
    np.savetxt("curves.csv", np.c_[times, *curves], delimiter=",", header="time,a,=b,c,d,e", comments="")
    run("atlas curves.csv -o out")
    assert [row["name"] for row in rows("out/descriptors.csv")] == ["a", "'=b", "c", "d", "e"]
    assert error(diffeo.read("out/template.csv"), curves[2]) < 0.1 * error(np.mean(curves, axis=0), curves[2])
    run("apply out curves.csv --inverse -o aligned.csv")
    assert np.var(diffeo.read_many("aligned.csv"), axis=0).mean() < 0.1 * np.var(curves, axis=0).mean()


def test_posterior_of_landmarks(run, rng):
    points = rng.uniform(0, 10, (12, 2))
    diffeo.write("a.csv", diffeo.Shape(points))
    diffeo.write("b.csv", diffeo.Shape(points + 0.5 * np.sin(points[:, ::-1] / 3)))
    run(
        "posterior a.csv b.csv --space lddmm --scale 6 --noise-variance 0.0025 "
        "--draws 30 --warmup 30 --chains 2 -o out"
    )
    assert diffeo.read("out/posterior.diffeo").params.shape[:2] == (2, 30)
    assert error(diffeo.read("out/mean.csv"), diffeo.read("b.csv")) < 0.01
    assert 0.005 < column("out/uncertainty.csv", "uncertainty").mean() < 0.2


def test_monotone_and_distribution(run, rng):
    x, noise = rng.random(300), rng.normal(0, 0.05, 300)
    np.savetxt("a.csv", np.c_[noise, 1 - x**2 + noise, x], delimiter=",", header="noise,out,in", comments="")
    assert "falls" in run("monotone a.csv --x in --y out -o out").out
    np.testing.assert_allclose(column("out/curve.csv", "y"), 1 - column("out/curve.csv", "x") ** 2, atol=0.06)
    run("distribution a.csv --column noise --draws 500 -o out")
    assert np.trapezoid(column("out/distribution.csv", "pdf"), column("out/distribution.csv", "x")) > 0.99
    assert column("out/draws.csv", "x").std() == pytest.approx(0.05, rel=0.2)


def test_augment_keeps_classes_and_label_maps_together(run, blobs):
    for k, image in enumerate(diffeo.read_many(blobs)):
        diffeo.write(f"{'wide' if k < 4 else 'tall'}/{image.name}.png", image)
        diffeo.write(f"maps/{image.name}.png", (image.array > 100).astype(np.uint8))
    run("augment wide tall --label-maps maps --space lddmm -n 5 -o out")
    assert len(rows("out/examples.csv")) == 5
    for row in rows("out/examples.csv"):
        image, labels = (
            diffeo.read(f"out/{row['file']}".replace("example", stem)).array for stem in ("example", "labels")
        )
        assert np.mean((image > 100) == labels) > 0.97
        assert (labels.any(axis=0).sum() > labels.any(axis=1).sum()) == (row["class"] == "wide")


def test_info(run, atlas_folder, blobs):
    text = run(f"info {blobs}/blob1.png {blobs} {atlas_folder}/atlas.diffeo").out
    assert all(fact in text for fact in ("shape: 20, 24", "8 subjects", "subjects: 8", "LDDMM"))


def test_the_demo_never_takes_a_folder_that_exists(run, monkeypatch):
    build = diffeo.build_atlas

    def shortened(digits, **options):
        assert np.shape(digits) == (200, 28, 28)
        return build(digits, sparsity=0, iterations=8, **options)

    monkeypatch.setattr(diffeo, "build_atlas", shortened)
    Path("demo").mkdir()
    assert "demo-2" in run("demo").out
    assert diffeo.read("demo-2/template.png").array.max() > 200


def test_help_loads_no_compiler():
    code = "import sys, diffeo.cli; diffeo.cli.main(['atlas', '--help']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert "--max-points" in words and not {"numba", "scipy", "matplotlib", "nibabel"} & set(words)


def test_floats_that_are_moved_onto_a_picture_are_not_rounded(run, blobs):
    moving = diffeo.read(blobs / "blob1.png")
    diffeo.write("moving.tif", moving.replace(array=moving.array.astype(np.float32) / 7))
    run(f"register moving.tif {blobs}/blob2.png --iterations 5 -o out")
    expected = diffeo.read("out/warp.diffeo").apply(diffeo.read("moving.tif"))
    np.testing.assert_array_equal(diffeo.read("out/warped.tif"), expected)
