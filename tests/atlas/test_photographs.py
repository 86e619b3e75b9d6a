"""Atlases of textured images whose lighting differs, with warps that are known."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

import diffeo
from diffeo import Image

MARKS = np.random.default_rng(1).uniform(0.25, 0.75, (30, 2))  # As shares of the side.


def to_scene(points, number):
    """Where a subject's points lie in the scene: shifted and bent, by up to an eighth of the side."""
    shift, bend = np.random.default_rng(number).uniform(-1, 1, (2, 2))
    return points + 0.08 * shift + 0.04 * bend * np.sin(4 * points[..., ::-1])


def photograph(number, side):
    noise = np.random.default_rng(0).normal(size=(256, 256))
    scene = sum(width * gaussian_filter(noise, width, mode="wrap") for width in (4, 12))
    points = (np.moveaxis(np.indices((side, side)), 0, -1) + 0.5) / side
    values = map_coordinates(scene, np.moveaxis(256 * to_scene(points, number), -1, 0), mode="grid-wrap")
    exposure, tilt = np.random.default_rng(100 + number).uniform([0.6, -0.8], [1.4, 0.8])
    return Image((3 + values) * exposure * (1 + tilt * (points[..., 0] - 0.5)))


def scatter_in_scene(warps, numbers, side):
    """How far apart the scene points lie that the warps say correspond, as a share of the side."""
    found = [
        to_scene((warp(side * MARKS - 0.5) + 0.5) / side, k) for warp, k in zip(warps, numbers, strict=True)
    ]
    return np.linalg.norm(found - np.mean(found, axis=0), axis=-1).mean()


@pytest.fixture(scope="module")
def photographs():
    return [photograph(number, 64) for number in range(5)]


@pytest.fixture(scope="module")
def atlas(photographs):
    return diffeo.build_atlas(photographs)


def test_lighting_does_not_mislead_the_default(atlas):
    assert isinstance(atlas.loss, diffeo.losses.LocalCorrelation)
    assert scatter_in_scene([lambda points: points] * 5, range(5), 64) > 0.05
    assert scatter_in_scene(atlas.warps, range(5), 64) < 0.005
    assert min(np.asarray(warp.jacobian_map()).min() for warp in atlas.warps) > 0.2


def test_a_new_photograph_is_encoded_from_afar(atlas):
    warp = atlas.space.exp(atlas.encode(photograph(8, 64)))
    assert scatter_in_scene([atlas.warps[0], warp], [0, 8], 64) < 0.005


def test_more_pixels_give_the_same_warps_and_a_template_in_full():
    found = diffeo.build_atlas([photograph(number, 400) for number in range(3)], scale=50, sparsity=0)
    assert found.template.array.shape == (400, 400)
    assert scatter_in_scene(found.warps, range(3), 400) < 0.004
    assert (
        min(warp.jacobian_map(found.template.grid.resized((40, 40))).array.min() for warp in found.warps)
        > 0.2
    )


def test_a_noise_variance_means_squared_differences(photographs):
    found = diffeo.build_atlas(photographs, noise_variance=0.5, sparsity=0, iterations=1)
    assert isinstance(found.loss, diffeo.losses.SSD)


def test_a_mask_and_identical_subjects(photographs):
    mask = np.pad(np.ones((50, 50), bool), 7)
    masked = diffeo.build_atlas(photographs[:3], mask=mask, sparsity=0, iterations=12)
    assert scatter_in_scene(masked.warps, range(3), 64) < 0.005
    same = diffeo.build_atlas([photographs[0]] * 2)
    np.testing.assert_allclose(same.warps[0](64 * MARKS), 64 * MARKS, atol=0.02)


def test_threads_and_a_checkpoint_do_not_change_a_bit(photographs, tmp_path, monkeypatch, assert_same_atlas):
    options = {"max_points": 30, "iterations": 6}
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "1")
    unbroken = diffeo.build_atlas(photographs, **options)
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "3")
    monkeypatch.setattr("diffeo.tasks.journal._LEAST_SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr("diffeo.tasks.journal._SHARE_OF_TIME_SPENT_SAVING", 1e9)
    options["checkpoint"] = tmp_path / "c.diffeo"
    with pytest.raises(ZeroDivisionError):
        diffeo.build_atlas(photographs, progress=lambda p: p[:2] == ("Refitting", 3) and 1 / 0, **options)
    assert_same_atlas(diffeo.build_atlas(photographs, **options), unbroken)
