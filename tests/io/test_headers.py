"""A file that goes through `apply` comes out as the same file, and nothing private goes further."""

import nibabel
import numpy as np
import PIL.Image
import PIL.ImageCms
import pytest
import scipy.io
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import diffeo
from diffeo.spaces.affine import Pose

AFFINE = np.array([[2.0, 0, 0, -9], [0, 2, 0, 4], [0, 0, 3, 7], [0, 0, 0, 1]])


def moved(path, name=None, onto=None, shift=0.0, **options):
    """The file for a shift along x, after a stay in a .diffeo file."""
    diffeo.write(path.with_name("stay.diffeo"), diffeo.read(path))
    image = diffeo.read(path.with_name("stay.diffeo"))
    matrix = np.eye(image.ndim + 1)
    matrix[0, -1] = shift
    out = path.with_name(name or f"moved-{path.name}")
    diffeo.write(out, Pose(matrix).apply(image, onto, **options))
    return out


def nifti(path, values, affine=AFFINE, codes=(2, 0), edit=lambda header: None):
    file = nibabel.Nifti1Image(values, None)
    file.set_qform(affine, codes[1])
    file.set_sform(affine, codes[0])
    edit(file.header)
    nibabel.save(file, path)
    return path


def nrrd(path, values, *lines):
    sizes = " ".join(map(str, values.shape))
    start = ["NRRD0004", "type: uchar", f"dimension: {values.ndim}", f"sizes: {sizes}", "encoding: raw"]
    path.write_bytes("\n".join([*start, *lines, "\n"]).encode() + values.astype(np.uint8).tobytes("F"))
    return path


def test_nifti_keeps_its_timing_but_not_that_of_its_slices(tmp_path, rng):
    def edit(header):
        header.set_xyzt_units("mm", "msec")
        header["pixdim"][4], header["toffset"], header["slice_code"], header["descrip"] = 2500, 40, 1, b"Doe"

    out = moved(nifti(tmp_path / "a.nii", rng.random((4, 5, 6, 7), np.float32), edit=edit))
    header = nibabel.load(out).header
    assert (header.get_zooms(), header.get_xyzt_units()) == ((2, 2, 3, 2500), ("mm", "msec"))
    assert (header["toffset"], header["slice_code"]) == (40, 0)
    assert b"Doe" not in out.read_bytes() + (tmp_path / "stay.diffeo").read_bytes()


@pytest.mark.parametrize(
    ("intent", "options", "kept"),
    [
        (("t test", (12.0,), "T"), {}, True),
        (("label", (), ""), {}, True),
        (("label", (), ""), {"interpolation": "linear"}, False),
        (("symmetric matrix", (3.0,), ""), {}, False),
    ],
)
def test_an_intent_is_kept_while_it_is_true(tmp_path, rng, intent, options, kept):
    values = rng.integers(0, 999, (4, 5, 6), np.int16)
    path = nifti(tmp_path / "a.nii", values, edit=lambda header: header.set_intent(*intent))
    file = nibabel.load(moved(path, shift=0.6, **options))
    assert file.header.get_intent() == (intent if kept else ("none", (), ""))
    assert file.get_data_dtype() == (np.int16 if kept and intent[0] == "label" else np.float32)


def test_the_space_code_is_the_destination_s(tmp_path, rng):
    own, mni = (nifti(tmp_path / f"{c[0]}.nii", rng.random((4, 5, 6)), codes=c) for c in [(1, 1), (4, 3)])
    for path, onto, codes in [(mni, None, (4, 3)), (own, mni, (4, 3)), (mni, own, (1, 1))]:
        header = nibabel.load(moved(path, onto=onto and diffeo.read(onto).grid)).header
        assert (header["sform_code"], header["qform_code"]) == codes


@pytest.mark.parametrize("turn", [[90, 0, 0], [0, 90, 0], [2, 0, 0], [0, 0, 30], [50, -70, 20]])
@pytest.mark.parametrize("suffix", [".nii", ".nrrd", ".mgz"])
def test_a_single_slice_goes_back_to_its_place(tmp_path, rng, turn, suffix):
    affine, values = AFFINE.copy(), rng.random((8, 9, 1), np.float32)
    affine[:3, :3] = Rotation.from_rotvec(turn, degrees=True).as_matrix() @ AFFINE[:3, :3]
    path = nifti(tmp_path / "a.nii", values, affine)
    np.testing.assert_allclose(diffeo.read(path).grid.spacing, 2, rtol=1e-6)
    file = nibabel.load(moved(moved(path, f"b{suffix}"), "c.nii"))
    np.testing.assert_allclose(file.affine, affine, atol=1e-4)
    np.testing.assert_allclose(file.get_fdata(), values, atol=1e-4)


