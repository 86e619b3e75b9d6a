import numpy as np
import pytest

from diffeo import Grid, Image, register

PROBES = np.linspace(0.2, 0.8, 13)


def wave(times):
    return np.sin(14 * times) * (1 + times) + np.exp(-(((times - 0.4) / 0.05) ** 2))


def origin(times):
    return times + 0.07 * np.sin(np.pi * times)


def signal(times, values):
    return Image(values, Grid.from_axes(times), None if values.ndim == 1 else 0)


def error(result, stretch=1.0, length=1.0):
    return np.abs(result.warp.inverse(stretch * PROBES[:, None])[:, 0] / length - origin(PROBES)).max()


@pytest.mark.parametrize("space", ["auto", "lddmm"])
def test_equal_spans_need_no_pose_and_gain_does_not_matter(space):
    times = np.linspace(0, 1, 150)
    result = register(signal(times, wave(times)), signal(times, 40 * wave(origin(times))), space)
    assert error(result) < 0.006 and result.align == "none"
    np.testing.assert_array_equal(result.pose.matrix, np.eye(2))


def test_unequal_lengths_meet_at_their_ends():
    result = register(wave(np.linspace(0, 1, 101)), wave(origin(np.linspace(0, 1, 241))))
    assert error(result, 240, 100) < 0.006 and result.warped.grid.shape == (241,)
    np.testing.assert_allclose(result.warp([[0.0], [100.0]]), [[0], [240]], atol=1e-3)


def test_uneven_sampling_and_gaps(rng):
    first, second = (np.sort([0, 1, *rng.random(count)]) for count in (160, 210))
    moving, fixed = wave(first), wave(origin(second))
    moving[100:108], fixed[30:45] = np.nan, np.nan
    result = register(signal(first, moving), signal(second, fixed))
    assert error(result) < 0.01 and result.ignored == 23


def test_channels_in_different_units_all_count():
    def channels(times):
        return np.stack([1e4 * wave(times) * (times < 0.45), 1e-3 * wave(times) * (times > 0.45)])

    times = np.linspace(0, 1, 300)
    assert error(register(signal(times, channels(times)), signal(times, channels(origin(times))))) < 0.008


def test_timestamps_keep_their_precision():
    times = np.linspace(0, 1, 150)
    stamps = 1.7e9 + 60 * times
    result = register(signal(stamps, wave(times)), signal(stamps, wave(origin(times))))
    found = (result.warp.inverse(1.7e9 + 60 * PROBES[:, None])[:, 0] - 1.7e9) / 60
    np.testing.assert_allclose(found, origin(PROBES), atol=0.006)
