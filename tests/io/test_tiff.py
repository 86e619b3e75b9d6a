import numpy as np
import PIL.Image
import pytest
import tifffile

import diffeo
from diffeo.cli.writing import in_type_of
from diffeo.errors import InputError
from diffeo.spaces.affine import Pose

SIZES = {"T": 2, "Z": 5, "C": 3, "Y": 6, "X": 7, "S": 3}


def noise(rng, axes, dtype=np.uint16):
    return rng.integers(0, 250, [SIZES[letter] for letter in axes]).astype(dtype)


def through_apply(path):
    """The file that the command writes for a warp that moves nothing."""
    image, out = diffeo.read(path), path.with_name("moved.tif")
    diffeo.write(out, in_type_of(Pose(np.eye(image.ndim + 1)).apply(image), image))
    return tifffile.TiffFile(out)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits"])
@pytest.mark.parametrize(("axes", "dtype"), [("YXS", "<u2"), ("YX", ">f4"), ("ZYX", ">i2"), ("SYX", "u1")])
def test_compression_changes_nothing(tmp_path, rng, compression, axes, dtype):
    values = (noise(rng, axes) * 101).astype(dtype)
    tifffile.imwrite(
        tmp_path / "a.tif",
        values,
        photometric="rgb" if "S" in axes else "minisblack",
        planarconfig="separate" if axes == "SYX" else None,
        compression=compression,
        predictor=compression == "zlib" or None,
        byteorder=">" if ">" in dtype else "<",
    )
    image = diffeo.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(image, np.moveaxis(values, 0, -1) if axes == "SYX" else values)
    assert (image.array.dtype, image.n_channels) == (values.dtype.newbyteorder("="), 3 if "S" in axes else 1)


@pytest.mark.parametrize("dialect", ["ome", "imagej"])
@pytest.mark.parametrize("axes", ["CYX", "TYX", "ZCYX", "TZYX", "TZCYX", "ZYXS"])
def test_channels_and_times_are_no_slices_and_come_back(tmp_path, rng, dialect, axes):
    values = noise(rng, axes, np.uint8)
    options = {dialect: True, "photometric": "rgb" if "S" in axes else "minisblack"}
    tifffile.imwrite(tmp_path / "a.tif", values, metadata={"axes": axes}, compression="lzw", **options)
    space = [axes.index(letter) for letter in "ZYX" if letter in axes]
    expected = np.moveaxis(values, space, range(len(space)))
    image = diffeo.read(tmp_path / "a.tif")
    np.testing.assert_array_equal(image, expected.reshape(*expected.shape[: len(space)], -1))
    with through_apply(tmp_path / "a.tif") as file:
        assert (file.series[0].kind, file.series[0].axes) == (dialect, axes)
        np.testing.assert_array_equal(file.asarray(), values)


