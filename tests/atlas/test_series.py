import numpy as np
import pytest

import diffeo
from diffeo import DiffeoError, Grid, Image

POWERS = np.exp(np.linspace(-0.35, 0.35, 9))
TIMES = np.linspace(0, 1, 101)


def peaks(times):
    return np.exp(-(((times - 0.3) / 0.06) ** 2)) - 0.7 * np.exp(-(((times - 0.65) / 0.08) ** 2))


def assert_aligned(atlas, tolerance=0.01):
    """Subject i is peaks(t ** POWERS[i]), so undoing each warp's power must give one and the same time."""
    summits = TIMES[[np.argmax(resampled(atlas)), np.argmin(resampled(atlas))]][:, None]
    found = np.array([warp(summits)[:, 0] ** power for warp, power in zip(atlas.warps, POWERS, strict=True)])
    assert np.ptp(found, axis=0).max() < tolerance
    np.testing.assert_allclose(found.mean(axis=0), [0.3, 0.65], atol=0.015)


def resampled(atlas):
    return np.interp(TIMES, atlas.template.grid.points()[:, 0], atlas.template.channels()[0])


@pytest.fixture(scope="module")
def signals():
    return [Image(peaks(TIMES**power), Grid.from_axes(TIMES)) for power in POWERS]


def test_known_warps_are_recovered_and_their_mean_is_the_identity(signals):
    atlas = diffeo.build_atlas(signals)
    assert isinstance(atlas.space, diffeo.CPAB)
    assert_aligned(atlas)
    mean = np.mean([warp(TIMES[:, None])[:, 0] for warp in atlas.warps], axis=0)
    np.testing.assert_allclose(mean, TIMES, atol=0.004)


def test_control_points_align_signals_too(signals):
    assert_aligned(diffeo.build_atlas(signals, space="lddmm", sparsity=0), 0.1 * np.ptp(0.3**POWERS))


def test_channels_uneven_sampling_unequal_lengths_and_gaps(rng):
    subjects = []
    for number, power in enumerate(POWERS):
        times = np.concatenate([[0], np.cumsum(rng.uniform(0.5, 1.5, 70 + 9 * number))])
        times /= times[-1]
        values = np.column_stack([peaks(times**power), peaks(times**power) ** 2])
        values[rng.integers(len(times), size=6), number % 2] = np.nan
        subjects.append(Image(values, Grid.from_axes(times), channel_axis=1))
    atlas = diffeo.build_atlas(subjects)
    assert atlas.template.n_channels == 2
    assert atlas.ignored.min() > 0
    assert_aligned(atlas, 0.015)


def test_bare_series_of_unequal_length_are_stretched_to_match():
    series = [peaks(np.linspace(0, 1, length)) for length in (60, 75, 90, 120)]
    atlas = diffeo.build_atlas(series)
    for warp, values in zip(atlas.warps, series, strict=True):
        np.testing.assert_allclose(warp.apply(atlas.template), values, atol=0.08)


def test_series_that_were_cut_short_keep_their_clock():
    atlas = diffeo.build_atlas([peaks(TIMES)[:length] for length in (55, 80, 90, 101)])
    np.testing.assert_allclose([warp([[30.0]]) for warp in atlas.warps], 30, atol=0.1)


def test_peaks_of_different_height_are_not_squeezed_away():
    heights = np.linspace(0.4, 1.6, 8)
    atlas = diffeo.build_atlas([height * peaks(TIMES) for height in heights])
    slopes = np.array([warp.jacobian(np.array([[30.0], [65.0]]))[:, 0, 0] for warp in atlas.warps])
    assert 0.4 < slopes.min() < slopes.max() < 2


@pytest.mark.parametrize("length", [100, 3000])
def test_peaks_that_lie_far_apart_are_aligned_at_any_sampling(length):
    times, centres = np.linspace(0, 1, length), np.array([0.35, 0.6, 0.65])
    curves = [h * np.exp(-(((times - c) / 0.1) ** 2)) for h, c in zip((1.3, 0.8, 1), centres, strict=True)]
    atlas = diffeo.build_atlas([Image(curve, Grid.from_axes(times)) for curve in curves])
    assert np.ptp([warp.inverse([[c]]) for warp, c in zip(atlas.warps, centres, strict=True)]) < 0.02


def test_timestamps_give_the_same_alignment(signals):
    dated = [Image(signal.array, Grid.from_axes(1.7e9 + 100 * TIMES)) for signal in signals]
    expected = [100 * warp(TIMES[:, None]) for warp in diffeo.build_atlas(signals).warps]
    found = [warp(1.7e9 + 100 * TIMES[:, None]) - 1.7e9 for warp in diffeo.build_atlas(dated).warps]
    np.testing.assert_allclose(found, expected, atol=0.5)


def test_threads_do_not_change_a_bit(signals, monkeypatch, assert_same_atlas):
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "1")
    alone = diffeo.build_atlas(signals)
    monkeypatch.setenv("DIFFEO_NUM_THREADS", "4")
    assert_same_atlas(diffeo.build_atlas(signals), alone)


def test_one_constant_series_is_kept_but_all_are_refused(signals):
    atlas = diffeo.build_atlas([*signals, Image(np.zeros(101), signals[0].grid)])
    assert np.isfinite(atlas.params).all()
    with pytest.raises(DiffeoError, match="constant"):
        diffeo.build_atlas(np.ones((3, 20)))


def test_the_template_of_rising_curves_rises():
    curves = [level + 100 * TIMES**power for level, power in zip([0, 9, -7] * 3, POWERS, strict=True)]
    assert (np.diff(diffeo.build_atlas(curves).template.array) > 0).all()
