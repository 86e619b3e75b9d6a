"""How `apply` reads an image when nobody says: whether it blends, and what lies beyond."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial import KDTree

import diffeo
from diffeo.data.labels import is_label_map
from diffeo.spaces.affine import Pose
from diffeo.tasks.layers import ImageWarp


def shift(*offsets):
    matrix = np.eye(len(offsets) + 1)
    matrix[:-1, -1] = offsets
    return Pose(matrix)


def regions(rng, shape, count):
    seeds = KDTree(rng.random((count, len(shape))) * shape)
    return seeds.query(diffeo.Grid(shape).points())[1].reshape(shape)


def radii(shape):
    return np.linalg.norm(diffeo.Grid(shape).points() - np.subtract(shape, 1) / 2, axis=1).reshape(shape)


def scan(rng, shape, blur=2.0, noise=2.0):
    values = gaussian_filter(rng.normal(size=shape), blur)
    return np.clip(128 + 30 * values / values.std() + rng.normal(0, noise, shape), 1, 255).round()


@pytest.mark.parametrize("count", [2, 17, 139, 2000])
@pytest.mark.parametrize(("shape", "dtype"), [((28, 30, 26), np.int16), ((120, 150), np.float32)])
def test_labels_stay_labels(rng, count, shape, dtype):
    labels = rng.permutation(9999)[regions(rng, shape, count)].astype(dtype)
    warp = shift(*[0.3] * len(shape))
    moved = warp.apply(labels)
    np.testing.assert_array_equal(moved, warp.apply(labels, interpolation="labels"), strict=True)
    assert np.isin(moved, labels).all()
    assert not np.isin(warp.apply(labels, interpolation="linear"), labels).all()


def test_rare_missing_and_coloured_labels_are_labels(rng):
    rare = np.zeros((90, 100, 80), order="F")
    rare[40:46, 50:58, 30:36] = regions(rng, (6, 8, 6), 20)
    colours = rng.integers(0, 256, (30, 3), np.uint8)[regions(rng, (50, 60), 30)]
    for image in (
        diffeo.Image(rare),
        diffeo.Image(np.where(rare, rare, np.nan)),
        diffeo.Image.picture(colours),
    ):
        assert is_label_map(image)
    np.testing.assert_array_equal(shift(0.4, 0.4).apply(diffeo.Image.picture(colours)), colours)


def test_whole_intensities_are_blended(rng):
    speck = scan(rng, (90, 100, 80)) * (radii((90, 100, 80)) < 3)
    for values in (
        scan(rng, (30, 30, 30)) * 8 - 1000,
        scan(rng, (40, 40, 40)) * (radii((40, 40, 40)) < 12),
        scan(rng, (128, 128), blur=12, noise=0),
        np.round(255 * np.exp(-((radii((128, 128)) / 30) ** 2))),
        scan(rng, (500,)),
        speck,
    ):
        expected = map_coordinates(values, np.indices(values.shape) - 0.25, order=1, mode="nearest")
        moved = shift(*[0.25] * values.ndim).apply(values.astype(np.int16))
        np.testing.assert_allclose(moved, expected, atol=2e-3)


def test_a_few_shades_are_blended_and_a_few_thin_labels_are_not(rng):
    strokes = (np.abs(radii((56, 56)) - 16) < 3).reshape(28, 2, 28, 2).sum(axis=(1, 3)) * 63
    for shades in (strokes, np.indices((12, 12, 12))[0] * 10):
        assert not is_label_map(diffeo.Image(shades))
    rings = np.digitize(radii((64, 64)), [20, 21, 22])
    for labels in (rings, np.digitize(radii((64, 64)), [20, 22, 24]) * 85, rng.integers(0, 5, (20, 20)) * 50):
        assert is_label_map(diffeo.Image(labels))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_labels_that_nifti_scaled_are_labels(rng, tmp_path, dtype):
    nibabel, labels = pytest.importorskip("nibabel"), regions(rng, (20, 20, 20), 30).astype(float)
    for values, expected in ((labels, True), (labels / 7, False), (scan(rng, labels.shape) // 4, False)):
        nibabel.save(nibabel.Nifti1Image(values, np.eye(4), dtype=dtype), tmp_path / "a.nii")
        image = diffeo.read(tmp_path / "a.nii")
        assert (image.array % 1).any()
        assert np.isin(shift(0.3, 0.3, 0.3).apply(image), image).all() == expected


def test_a_header_decides(rng):
    assert is_label_map(diffeo.Image(scan(rng, (30, 30)), header={"labels": True}))
    phantom = diffeo.Image(np.eye(30), header={"labels": False})
    assert not is_label_map(phantom) and is_label_map(phantom.replace(array=phantom.array > 0))
    assert not is_label_map(diffeo.Image(rng.random((30, 30)), header={"labels": True}))


@pytest.mark.parametrize("frame", ["lps", "plain", "picture"])
@pytest.mark.parametrize("shape", [(40, 44), (30, 34, 12)])
@pytest.mark.parametrize("noise", [0, 15])
def test_air_surrounds_a_body_that_the_field_of_view_cuts(rng, frame, shape, noise):
    body = radii(shape) < 0.58 * shape[0]
    values = np.where(body, scan(rng, shape), -1000 + rng.normal(0, noise, shape))
    onto = diffeo.Grid(np.add(shape, 10), origin=-5)
    moved = shift(*[0] * len(shape)).apply(diffeo.Image(values, diffeo.Grid(shape, frame=frame)), onto).array
    np.testing.assert_allclose(
        moved[np.pad(np.zeros(shape, bool), 5, constant_values=True)], -1000, atol=noise / 2
    )


def test_a_picture_s_background_has_its_colour(rng):
    picture = np.where(radii((30, 30))[..., None] < 16, scan(rng, (30, 30, 3)), [250, 240, 10])
    moved = shift(4, 0).apply(diffeo.Image.picture(picture.astype(np.uint8)))
    np.testing.assert_array_equal(moved.array[:, :4], np.broadcast_to([250, 240, 10], (30, 4, 3)))


def test_without_a_background_the_edge_is_repeated(rng):
    for values in (rng.random((20, 20)), np.mgrid[:20, :20][0] / 7, np.linspace(0, 1, 20)):
        warp = shift(*[3.0] * values.ndim)
        np.testing.assert_array_equal(warp.apply(values), warp.apply(values, outside="edge"))


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_layers_fill_as_apply_does_and_have_its_gradient(rng, interpolation):
    images = rng.normal(size=(2, 2, 12, 12))
    images[0] = np.where(radii((12, 12)) < 6, images[0], -9 + 0.01 * images[0])
    space, params = diffeo.LDDMM([[6.0, 6.0]], 30.0), np.full((2, 1, 2), 2.2)
    layer = ImageWarp(space, diffeo.Grid((12, 12)), 1.0, False, interpolation, "auto")
    warped, backward = layer(params, images, record=True)
    for found, image in zip(warped, images, strict=True):
        expected = space.exp(params[0]).apply(
            diffeo.Image(image, channel_axis=0), interpolation=interpolation
        )
        np.testing.assert_allclose(found, expected, atol=1e-9)
    seed, change = rng.normal(size=(2, *images.shape))
    slope = (layer(params, images + 1e-7 * change)[0] - warped) / 1e-7
    assert np.vdot(backward(seed, False, True)[1], change) == pytest.approx(np.vdot(seed, slope), rel=1e-5)
