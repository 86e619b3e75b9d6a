import imagecodecs
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, encaps, uid

import diffeo
from diffeo.errors import InputError

AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [0.75, 0.5]}


def item(**tags):
    made = Dataset()
    made.update(tags)
    return made


def save(path, values, syntax=uid.ExplicitVRLittleEndian, encode=None, **tags):
    path.parent.mkdir(exist_ok=True)
    file = item(SOPClassUID=uid.CTImageStorage, SOPInstanceUID=uid.generate_uid(None, [str(path)]))
    file.update({"Modality": "CT", "SeriesInstanceUID": "1.2.3", "PatientName": "Doe^Jane"})
    file.file_meta = FileMetaDataset()
    file.set_pixel_data(values, "MONOCHROME2", 8 * values.itemsize, generate_instance_uid=False)
    file.update(tags)
    if encode:
        file.PixelData = encaps.encapsulate([bytes(encode(values))])
    file.file_meta.TransferSyntaxUID = syntax
    file.save_as(path, enforce_file_format=True)
    return path


def series(folder, volume, heights, each=lambda k: {}, **tags):
    """Slices with a tilted gantry, in files whose names are out of order."""
    for k, height in enumerate(heights):
        place = {"ImagePositionPatient": [10, 20 + height / 4, height]}
        save(folder / f"IM{(7 * k) % 11}", volume[k], **AXIAL | place | tags | each(k))
    return folder


def enhanced(path, frames, heights, each):
    groups = [
        item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, height])], **each(k))
        for k, height in enumerate(heights)
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=AXIAL["PixelSpacing"])],
    )
    return save(
        path, frames, PerFrameFunctionalGroupsSequence=groups, SharedFunctionalGroupsSequence=[shared]
    )


@pytest.fixture
def volume(rng):
    return rng.integers(0, 999, (6, 8, 10), np.int16)


def test_a_series_is_sorted_in_space_and_keeps_its_tilt(tmp_path, volume):
    folder = series(tmp_path / "head", volume, range(0, 12, 2), RescaleSlope=1, RescaleIntercept=-1024)
    image = diffeo.read(folder)
    np.testing.assert_array_equal(image.array, volume.T - 1024, strict=True)
    np.testing.assert_allclose(image.grid.to_world([2, 4, 3]), [11, 24.5, 6])
    assert [each.name for each in diffeo.read_many(tmp_path) + diffeo.read_many(folder)] == ["head", "head"]
    diffeo.write(tmp_path / "a.diffeo", image)
    assert b"Doe" not in (tmp_path / "a.diffeo").read_bytes()


@pytest.mark.parametrize("slopes", [[1, 2.5, 5e-5, 300, 1, 1], [1, 1, 1, 300, 1, 1]])
def test_each_slice_and_frame_has_its_own_scale(tmp_path, volume, slopes):
    def scale(k):
        return {"RescaleSlope": slopes[k], "RescaleIntercept": -k}

    def group(k):
        return {"PixelValueTransformationSequence": [item(**scale(k))]}

    for path in (
        series(tmp_path / "pet", volume, range(6), each=scale, Modality="PT"),
        enhanced(tmp_path / "a.dcm", volume, range(6), group),
    ):
        np.testing.assert_array_equal(diffeo.read(path), volume.T * np.array(slopes) - np.arange(6))


def test_frames_go_to_their_places_and_echoes_become_channels(tmp_path, volume):
    heights, echoes = [4, 0, 2, 0, 4, 2], [30, 10, 30, 30, 10, 10]
    expected = np.stack([volume[[1, 5, 4]].T, volume[[3, 2, 0]].T], axis=-1)
    for path in (
        enhanced(
            tmp_path / "a.dcm",
            volume,
            heights,
            lambda k: {"MREchoSequence": [item(EffectiveEchoTime=echoes[k])]},
        ),
        series(tmp_path / "echoes", volume, heights, each=lambda k: {"EchoTime": echoes[k]}),
        series(tmp_path / "times", volume, heights, each=lambda k: {"InstanceNumber": echoes[k] + k}),
    ):
        image = diffeo.read(path)
        np.testing.assert_array_equal(image, expected)
        assert image.n_channels == 2
        np.testing.assert_allclose(image.grid.to_world([2, 4, 2])[2], 4)


