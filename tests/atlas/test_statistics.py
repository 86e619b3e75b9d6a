import numpy as np
import pytest
from scipy import linalg, stats
from scipy.spatial.distance import cdist

import diffeo
from diffeo import DiffeoError, Shape
from diffeo.tasks.typicality import typicality

HEXAGON = np.column_stack([np.cos(np.arange(6) * np.pi / 3), np.sin(np.arange(6) * np.pi / 3)])


@pytest.fixture(scope="module")
def hexagons():
    """Posed at random. The second twelve have their first corner pushed out."""
    rng, shapes = np.random.default_rng(0), []
    for number in range(24):
        points = HEXAGON + 0.02 * rng.normal(size=(6, 2))
        points[0, 0] += 0.2 * (number >= 12)
        turn = stats.special_ortho_group.rvs(2, random_state=rng)
        shapes.append(Shape((1 + number / 10) * points @ turn + rng.normal(size=2)))
    return shapes


@pytest.fixture(scope="module")
def shape_atlas(hexagons):
    return diffeo.build_atlas(hexagons)


@pytest.mark.parametrize("count", [4, 40])
def test_modes_solve_the_kernels_eigenproblem(count, rng):
    space, params = diffeo.LDDMM(HEXAGON, 1.2), rng.normal(size=(count, 6, 2))
    kernel = np.kron(np.exp(-cdist(HEXAGON, HEXAGON, "sqeuclidean") / 1.2**2), np.eye(2))
    covariance = np.cov(params.reshape(count, -1).T)
    expected = linalg.eigh(kernel @ covariance @ kernel, kernel, eigvals_only=True)[::-1][: count - 1]
    modes = diffeo.pca(space, params)
    directions = modes.directions.reshape(len(expected), -1)
    np.testing.assert_allclose(modes.variances, expected, rtol=1e-8)
    np.testing.assert_allclose(directions @ kernel @ directions.T, np.eye(len(expected)), atol=1e-8)
    np.testing.assert_allclose(
        modes.mean + np.tensordot(modes.scores, modes.directions, 1), params, atol=1e-8
    )
    np.testing.assert_allclose(modes.transform(params), modes.scores, atol=1e-8)
    np.testing.assert_allclose(np.cov(modes.sample(50_000).reshape(-1, 12).T), covariance, atol=0.08)


def test_modes_without_variance_are_dropped(rng):
    params = np.multiply.outer(rng.normal(size=9), rng.normal(size=(6, 2)))
    assert len(diffeo.pca(diffeo.LDDMM(HEXAGON, 1.0), params).variances) == 1
    with pytest.raises(DiffeoError, match="at least 2"):
        diffeo.pca(diffeo.LDDMM(HEXAGON, 1.0), params[:1])


def test_typicality_is_uniform_for_members(rng):
    space = diffeo.LDDMM(HEXAGON, 1.0)
    shares = [
        typicality(diffeo.pca(space, rng.normal(size=(9, 6, 2))), rng.normal(size=(20, 6, 2)))
        for _ in range(100)
    ]
    assert np.mean(shares) == pytest.approx(0.55, abs=0.04)
    assert np.mean(np.less_equal(shares, 0.1)) == pytest.approx(0.1, abs=0.04)


def test_typicality_ranks_mahalanobis_distances_with_the_newcomer_included(rng):
    modes = diffeo.pca(diffeo.LDDMM(HEXAGON, 1.0), rng.normal(size=(40, 6, 2)))
    newcomers, expected = rng.normal(size=(10, 6, 2)), []
    for scores in modes.transform(newcomers):
        points = np.vstack([scores, modes.scores])
        covariance = np.cov(points.T)
        inverse = np.linalg.inv(covariance + np.trace(covariance) / 13 * np.eye(12))
        distances = cdist(points, [points.mean(axis=0)], "mahalanobis", VI=inverse)
        expected.append(np.mean(distances >= distances[0]))
    np.testing.assert_allclose(typicality(modes, newcomers), expected)


def test_warps_with_their_poses_reach_the_subjects_and_sizes_are_kept(shape_atlas, hexagons):
    for warp, subject, size in zip(shape_atlas.warps, hexagons, shape_atlas.sizes, strict=True):
        errors = warp.apply(shape_atlas.template).points - subject.points
        assert np.sqrt(np.mean(errors**2)) < 0.03 * size * np.abs(shape_atlas.template).max()
    assert np.corrcoef(shape_atlas.sizes, np.arange(24))[0, 1] > 0.999


def test_encoding_leaves_the_pose_out(shape_atlas, hexagons):
    moved = Shape(3 * hexagons[20].points @ [[0, 1], [-1, 0]] + 100)
    np.testing.assert_allclose(shape_atlas.encode(moved), shape_atlas.params[20], atol=0.02)


def test_the_map_finds_where_groups_differ(shape_atlas):
    found = diffeo.compare_groups(shape_atlas, ["plain"] * 12 + ["pointed"] * 12, permutations=999)
    assert found.p_value == found.local_p_values[0] == 0.001
    assert found.map.argmax() == 0
    assert found.groups == ("plain", "pointed")