@pytest.mark.parametrize("view", [[0, 0, 0], [90, 0, 0], [0, 90, 0]])
def test_slices_that_nearly_coincide_do_so_in_their_worlds(tmp_path, view):
    """The second is tilted, and stored the other way round."""
    grids = []
    for tilt, steps in [([0, 0, 0], [1, 1, 3]), ([2, 2, 0], [-1, 1, 3])]:
        turn = Rotation.from_rotvec(view, degrees=True) * Rotation.from_rotvec(tilt, degrees=True)
        axes = turn.as_matrix() * steps
        affine = nibabel.affines.from_matvec(axes, [30, -20, 55] - axes @ [20, 20, 0])
        grids.append(diffeo.read(nifti(tmp_path / "a.nii", np.ones((41, 41, 1)), affine)).grid)
    np.testing.assert_allclose(
        grids[0].to_world([[0, 0], [40, 9]]), grids[1].to_world([[40, 0], [0, 9]]), atol=1e-4
    )


def test_oblique_slices_share_the_view_of_their_warp(tmp_path, rng):
    """One is nearest to axial and the other to coronal, where it would be upside down."""
    values, images = rng.random((21, 21, 1)), []
    for degrees in (-44, -46):
        axes = Rotation.from_rotvec([degrees, 0, 0], degrees=True).as_matrix()
        affine = nibabel.affines.from_matvec(axes, -axes @ [10, 10, 0])
        images.append(diffeo.read(nifti(tmp_path / "a.nii", values, affine)))
    assert np.linalg.det(images[0].grid.affine @ images[1].grid.affine) < 0
    still = Pose(np.eye(3)).between(images[0].grid, images[0].grid)
    np.testing.assert_allclose(still.apply(images[1]), images[0], atol=1e-4)


def test_spm_s_mat_file_places_an_analyze_image(tmp_path):
    nibabel.save(nibabel.AnalyzeImage(np.ones((4, 5, 6), np.int16), None), tmp_path / "a.hdr")
    scipy.io.savemat(tmp_path / "a.mat", {"mat": AFFINE}, format="4")
    # SPM counts from 1, in RAS.
    np.testing.assert_allclose(diffeo.read(tmp_path / "a.hdr").grid.to_world([0, 0, 0]), [7, -6, 10])


@pytest.mark.parametrize(("name", "shape"), [("a.mgz", (4, 5, 6)), ("a.mgh", (4, 5, 6, 2))])
def test_mgh_agrees_with_nibabel(tmp_path, rng, name, shape):
    affine, values = AFFINE[:, [0, 2, 1, 3]], rng.choice(np.int32([0, 17, 2035]), shape)
    file = nibabel.MGHImage(values, affine)
    file.header["tr"], file.header["te"] = 2300, 2.5
    nibabel.save(file, tmp_path / name)
    np.testing.assert_allclose(diffeo.read(tmp_path / name).grid.to_world([1, 2, 3]), [7, -10, 13], atol=1e-5)
    back = nibabel.load(moved(tmp_path / name))
    np.testing.assert_array_equal(back.dataobj, values)
    np.testing.assert_allclose(back.affine, affine, atol=1e-5)
    assert (back.header["tr"], back.header["te"], back.get_data_dtype()) == (2300, 2.5, ">i4")


@pytest.mark.parametrize(
    ("lines", "position"),
    [
        (
            ["space: RAS", "space directions: (10,0,0) (0,10,0) (0,0,20)", 'space units: "um" "um" "um"'],
            [-0.01, -0.02, 0.06],
        ),
        (["spacings: 1 1 2", 'units: "cm" "cm" "m"'], [10, 20, 6000]),
    ],
)
def test_nrrd_is_read_in_millimetres(tmp_path, lines, position):
    path = nrrd(tmp_path / "a.nrrd", np.ones((4, 5, 6)), *lines)
    np.testing.assert_allclose(diffeo.read(path).grid.to_world([1, 2, 3]), position)


