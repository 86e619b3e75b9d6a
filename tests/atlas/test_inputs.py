"""Subjects as people have them: in mixed sizes, formats, orders and units."""

from functools import partial

import numpy as np
import pytest

import diffeo
from diffeo import Image, Shape
from diffeo.errors import InputError

quick_atlas = partial(diffeo.build_atlas, sparsity=0, iterations=8)


@pytest.fixture(scope="module")
def small(blobs):
    return quick_atlas(blobs[:4])


@pytest.fixture(scope="module")
def pictured(blobs):
    return quick_atlas([Image.picture(blob) for blob in blobs[:4]])


@pytest.mark.parametrize("align", ["ends", "centres", "none"])
def test_pictures_of_several_sizes_are_laid_over_each_other(blob, align):
    bumps = [(0, 0.08)]
    arrays = {
        "ends": [blob(bumps, size) for size in (20, 24, 36)],
        "centres": [np.pad(blob(bumps), margin) for margin in (0, 3, 8)],
        "none": [np.pad(blob(bumps), (0, margin)) for margin in (0, 6, 12)],
    }[align]
    atlas = quick_atlas([Image.picture(array) for array in arrays])
    assert atlas.align == align and np.abs(atlas.params).max() < 0.5
    assert atlas.template.grid == diffeo.Grid.picture(atlas.template.grid.shape)
    for warp, array in zip(atlas.warps, arrays, strict=True):
        assert np.abs(np.asarray(warp.apply(atlas.template)) - array).mean() < 0.01


def test_a_new_picture_may_have_another_resolution(small, population):
    usual, large = (small.encode(population(1, 5, size)[0][0]) for size in (24, 40))
    assert np.abs(np.asarray(small.decode(large)) - small.decode(usual)).max() < 0.15


def test_a_new_signal_may_have_another_length():
    def pulse(peak, length=50):
        return np.exp(-(((np.linspace(0, 1, length) - peak) / 0.1) ** 2))

    atlas = quick_atlas([pulse(peak) for peak in (0.4, 0.5, 0.6)])
    np.testing.assert_allclose(atlas.decode(atlas.encode(pulse(0.45, 120))), pulse(0.45), atol=0.05)


def test_arrays_and_pictures_are_not_each_others_mirror_images(small, pictured, blobs, blob_files):
    np.testing.assert_array_equal(small.encode(Image.picture(blobs[5])), small.encode(blobs[5]))
    np.testing.assert_array_equal(pictured.encode(blob_files[5]), pictured.encode(Image.picture(blobs[5])))
    mixed = quick_atlas([blob_files[0], *map(Image.picture, blobs[1:4])])
    np.testing.assert_array_equal(mixed.params, pictured.params)
    started = quick_atlas([*map(Image.picture, blobs[:4])], template=blob_files[0])
    assert started.template.grid == pictured.template.grid


def test_a_picture_masks_the_same_pixels_of_an_array(small, blobs):
    top = np.indices(blobs[0].shape)[0] < 14
    expected = small.encode(blobs[4:6], mask=top)
    np.testing.assert_array_equal(small.encode(blobs[4:6], mask=Image.picture(top)), expected)
    np.testing.assert_array_equal(small.encode(blobs[4:6], mask=np.stack([top, top])), expected)


def test_one_file_is_one_subject_unless_it_holds_a_stack(small, blobs, blob_files, tmp_path):
    np.save(tmp_path / "stack.npy", blobs[:2])
    expected = small.encode(blobs[:2])
    np.testing.assert_array_equal(small.encode(blob_files[0]), expected[0])
    np.testing.assert_array_equal(small.encode(blob_files[:1]), expected[:1])
    np.testing.assert_array_equal(small.encode(tmp_path / "stack.npy"), expected)
    np.testing.assert_array_equal(small.encode(tmp_path), expected)


def test_a_table_is_many_series_and_a_folder_with_one_array_is_one_image(blobs, tmp_path):
    curves = [Image(row, name=f"row{k}") for k, row in enumerate(blobs[0][9:13])]
    diffeo.write(tmp_path / "curves.csv", curves)
    atlas = quick_atlas(tmp_path)
    assert atlas.encode(tmp_path / "curves.csv").shape == atlas.params.shape == (4, atlas.space.dim)
    np.save(tmp_path / "image.npy", blobs[0])
    with pytest.raises(InputError, match="only one: image"):
        quick_atlas(tmp_path)


