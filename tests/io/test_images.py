import struct
import zlib

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import diffeo
from diffeo.errors import InputError, LimitError

MEDICAL = [".nii", ".nii.gz", ".hdr", ".nrrd", ".nhdr", ".mha", ".mhd"]


def oblique(shape):
    affine = np.eye(len(shape) + 1)
    turn = Rotation.from_rotvec([0.2, -0.3, 0.4] if len(shape) == 3 else [0, 0, 0.4]).as_matrix()
    affine[:-1, :-1] = turn[: len(shape), : len(shape)] * [-1.5, 0.8, 2.0][: len(shape)]
    affine[:-1, -1] = [12, -30, 7][: len(shape)]
    return diffeo.Grid(shape, affine, frame="lps")


def png(path, rows, colour_type, size=None):
    """A 16-bit PNG, written without the library that reads it."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", *(size or rows.shape[1::-1]), 16, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    )
    return path


@pytest.mark.parametrize("suffix", MEDICAL)
@pytest.mark.parametrize("shape", [(6, 7, 5), (6, 7)])
def test_medical_files_agree_with_itk(tmp_path, rng, suffix, shape):
    image, path = diffeo.Image(rng.random(shape, np.float32), oblique(shape)), tmp_path / f"scan{suffix}"
    diffeo.write(path, image)
    theirs, index = sitk.ReadImage(str(path)), (4, 2, 3)[: len(shape)]
    assert theirs[index] == image.array[index]
    np.testing.assert_allclose(
        theirs.TransformIndexToPhysicalPoint(index), image.grid.to_world(index), atol=1e-4
    )
    sitk.WriteImage(theirs, str(tmp_path / f"again{suffix}"))
    ours = diffeo.read(tmp_path / f"again{suffix}")
    np.testing.assert_array_equal(ours, image)
    np.testing.assert_allclose(ours.grid.affine, image.grid.affine, atol=1e-4)
    assert (ours.name, ours.grid.frame) == ("again", "lps")


@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd", ".tif", ".npy", ".npz", ".diffeo"])
@pytest.mark.parametrize("shape", [(6, 7), (6, 7, 5)])
@pytest.mark.parametrize("channels", [(), (2,), (3,)])
def test_values_and_channels_come_back(tmp_path, rng, suffix, shape, channels):
    image = diffeo.Image(
        rng.integers(-99, 99, shape + channels, np.int16), channel_axis=-1 if channels else None
    )
    diffeo.write(tmp_path / f"a{suffix}", image)
    back = diffeo.read(tmp_path / f"a{suffix}")
    assert (back.grid.shape, back.array.dtype) == (shape, np.int16)
    np.testing.assert_array_equal(back, image)


def test_a_picture_keeps_its_world_through_a_medical_file(tmp_path, rng):
    values = rng.integers(0, 256, (6, 9), np.uint8)
    diffeo.write(tmp_path / "a.png", diffeo.Image.picture(values))
    sitk.WriteImage(sitk.ReadImage(str(tmp_path / "a.png")), str(tmp_path / "a.mha"))
    diffeo.write(tmp_path / "b.png", diffeo.read(tmp_path / "a.mha"))
    back = diffeo.read(tmp_path / "b.png")
    np.testing.assert_array_equal(back, values)
    assert back.grid.to_world([2, 7]).tolist() == [7, 2]


def test_nifti_in_metres_is_read_in_millimetres(tmp_path):
    file = nibabel.Nifti1Image(np.ones((3, 4, 5), np.uint8), np.diag([0.002, 0.002, 0.003, 1]))
    file.header.set_xyzt_units("meter")
    nibabel.save(file, tmp_path / "a.nii")
    np.testing.assert_allclose(
        diffeo.read(tmp_path / "a.nii").grid.affine, np.diag([-2, -2, 3, 1]), atol=1e-6
    )


@pytest.mark.parametrize(("colour_type", "channels"), [(0, ()), (4, (2,)), (2, (3,)), (6, (4,))])
def test_sixteen_bit_png_keeps_every_bit(tmp_path, rng, colour_type, channels):
    values = rng.integers(0, 2**16, (5, 7, *channels))
    np.testing.assert_array_equal(diffeo.read(png(tmp_path / "a.png", values, colour_type)), values)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_pictures_are_turned_upright(tmp_path, rng, suffix):
    values, exif = rng.integers(0, 256, (5, 7), np.uint8), PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(values).save(tmp_path / f"a{suffix}", exif=exif)
    np.testing.assert_array_equal(diffeo.read(tmp_path / f"a{suffix}"), np.rot90(values, -1))


def test_opaque_alpha_is_dropped(tmp_path, rng):
    values = rng.integers(0, 256, (5, 7, 3), np.uint8)
    PIL.Image.fromarray(values).convert("RGBA").save(tmp_path / "a.png")
    np.testing.assert_array_equal(diffeo.read(tmp_path / "a.png"), values)


def test_floats_become_grey_levels_or_are_refused(tmp_path):
    ramp = np.linspace(0, 1, 36).reshape(6, 6)
    for values in (ramp, 255 * ramp):
        diffeo.write(tmp_path / "a.png", values)
        np.testing.assert_allclose(diffeo.read(tmp_path / "a.png"), 255 * ramp, atol=0.5)
    for values in (3 * ramp, ramp - 100, ramp * np.nan):
        with pytest.raises(InputError, match=r"a\.png.*\.tif"):
            diffeo.write(tmp_path / "a.png", values)


@pytest.mark.parametrize(
    "suffix", [".png", ".jpg", ".tif", ".nii", ".nii.gz", ".nrrd", ".mha", ".npy", ".npz"]
)
def test_truncated_files_are_refused_by_name(tmp_path, rng, suffix):
    path = tmp_path / f"cut{suffix}"
    diffeo.write(path, rng.integers(0, 256, (64, 64), np.uint8))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=r"cut\..*truncated"):
        diffeo.read(path)


def test_headers_that_claim_huge_images_are_refused(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(99))
    with (tmp_path / "a.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(
            stream, {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
        )
    (tmp_path / "a.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n0"
    )
    png(tmp_path / "a.png", np.ones((2, 2)), 0, size=(90000, 90000))
    for path in tmp_path.iterdir():
        with pytest.raises(LimitError, match="limit"):
            diffeo.read(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with pytest.raises(InputError, match="pickled"):
        diffeo.read(tmp_path / "a.npy")


def test_numpy_stacks_and_archives(tmp_path, rng):
    stack = rng.random((3, 8, 2))
    np.savez(tmp_path / "a.npz", hands=stack, ages=[1, 2, 3])
    with pytest.raises(InputError, match="hands, ages"):
        diffeo.read_many(tmp_path / "a.npz")
    shapes = diffeo.read_many(tmp_path / "a.npz", sheet="hands")
    np.testing.assert_array_equal([shape.points for shape in shapes], stack)


def test_public_files_match_other_readers(data_folder):
    formats = data_folder / "formats"
    for path in (formats / "nifti").iterdir():
        image, theirs = diffeo.read(path), nibabel.load(path)
        np.testing.assert_allclose(image.array.squeeze(), theirs.get_fdata().squeeze(), rtol=1e-6)
        expected = (theirs.affine @ [1, 2, 1, 1])[:3] * [-1, -1, 1]
        if path.name.startswith("minimal"):  # It states no orientation, so readers differ.
            expected = sitk.ReadImage(str(path)).TransformIndexToPhysicalPoint((1, 2, 1))
        np.testing.assert_allclose(image.grid.to_world([1, 2, 1]), expected, atol=1e-3)
    for name in ("basn0g16", "ibasn0g16", "basn2c16", "basn6a16"):
        path = formats / f"png/{name}.png"
        np.testing.assert_array_equal(diffeo.read(path), sitk.GetArrayFromImage(sitk.ReadImage(str(path))))
    upright = diffeo.read(formats / "jpeg/hopper.jpg").array.astype(float)
    for path in (formats / "jpeg").glob("hopper_*"):
        assert np.abs(diffeo.read(path).array - upright).mean() < 8
