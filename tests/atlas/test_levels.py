"""P-values hold their level."""

import math

import numpy as np
import pytest
from scipy import stats

import diffeo
from diffeo import DiffeoError, Shape
from diffeo.tasks.group_statistics import overall_excesses


@pytest.fixture(scope="module")
def atlas_of():
    """An atlas with the given momenta, at points too far apart to interact: they are its velocities."""
    small = diffeo.build_atlas([Shape(p) for p in np.random.default_rng(0).normal(size=(3, 4, 2))])

    def make(params):
        points = 10.0 * np.arange(params[0].size).reshape(-1, 2)
        return small.replace(template=Shape(points), space=diffeo.LDDMM(points, 1.0), params=params)

    return make


@pytest.mark.parametrize(
    ("sizes", "spreads", "points"),
    [((8, 32), (2, 1), 30), ((8, 32), (1, 2), 3), ((6, 12, 24), (2, 1, 1), 10)],
)
def test_unequal_sizes_and_spreads_raise_no_false_alarms(atlas_of, sizes, spreads, points, rng):
    labels, found = np.repeat(np.arange(len(sizes)), sizes), []
    for _ in range(800):
        params = np.array(spreads)[labels, None, None] * rng.normal(size=(len(labels), points, 2))
        test = diffeo.compare_groups(atlas_of(params), labels, 59, rng)
        found.append([test.p_value, test.local_p_values.min()])
    np.testing.assert_allclose(np.less_equal(found, 0.05).mean(axis=0), 0.05, atol=0.02)


def test_a_point_that_moves_one_way_gets_welchs_test(atlas_of, rng):
    values = np.r_[rng.normal(1.8, 2, 8), rng.normal(0, 1, 32)]
    found = diffeo.compare_groups(atlas_of(values[:, None, None] * [1, 0]), np.arange(40) < 8, 20_000)
    welch = stats.ttest_ind(values[:8], values[8:], equal_var=False)
    np.testing.assert_allclose([found.statistic, *found.local_statistic], welch.statistic**2, rtol=1e-4)
    np.testing.assert_allclose([found.p_value, *found.local_p_values], welch.pvalue, atol=0.015)


def test_groups_of_one_size_get_the_ratio_of_an_analysis_of_variance(atlas_of, rng):
    values = rng.normal([[0], [1], [0]], [[1], [2], [3]], (3, 9))
    found = diffeo.compare_groups(atlas_of(values.reshape(-1, 1, 1) * [1, 0]), np.arange(27) // 9, 9)
    assert found.statistic == pytest.approx(stats.f_oneway(*values).statistic)


def test_among_many_subjects_the_excess_is_chen_and_qins(rng):
    first, second = rng.normal(0.3, 2, (20, 6)), rng.normal(size=(280, 6))
    centre, excess, variance = np.vstack([first, second]).mean(axis=0), 0, 0
    for a, b, factor in [(first, first, 1), (second, second, 1), (first, second, -2)]:
        products = (a - centre) @ (b - centre).T
        products = products[np.triu_indices(len(a), 1)] if a is b else products
        excess += factor * products.mean()
        variance += factor**2 * (products**2).mean() / products.size
    found = overall_excesses(np.vstack([first, second]) - centre, np.repeat([0, 1], [20, 280])[None])
    assert found[0] == pytest.approx(excess / np.sqrt(variance / 2))


@pytest.mark.parametrize("shift", [30, 3000])
def test_small_groups_are_no_more_significant_than_their_splits_allow(atlas_of, shift, rng):
    params = rng.normal(size=(7, 4, 2)) + shift * (np.arange(7) < 3)[:, None, None]
    found = diffeo.compare_groups(atlas_of(params), np.arange(7) < 3, 20_000)
    splits = math.comb(7, 3)
    np.testing.assert_allclose([found.p_value, *found.local_p_values], 1 / splits, atol=0.004)


def test_the_names_of_groups_change_no_bit(atlas_of, rng):
    atlas, numbers = atlas_of(rng.normal(size=(20, 5, 2))), rng.permutation(20) % 3
    first, second = (
        diffeo.compare_groups(atlas, np.array([*names])[numbers], 199) for names in ("abc", "cba")
    )
    assert (first.p_value, first.statistic) == (second.p_value, second.statistic)
    np.testing.assert_array_equal(first.local_p_values, second.local_p_values)
    np.testing.assert_array_equal(first.means, second.means[::-1])
    np.testing.assert_allclose(first.means[1], atlas.params[numbers == 1].mean(axis=0))


def test_a_group_of_copies_is_refused(atlas_of, rng):
    with pytest.raises(DiffeoError, match="'b' have the same warp"):
        diffeo.compare_groups(atlas_of(rng.normal(size=(4, 5, 2))[[0, 1, 2, 3, 3, 3]]), [*"aaabbb"])


def beats(rng, count, gap=0.3):
    time = np.linspace(0, 1, 120)
    first, second = rng.normal([[0.35], [0.35 + gap]], 0.03, (2, count))[..., None]
    heights = rng.normal(1, 0.2, (2, count, 1))
    peaks = heights * np.exp(-((np.array([time - first, time - second]) / 0.03) ** 2))
    return peaks[0] - peaks[1] / 2 + rng.normal(0, 0.03, (count, 120))


def test_new_signals_have_uniform_typicality_and_outliers_do_not(rng):
    atlases = [diffeo.build_atlas(beats(rng, 39)) for _ in range(40)]
    new = np.array([atlas.typicality(beats(rng, 50)) for atlas in atlases])
    assert np.mean(new <= 0.05) == pytest.approx(0.05, abs=0.02)
    assert new.mean() == pytest.approx(0.5125, abs=0.03)
    assert np.mean([atlas.typicality(beats(rng, 10, gap=0.1)) <= 0.05 for atlas in atlases]) > 0.5


def test_members_given_again_take_every_rank(atlas, blobs, tmp_path):
    diffeo.write(tmp_path / "atlas.diffeo", atlas)
    ranks = 13 * np.sort(diffeo.read(tmp_path / "atlas.diffeo").typicality(blobs))
    # Each ties with itself, and its second copy draws the mean and the covariance towards it.
    np.testing.assert_allclose(ranks, np.arange(2, 14), atol=3)


def test_an_atlas_without_rough_parameters_compares_its_own(atlas, blob):
    older = atlas.from_state({key: item for key, item in atlas.state().items() if key != "rough_params"})
    usual, strange = older.typicality([blob([(0, 0.01)]), blob([(0, 0.2), (np.pi / 2, -0.17)])])
    assert usual > 0.5 and strange == 1 / 13