def test_the_test_agrees_with_scipys(shape_atlas):
    scores, labels = shape_atlas.modes.scores, np.arange(24) % 2

    def distance(first, second):
        return np.linalg.norm(scores[first].mean(axis=0) - scores[second].mean(axis=0))

    groups = np.flatnonzero(labels), np.flatnonzero(1 - labels)
    expected = stats.permutation_test(
        groups, distance, alternative="greater", n_resamples=4000, random_state=0
    )
    assert diffeo.compare_groups(shape_atlas, labels).p_value == pytest.approx(expected.pvalue, abs=0.03)


def test_shuffled_labels_hold_the_level(shape_atlas, rng):
    tests = [diffeo.compare_groups(shape_atlas, rng.permutation(24) % 3, 99, rng) for _ in range(400)]
    assert np.mean([test.p_value <= 0.05 for test in tests]) == pytest.approx(0.05, abs=0.025)
    assert np.mean([test.local_p_values.min() <= 0.05 for test in tests]) == pytest.approx(0.05, abs=0.025)


def test_an_image_atlas_maps_the_difference_as_an_image(atlas, population):
    found = diffeo.compare_groups(atlas, population(12)[1][:, 0] > 0.02, permutations=199)
    row, column = np.unravel_index(np.argmax(found.map), (24, 24))
    assert found.local_p_values.min() < 0.05
    assert column > row


def test_gorilla_sexes_differ_with_size_removed(data_folder):
    skulls = np.load(data_folder / "landmarks2d" / "ape_skulls.npz")
    gorillas = np.char.startswith(skulls["group"], "gor")
    atlas = diffeo.build_atlas([Shape(points) for points in skulls["landmarks"][gorillas]])
    assert diffeo.compare_groups(atlas, skulls["group"][gorillas]).p_value < 0.001


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], "each of the 24"),
        ([0] * 24, "1 distinct"),
        ([f"s{k}" for k in range(24)], "24 distinct"),
        (["a"] * 23 + ["b"], "'b' has one subject"),
        (range(24), "measurement"),
        ([str(20 + k // 2) for k in range(24)], "measurement"),
        ([">89", *(str(60 + k % 7) for k in range(23))], "measurement"),
        ([1.5] * 12 + [2.5] * 11 + [3.1], "measurement"),
        ({"nobody": "a"}, "missing"),
        ([None] * 24, "0 distinct"),
    ],
)
def test_bad_labels_are_refused(shape_atlas, labels, message):
    with pytest.raises(DiffeoError, match=message):
        diffeo.compare_groups(shape_atlas, labels)


@pytest.mark.parametrize(
    ("labels", "groups"),
    [
        ([1, 1.0, "1.0", 2] * 6, ("1", "2")),
        ([0, 0.5, 10] * 8, ("0", "0.5", "10")),
        ([*"12345678"] * 3, (*"12345678",)),
        (["None", "drug"] * 12, ("None", "drug")),
    ],
)
def test_codes_and_a_few_levels_are_groups(shape_atlas, labels, groups):
    assert diffeo.compare_groups(shape_atlas, labels, 9).groups == groups


@pytest.mark.parametrize("missing", [None, np.nan, ""])
def test_subjects_without_a_label_are_left_out(shape_atlas, missing):
    labels = [*"ab" * 10]
    found = diffeo.compare_groups(shape_atlas, [missing] * 4 + labels, 199)
    expected = diffeo.compare_groups(shape_atlas.replace(params=shape_atlas.params[4:]), labels, 199)
    assert (found.ignored, found.groups, found.p_value) == (4, ("a", "b"), expected.p_value)
    np.testing.assert_allclose(found.local_statistic, expected.local_statistic, rtol=1e-4)


def test_missing_landmarks_are_left_out_and_counts_must_agree(hexagons):
    holed = hexagons[0].points.copy()
    holed[2] = np.nan
    atlas = diffeo.build_atlas([Shape(holed), *hexagons[1:8]])
    assert atlas.ignored.tolist() == [1] + [0] * 7
    np.testing.assert_allclose(atlas.warps[0].apply(atlas.template), hexagons[0], atol=0.1)
    with pytest.raises(DiffeoError, match=r"5.*6|6.*5"):
        diffeo.build_atlas([Shape(HEXAGON[:5]), *hexagons[:3]])


def test_curves_without_correspondence():
    def ellipse(count, height):
        angles, index = np.linspace(0, 2 * np.pi, count, endpoint=False), np.arange(count)
        return Shape(
            np.column_stack([np.cos(angles), height * np.sin(angles)]),
            np.column_stack([index, np.roll(index, -1)]),
        )

    heights = [0.5, 0.65, 0.8]
    atlas = diffeo.build_atlas(
        [ellipse(60 + 7 * k, h) for k, h in enumerate(heights)], align="none", sparsity=0
    )
    assert len(atlas.template.points) == 67
    for warp, height in zip(atlas.warps, heights, strict=True):
        x, y = warp(atlas.template.points).T
        np.testing.assert_allclose(np.hypot(x, y / height), 1, atol=0.03)
