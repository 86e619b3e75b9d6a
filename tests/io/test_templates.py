"""The template that an atlas writes: where it lies, how it is calibrated, and what it must not hold."""

import zipfile

import numpy as np
import PIL.Image
import pytest
import tifffile

import diffeo
from diffeo.cli import main

nibabel, sitk = pytest.importorskip("nibabel"), pytest.importorskip("SimpleITK")


def run(*words):
    assert main([str(word) for word in words]) == 0


def blobs(shape, seed):
    places, rng = np.moveaxis(np.indices(shape), 0, -1) / shape, np.random.default_rng(seed)
    centres = np.array([[0.5, 0.5, 0.5], [0.35, 0.6, 0.45]])[:, : len(shape)]
    offsets = places[..., None, :] - centres - rng.normal(0, 0.02, centres.shape)
    return (np.exp(-(offsets**2).sum(axis=-1) / [0.03, 0.01]) @ [120, 100]).astype(np.float32)


def save_photograph(stem, seed):
    PIL.Image.fromarray(blobs((24, 30), seed).astype(np.uint8)).save(f"{stem}.jpg", dpi=(72, 72))


def save_stack(stem, seed):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 0.6}
    tifffile.imwrite(
        f"{stem}.tif", blobs((10, 20, 16), seed), imagej=True, resolution=(5, 5), metadata=metadata
    )


def save_micrometres(stem, seed):
    header = (
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 16 20 10\nendian: little\nencoding: raw\n"
        "space: LPS\nspace directions: (500,0,0) (0,500,0) (0,0,500)\nspace origin: (0,0,0)\n"
        'space units: "um" "um" "um"\n\n'
    )
    stem.with_suffix(".nrrd").write_bytes(header.encode() + blobs((10, 20, 16), seed).astype("<f4").tobytes())


def atlas_of(folder, save, *options):
    (folder / "in").mkdir()
    for seed in range(3):
        save(folder / "in" / f"s{seed}", seed)
    run("atlas", folder / "in", "-o", folder / "out", "--iterations", 2, "--sparsity", 0, *options)
    return next((folder / "out").glob("template.*")), next((folder / "in").glob("s1.*"))


@pytest.mark.parametrize(
    ("save", "align"),
    [
        (save_photograph, "none"),
        (save_photograph, "rigid"),
        (save_stack, "rigid"),
        (save_micrometres, "none"),
    ],
)
def test_itk_takes_a_subject_onto_the_written_template(tmp_path, save, align):
    template, subject = atlas_of(tmp_path, save, "--align", align)
    which, moved = ("--subject", "s1", "--inverse"), tmp_path / f"moved{template.suffix}"
    run("apply", tmp_path / "out", subject, *which, "--onto", template, "-o", moved)
    ours = sitk.ReadImage(moved, sitk.sitkFloat32)
    for k, reference in enumerate([(), ("--reference", template)]):
        run("export", tmp_path / "out", *which, *reference, "-o", tmp_path / f"{k}.nrrd")
        field = sitk.DisplacementFieldTransform(
            sitk.ReadImage(tmp_path / f"{k}.nrrd", sitk.sitkVectorFloat64)
        )
        theirs = sitk.Resample(sitk.ReadImage(subject, sitk.sitkFloat32), sitk.ReadImage(template), field)
        inside = (slice(2, -2),) * ours.GetDimension()
        np.testing.assert_allclose(
            sitk.GetArrayFromImage(theirs)[inside], sitk.GetArrayFromImage(ours)[inside], atol=0.51
        )
    if save is save_stack:
        with tifffile.TiffFile(template) as file:
            assert (*file.pages[0].resolution, file.imagej_metadata["spacing"]) == pytest.approx((5, 5, 0.6))


@pytest.mark.parametrize(("codes", "expected"), [((4, 4, 4), 4), ((4, 1, 1), 2)])
def test_a_template_has_the_space_that_its_subjects_share(tmp_path, codes, expected):
    def save(stem, seed):
        file = nibabel.Nifti1Image(blobs((24, 30), seed), None)
        file.set_sform(np.eye(4), codes[seed])
        nibabel.save(file, f"{stem}.nii")

    assert nibabel.load(atlas_of(tmp_path, save, "--align", "rigid")[0]).header["sform_code"] == expected


def test_a_template_goes_to_each_slice_s_own_height(tmp_path):
    def save(stem, seed):
        affine = nibabel.affines.from_matvec(np.eye(3), [0, 0, 7 * seed])
        nibabel.save(nibabel.Nifti1Image(blobs((24, 30), seed)[..., None], affine), f"{stem}.nii")

    template, subject = atlas_of(tmp_path, save)
    run("apply", tmp_path / "out", template, "--subject", "s1", "-o", tmp_path / "moved.nii")
    np.testing.assert_allclose(nibabel.load(tmp_path / "moved.nii").affine, nibabel.load(subject).affine)


def test_a_starting_mesh_loses_its_holes_and_its_subject_s_values(rng, tmp_path):
    points = np.vstack([np.eye(3), -np.eye(3)])
    cells = [[a, b, c] for a in (0, 3) for b in (1, 4) for c in (2, 5)]
    subjects = [diffeo.Shape(points + rng.normal(0, 0.02, points.shape), cells) for _ in range(3)]
    points[0] = np.nan
    start = diffeo.Shape(points, cells, field_data={"patient": ["Private"]}, header={"title": "Private"})
    atlas = diffeo.build_atlas(subjects, template=start, loss="landmarks", align="none", iterations=2)
    assert atlas.template.present.all() and not atlas.template.field_data
    diffeo.write(tmp_path / "atlas.diffeo", atlas)
    with zipfile.ZipFile(tmp_path / "atlas.diffeo") as file:
        assert not any(b"Private" in file.read(name) for name in file.namelist())