def test_a_grey_template_may_start_an_atlas_in_colour(blobs):
    colour = [Image.picture(np.dstack([blob] * 3)) for blob in blobs[:3]]
    assert quick_atlas(colour, template=Image.picture(blobs[0])).template.n_channels == 3


def test_a_checkpoint_takes_a_number_of_any_type(blobs, tmp_path, assert_same_atlas):
    first, second = (quick_atlas(blobs[:3], scale=s, checkpoint=tmp_path / "c") for s in (5, np.float32(5)))
    assert_same_atlas(first, second)


def test_groups_may_be_given_by_name(small):
    by_name = diffeo.compare_groups(small, {"3": "b", "0": "a", "2": "a", "1": "b"})
    assert by_name.statistic == diffeo.compare_groups(small, [*"abab"]).statistic
    with pytest.raises(InputError, match="atlas is a ndarray"):
        diffeo.compare_groups(small.params, [*"abab"])


def test_descriptors_decode_as_parameters_do(small):
    np.testing.assert_array_equal(small.decode(small.descriptors), small.decode(small.params))
    np.testing.assert_array_equal(small.decode(small.descriptors[1]), small.decode(small.params[1]))


@pytest.mark.parametrize(("gain", "level"), [(1, 1e8), (1e-25, 0)])
def test_values_that_float32_would_lose_are_kept(gain, level):
    curves = np.exp(-(((np.linspace(0, 1, 50) - [[0.4], [0.5], [0.6]]) / 0.1) ** 2))
    usual, unusual = quick_atlas(curves), quick_atlas(gain * curves + level)
    np.testing.assert_allclose(unusual.params, usual.params, atol=0.05 * np.abs(usual.params).max())
    np.testing.assert_allclose((np.asarray(unusual.template) - level) / gain, usual.template, atol=0.02)


def test_boolean_series_align_and_constant_ones_with_gaps_are_refused():
    pulses = np.abs(np.arange(40) - np.array([[17], [20], [23]])) < 6
    assert quick_atlas(pulses).residuals.max() < 0.5 * np.square(pulses - pulses.mean(axis=0)).sum(axis=1)[0]
    with pytest.raises(InputError, match="Every series is constant"):
        quick_atlas(np.where(pulses, np.nan, 1.0))


def test_a_start_that_cannot_move_is_refused(blobs):
    with pytest.raises(InputError, match="template is constant"):
        quick_atlas(blobs, template=np.zeros_like(blobs[0]))
    with pytest.raises(InputError, match=r"space works within .*\.covering"):
        quick_atlas(blobs, space=diffeo.CPAB((4, 4)))


def test_landmarks_are_matched_by_label(rng):
    points, labels = rng.normal(size=(6, 2)) + 0.05 * rng.normal(size=(4, 6, 2)), np.array([*"abcdef"])
    orders = [range(6), [5, 4, 3, 2, 1, 0], [0, 2, 1, 4, 5], range(6)]
    shuffled = [Shape(row[order], labels=labels[order]) for row, order in zip(points, orders, strict=True)]
    points[2, 3] = np.nan
    atlas, expected = quick_atlas(shuffled), quick_atlas([*map(Shape, points)])
    np.testing.assert_array_equal(atlas.params, expected.params)
    np.testing.assert_array_equal(atlas.encode(shuffled[1]), expected.encode(Shape(points[1])))
    assert atlas.ignored.tolist() == [0, 0, 1, 0]


def test_tps_files_give_all_their_specimens_and_odd_counts_are_all_listed(rng, tmp_path):
    points = rng.normal(size=(6, 2)) + 0.05 * rng.normal(size=(5, 6, 2))
    shapes = [Shape(row, name=name) for row, name in zip(points, "abcde", strict=True)]
    diffeo.write(tmp_path / "first.tps", shapes[:3])
    diffeo.write(tmp_path / "second.tps", shapes[3:])
    assert quick_atlas(tmp_path).names == tuple("abcde")
    with pytest.raises(InputError, match=r"(?s)Subject 5 has 5 landmarks, not 6.*Subject 6 has 4"):
        quick_atlas([*shapes, Shape(points[0, :5]), Shape(points[0, :4])])