def test_a_segmentation_stays_one_for_slicer(tmp_path, rng):
    values = rng.integers(0, 2, (2, 4, 5, 6))
    kept = [
        "kinds: list domain domain domain",
        "Segment0_Name:=Lébe",
        "Segment0_Color:=1 0 0.5",
        "Segment1_Layer:=1",
    ]
    stale = [
        "Segment0_Extent:=1 2 1 2 1 2",
        "Segmentation_ReferenceImageExtentOffset:=7 8 9",
        "Segmentation_ConversionParameters:=Reference image geometry|1;0;|&Smoothing factor|0.2|&",
        "PatientName:=Doe",
        "DWMRI_gradient_0000:=1 0 0",
    ]
    path = nrrd(
        tmp_path / "a.seg.nrrd",
        values,
        "space: LPS",
        "space directions: none (1,0,0) (0,1,0) (0,0,2)",
        *kept,
        *stale,
    )
    out = moved(path, onto=diffeo.Grid((7, 5, 6), spacing=[1, 1, 2]), shift=0.8)
    lines = set(out.read_bytes().partition(b"\n\n")[0].decode().splitlines())
    fresh = {
        "Segment0_Extent:=0 6 0 4 0 5",
        "Segmentation_ConversionParameters:=Smoothing factor|0.2|&",
    }
    assert {*kept, *fresh, "type: unsigned char"} <= lines and lines.isdisjoint(stale)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(str(out))).T[:, 1:5], values)
    assert b"Segment" not in moved(path, shift=0.5, interpolation="linear").read_bytes()


def test_a_fourth_axis_of_metaimage_stays_one(tmp_path, rng):
    image = sitk.GetImageFromArray(rng.random((7, 6, 5, 4), np.float32), isVector=False)
    image.SetSpacing([1, 2, 3, 0.5])
    sitk.WriteImage(image, str(tmp_path / "a.mha"))
    back = sitk.ReadImage(str(moved(tmp_path / "a.mha")))
    assert (back.GetSize(), back.GetSpacing()) == (image.GetSize(), image.GetSpacing())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_a_photograph_keeps_its_profile_and_its_dpi(tmp_path, rng, suffix):
    profile, exif = (
        PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes(),
        PIL.Image.Exif(),
    )
    exif[0x013B] = "Doe"
    picture = PIL.Image.fromarray(rng.integers(0, 256, (16, 24, 3), np.uint8))
    picture.save(tmp_path / f"a{suffix}", icc_profile=profile, dpi=(300, 150), exif=exif)
    out = moved(tmp_path / f"a{suffix}", interpolation="nearest")
    with PIL.Image.open(out) as back:
        assert back.info["icc_profile"] == profile
        np.testing.assert_allclose(np.array(back.info["dpi"], float), [300, 150], rtol=1e-3)
    assert b"Doe" not in out.read_bytes() + (tmp_path / "stay.diffeo").read_bytes()


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(".png", {}), (".png", {"transparency": 0}), (".bmp", {}), (".gif", {"optimize": False})],
)
@pytest.mark.parametrize("shares_a_colour", [False, True])
def test_an_indexed_picture_keeps_its_indices(tmp_path, rng, suffix, options, shares_a_colour):
    indices, palette = rng.choice(np.uint8([0, 3, 4, 255]), (9, 12)), rng.integers(0, 256, (256, 3), np.uint8)
    palette[1 + 3 * shares_a_colour] = palette[3]
    picture = PIL.Image.fromarray(indices)
    picture.putpalette(palette.tobytes())
    picture.save(tmp_path / f"a{suffix}", **options)
    with PIL.Image.open(moved(tmp_path / f"a{suffix}", shift=1.3)) as back:
        np.testing.assert_array_equal(np.array(back)[:, 1:], indices[:, :-1])
        assert back.getpalette() == palette.ravel().tolist()
        assert back.info.get("transparency") == options.get("transparency")


def test_what_is_derived_from_an_image_has_no_header():
    image = diffeo.Image(np.eye(8), diffeo.Grid((8, 8), header={"space": (4, 4)}), header={"labels": True})
    assert image.grid == diffeo.Grid((8, 8))
    assert (
        image.with_channels(image.channels()).header == Pose(np.eye(3)).jacobian_map(image.grid).header == {}
    )
    assert image.transformed(np.diag([2.0, 2, 1])).grid.header == {}