def test_ome_calibration_is_read_and_kept(tmp_path, rng):
    sizes = {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.3, "PhysicalSizeZ": 2000, "PhysicalSizeZUnit": "nm"}
    facts = {"axes": "TZCYX", "TimeIncrement": 1.5, "Channel": {"Name": ["DAPI", "GFP", "Cy5"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", noise(rng, "TZCYX"), metadata=sizes | facts | {"Name": "Ann"})
    np.testing.assert_allclose(diffeo.read(tmp_path / "a.ome.tif").grid.to_world([1, 2, 4]), [4, 2, 10])
    with through_apply(tmp_path / "a.ome.tif") as file:
        pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert "Ann" not in file.ome_metadata
    np.testing.assert_allclose([pixels[f"PhysicalSize{axis}"] for axis in "XYZ"], [0.2, 0.3, 2])
    assert (pixels["PhysicalSizeZUnit"], pixels["TimeIncrement"]) == ("µm", 1.5)
    assert [channel["Name"] for channel in pixels["Channel"]] == facts["Channel"]["Name"]


@pytest.mark.parametrize(
    ("given", "depth"), [({}, 5), ({"spacing": 3}, 15), ({"spacing": 400, "zunit": "nm"}, 2)]
)
def test_imagej_calibration_is_read_and_kept(tmp_path, rng, given, depth):
    metadata = {"axes": "TZYX", "unit": "micron", "finterval": 0.5} | given
    tifffile.imwrite(
        tmp_path / "a.tif", noise(rng, "TZYX"), imagej=True, resolution=(5, 4), metadata=metadata
    )
    np.testing.assert_allclose(diffeo.read(tmp_path / "a.tif").grid.to_world([1, 2, 4]), [4, 2, depth])
    with through_apply(tmp_path / "a.tif") as file:
        kept = file.imagej_metadata
        np.testing.assert_allclose([*file.pages.first.resolution, kept["spacing"]], [5, 4, depth / 5])
    assert (kept["unit"], kept["finterval"]) == ("micron", 0.5)


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.float64])
def test_a_stack_of_any_type_keeps_its_depth(tmp_path, rng, name, dtype):
    image = diffeo.Image(noise(rng, "ZYX", dtype), diffeo.Grid((5, 6, 7), spacing=[3, 2, 2]))
    diffeo.write(tmp_path / name, image)
    back = diffeo.read(tmp_path / name)
    np.testing.assert_array_equal(back.array, image.array, strict=True)
    assert back.grid.spacing.tolist() == [1.5, 1, 1]


@pytest.mark.parametrize("how", ["subifds", "reduced", "tiled"])
def test_a_pyramid_gives_its_finest_level(tmp_path, rng, how):
    values = rng.integers(0, 999, (64, 96), np.uint16)
    options = {"compression": "lzw", "metadata": None, "tile": (16, 16) if how == "tiled" else None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(values, subifds=2 if how == "subifds" else None, **options)
        for step in (2, 4):
            file.write(values[::step, ::step], subfiletype=int(how != "tiled"), **options)
    np.testing.assert_array_equal(diffeo.read(tmp_path / "a.tif"), values)


def test_pages_make_a_volume_only_if_they_belong_together(tmp_path, rng):
    values = rng.integers(0, 256, (5, 64, 64), np.uint8)
    pages = [PIL.Image.fromarray(page) for page in values]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    np.testing.assert_array_equal(diffeo.read(tmp_path / "a.tif"), values)
    for side in (32, 3):
        pages[0].save(tmp_path / "a.tif", save_all=True, append_images=[pages[1].resize((side, side))])
        with pytest.raises(InputError, match="pages differ in size"):
            diffeo.read(tmp_path / "a.tif")
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(values[0])
        file.write(values[1])
    with pytest.raises(InputError, match="2 separate images"):
        diffeo.read(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("dialect", ["ome", "imagej"])
def test_missing_pages_are_refused(tmp_path, rng, dialect):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(rng, "ZYX"), metadata={"axes": "ZYX"}, **{dialect: True})
    content = path.read_bytes()
    path.write_bytes(content.replace(b'SizeZ="5"', b'SizeZ="6"') if dialect == "ome" else content[:600])
    with pytest.raises(InputError, match="truncated"):
        diffeo.read(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_agree_with_pillow(tmp_path, rng, orientation):
    values, exif = noise(rng, "YXS", np.uint8), PIL.Image.Exif()
    exif[0x0112] = orientation
    for name in ("a.tif", "a.png"):
        PIL.Image.fromarray(values).save(tmp_path / name, exif=exif)
    np.testing.assert_array_equal(diffeo.read(tmp_path / "a.tif"), diffeo.read(tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("P", "tiff_lzw"), ("CMYK", None), ("RGBA", None), ("YCbCr", "jpeg"), ("LAB", None)],
)
def test_colours_agree_with_pillow(tmp_path, mode, compression):
    ramp = PIL.Image.linear_gradient("L").resize((32, 48))
    picture = PIL.Image.merge("RGB", [ramp, ramp.rotate(180), ramp.point(lambda level: 90)])
    picture.convert(mode).save(tmp_path / "a.tif", compression=compression)
    with PIL.Image.open(tmp_path / "a.tif") as theirs:
        expected = np.array(theirs.convert("RGB"), int)
    np.testing.assert_allclose(diffeo.read(tmp_path / "a.tif"), expected, atol=2 * (compression == "jpeg"))


@pytest.mark.parametrize("kind", ["palette", "tint", "inverted", "alpha", "grey channels"])
def test_what_samples_mean_is_kept(tmp_path, rng, kind):
    colours = rng.integers(0, 2**16, (3, 256), np.uint16)
    shape, options = {
        "palette": ((6, 7), {"photometric": "palette", "colormap": colours}),
        "tint": ((6, 7), {"imagej": True, "colormap": colours}),
        "inverted": ((6, 7), {"photometric": "miniswhite"}),
        "alpha": ((6, 7, 4), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
        "grey channels": ((6, 7, 3), {"photometric": "minisblack", "planarconfig": "contig"}),
    }[kind]
    values = rng.integers(0, 256, shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    shown = {"palette": colours.T[values] >> 8, "inverted": 255 - values}.get(kind, values)
    np.testing.assert_array_equal(diffeo.read(tmp_path / "a.tif"), shown)
    with tifffile.TiffFile(tmp_path / "a.tif") as before, through_apply(tmp_path / "a.tif") as after:
        np.testing.assert_array_equal(after.asarray(), values, strict=True)
        for fact in ("photometric", "extrasamples", "colormap"):
            np.testing.assert_array_equal(getattr(after.pages.first, fact), getattr(before.pages.first, fact))
