"""Files that ITK places otherwise than diffeo, and fields in the conventions of other programs."""

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
import tifffile
from scipy.ndimage import gaussian_filter

import diffeo
from diffeo.errors import InputError
from diffeo.spaces.affine import Pose

SFORM = np.array([[2.0, 0, 0, -9], [0, 2, 0, 4], [0, 0, 2, 7], [0, 0, 0, 1]])
SHEAR = np.eye(4) + 0.2 * np.eye(4, k=1)


def texture(rng, shape):
    values = gaussian_filter(rng.normal(size=shape), 1.5)
    return np.uint8(255 * (values - values.min()) / np.ptp(values))


def nifti(path, values, sform=SFORM, codes=(2, 0), qform=SFORM, intent=(0,), name=""):
    file = nibabel.Nifti1Image(values, None)
    file.set_qform(qform, codes[1])
    file.set_sform(sform, codes[0])
    file.header["intent_code"], file.header["intent_name"] = *intent, name
    nibabel.save(file, path)
    return path


def write(kind, folder, rng, k):
    """The kth file of a pair. The two differ in what ITK makes of them."""
    path, flat, solid = folder / f"{k}.{kind.split()[-1]}", texture(rng, (20, 24)), texture(rng, (10, 12, 14))
    qform = np.array([[0, -2, 0, 30 * k], [2, 0, 0, -20], [0, 0, 2, 10], [0, 0, 0, 1]])
    match kind:
        case "jpg" | "png" | "tif":
            PIL.Image.fromarray(flat).save(path, dpi=(72, 100 + 200 * k))
        case "itk png":
            image = sitk.GetImageFromArray(flat)
            image.SetSpacing([0.5, 2.0 + k])
            sitk.WriteImage(image, str(path))
        case "stack tif":
            tifffile.imwrite(
                path, solid, imagej=True, resolution=(2, 2), metadata={"axes": "ZYX", "spacing": 1}
            )
        case "aligned nii" | "scanner nii":
            nifti(path, solid, codes=(1 + (kind == "aligned nii"), 1), qform=qform)
        case "sheared nii":
            nifti(path, solid, SHEAR @ SFORM, (1, 1), qform)
        case "rescaled nii":
            nifti(path, solid, np.diag([1.2, 1, 1, 1]) @ SFORM)
        case "nrrd":
            fields = "type: uchar\ndimension: 3\nsizes: 14 12 10\nencoding: raw\nspace: LPS\n"
            place = 'space directions: (900,0,0) (0,900,0) (0,0,900)\nspace units: "um" "um" "um"\n'
            path.write_bytes(f"NRRD0004\n{fields}{place}\n".encode() + solid.tobytes())
    return path


@pytest.mark.parametrize(
    "kind",
    [
        "jpg",
        "png",
        "itk png",
        "tif",
        "stack tif",
        "aligned nii",
        "scanner nii",
        "sheared nii",
        "rescaled nii",
        "nrrd",
    ],
)
def test_itk_reproduces_the_warp_from_the_original_files(tmp_path, rng, kind):
    paths = [write(kind, tmp_path, rng, k) for k in range(2)]
    moving, fixed = map(diffeo.read, paths)
    matrix = np.eye(fixed.ndim + 1)
    matrix[:-1] += rng.normal(0, 0.03, matrix[:-1].shape)
    diffeo.write(tmp_path / "warp.diffeo", Pose(matrix).between(moving.grid, fixed.grid))
    warp = diffeo.read(tmp_path / "warp.diffeo")
    diffeo.export_itk(tmp_path / "field.nii", warp)
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage(str(tmp_path / "field.nii")))
    theirs = sitk.Resample(*(sitk.ReadImage(str(path), sitk.sitkFloat32) for path in paths), transform)
    theirs, ours = sitk.GetArrayFromImage(theirs), warp.apply(moving, outside=0).array
    imported = diffeo.import_itk(tmp_path / "field.nii")
    again = imported.apply(moving, fixed.grid, outside=0).array
    assert np.mean(ours > 0) > 0.7
    for found in (theirs if fixed.grid.frame == "picture" else theirs.T, again):
        assert np.mean(np.abs(found - ours) > 0.05) < 0.005
    diffeo.export_itk(tmp_path / "again.nii", imported, fixed)
    fields = [nibabel.load(tmp_path / name).get_fdata() for name in ("field.nii", "again.nii")]
    np.testing.assert_allclose(*fields, atol=2e-3, rtol=1e-4)


def test_what_itk_cannot_place_is_refused(tmp_path, rng):
    exif, solid = PIL.Image.Exif(), texture(rng, (6, 7, 8))
    exif[0x0112] = 6
    PIL.Image.fromarray(solid[0]).save(tmp_path / "a.jpg", exif=exif)
    nibabel.save(nibabel.Spm2AnalyzeImage(solid, SFORM), tmp_path / "a.hdr")
    for path, cause in [
        (tmp_path / "a.jpg", "orientation tag"),
        (tmp_path / "a.hdr", r"\.mat file"),
        (nifti(tmp_path / "a.nii", solid, SHEAR @ SFORM), "sheared"),
        (nifti(tmp_path / "b.nii", solid[..., :1], SFORM[[0, 2, 1, 3]]), "not axial"),
    ]:
        image = diffeo.read(path)
        with pytest.raises(InputError, match=cause):
            diffeo.export_itk(tmp_path / "field.nrrd", Pose(np.eye(image.ndim + 1)), image)


def positions():
    """Where each voxel comes from, in RAS: 3 mm to the right, and 1 mm up."""
    indices = np.moveaxis(np.indices((6, 7, 8)), 0, -1)
    return np.float32(nibabel.affines.apply_affine(SFORM, indices) + np.array([3, 0, 1]))[:, :, :, None]


def test_spm_s_fields_hold_positions(tmp_path):
    path = nifti(tmp_path / "y_a.nii", positions(), intent=(1007,), name="Mapping")
    for warp in (diffeo.read(path), diffeo.import_itk(path)):
        np.testing.assert_allclose(warp.inverse([[5.0, -8, 10]]), [[2, -8, 11]], atol=1e-5)


@pytest.mark.parametrize(
    ("values", "intent", "name", "cause"),
    [
        (np.ones((6, 7, 8, 3), np.float32), 2006, "", "FSL"),
        (np.ones((6, 7, 8, 3), np.float32), 2007, "", "FSL"),
        (np.ones((6, 7, 8, 3), np.float32), 0, "", "series of volumes"),
        (np.ones((6, 7, 8, 1, 3), np.float32), 1007, "NREG_TRANS", "NiftyReg"),
        (positions(), 1007, "", "positions"),
    ],
)
def test_fields_of_other_conventions_are_refused(tmp_path, values, intent, name, cause):
    with pytest.raises(InputError, match=rf"a\.nii.*{cause}"):
        diffeo.import_itk(nifti(tmp_path / "a.nii", values, intent=(intent,), name=name))