def test_a_dose_has_its_offsets_and_its_scale(tmp_path, volume):
    tags = {
        "GridFrameOffsetVector": [*range(0, -18, -3)],
        "DoseGridScaling": 0.01,
        "ImagePositionPatient": [1, 2, 3],
    }
    image = diffeo.read(save(tmp_path / "a.dcm", volume, **AXIAL | tags))
    np.testing.assert_allclose(image, 0.01 * volume[::-1].T)
    np.testing.assert_allclose(image.grid.to_world([2, 4, 5]), [2, 5, 3])


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda values: imagecodecs.ljpeg_encode(values.view(np.uint16), bitspersample=16),
        ),
        (uid.JPEGLSLossless, lambda values: imagecodecs.jpegls_encode(values.view(np.uint16))),
        (uid.JPEG2000Lossless, lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k")),
    ],
)
@pytest.mark.parametrize("dtype", [np.int16, np.uint16])
def test_compressed_slices_are_exact(tmp_path, syntax, encode, dtype):
    values = (np.arange(64 * 48).reshape(64, 48) - 1000 * (dtype == np.int16)).astype(dtype)
    path = save(tmp_path / "a.dcm", values, syntax, encode)
    np.testing.assert_array_equal(diffeo.read(path).array, values.T, strict=True)


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(("dtype", "bits"), [(np.uint16, 12), (np.uint16, 16), (np.int16, 16)])
def test_an_oblique_slice_agrees_with_itk(tmp_path, volume, photometric, dtype, bits):
    place = {"ImageOrientationPatient": [0.6, 0.8, 0, 0, 0, -1], "ImagePositionPatient": [5, -7, 9]}
    tags = {"PhotometricInterpretation": photometric, "BitsStored": bits, "HighBit": bits - 1}
    path = save(tmp_path / "a.dcm", volume[0].astype(dtype), **AXIAL | place | tags)
    diffeo.write(tmp_path / "a.nrrd", diffeo.read(path))
    theirs, ours = (sitk.ReadImage(str(file)) for file in (path, tmp_path / "a.nrrd"))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(theirs))
    np.testing.assert_allclose(*(each.TransformIndexToPhysicalPoint((3, 4, 0)) for each in (ours, theirs)))


@pytest.mark.parametrize(
    ("heights", "each", "cause"),
    [
        ([0, 2, 6, 8], lambda k: {}, "some are missing"),
        ([0, 2, 2, 4], lambda k: {}, "missing or repeated"),
        ([0, 0, 2, 2], lambda k: {"SOPInstanceUID": f"1.2.{k // 2}"}, "repeated"),
        ([0, 2, 4, 6], lambda k: {"SeriesInstanceUID": f"1.2.{k // 2}"}, "2 DICOM series"),
        ([0, 2, 4], lambda k: {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]} if k else {}, "localizer"),
        ([0, 2], lambda k: {"ImagePositionPatient": None}, "where they lie"),
        ([0, 2], lambda k: {"ImageType": ["ORIGINAL", "MOSAIC"]}, "mosaic"),
    ],
)
def test_what_is_no_volume_is_refused(tmp_path, volume, heights, each, cause):
    with pytest.raises(InputError, match=cause):
        diffeo.read(series(tmp_path, volume, heights, each=each))


@pytest.mark.parametrize("kept", [140, 400, -20])
def test_a_cut_slice_is_named(tmp_path, volume, kept):
    cut = series(tmp_path, volume, range(6)) / "IM0"
    cut.write_bytes(cut.read_bytes()[:kept])
    with pytest.raises(InputError, match="IM0"):
        diffeo.read(tmp_path)
