from itertools import product

import numpy as np
import pytest
from scipy import ndimage

import diffeo
from diffeo import Grid, Image, Shape, register


@pytest.fixture(scope="module")
def moving(texture):
    return texture(64, 72)


@pytest.fixture(scope="module")
def fixed(moving, bent):
    return bent(moving)


@pytest.fixture(scope="module")
def result(moving, fixed):
    return register(moving, fixed)


def test_the_result_is_a_pose_and_one_exponential(result, error, moving):
    points = result.moving.grid.points()
    assert error(result) < 0.15 and result.converged and result.ignored == 0
    np.testing.assert_allclose(result.warp(points), result.pose(result.space.exp(result.params)(points)))
    np.testing.assert_allclose(result.warp.apply(moving), result.warped, atol=1e-6)
    assert result.warp.jacobian_map().array.min() > 0


@pytest.mark.parametrize("space", ["cpab", "lddmm"])
@pytest.mark.parametrize("loss", ["ssd", "robust", "correlation", "ncc", "mi"])
def test_a_known_warp_is_recovered(moving, fixed, error, space, loss):
    assert error(register(moving, fixed, space, loss)) < (0.4 if loss == "mi" else 0.3)


def test_a_volume(texture, bent, error):
    moving = texture(30, 34, 32)
    assert error(register(moving, bent(moving))) < 0.25


def test_an_image_stays_on_itself(moving):
    points = Grid(moving.shape).points()
    np.testing.assert_allclose(register(moving, moving).warp(points), points, atol=0.02)


def test_runs_repeat_bit_for_bit_on_any_number_of_threads(texture, bent, monkeypatch):
    moving, found = texture(300, 280), []
    for threads in "13":
        monkeypatch.setenv("DIFFEO_NUM_THREADS", threads)
        found.append(register(moving, bent(moving), iterations=4).params)
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(("spacing", "origin"), [(1e-6, 0), (250.0, -1e4), (1.0, 3e3), (1.0, 1e9)])
def test_units_do_not_matter(moving, fixed, error, result, spacing, origin):
    grid = Grid(moving.shape, spacing=spacing, origin=origin)
    rescaled = register(Image(3e5 * moving, grid), Image(1e-3 * fixed - 0.002, grid))
    assert error(rescaled) == pytest.approx(error(result), abs=0.02)


def test_storage_order_does_not_matter(moving, fixed, result):
    turned = Image(fixed[::-1].T, Grid((72, 64), [[0, -1, 63], [1, 0, 0], [0, 0, 1]]))
    other = register(Image(moving), turned)
    np.testing.assert_array_equal(other.params, result.params)
    np.testing.assert_allclose(other.warped.array.T[::-1], result.warped, atol=1e-4)


def test_a_far_origin_and_another_spacing(moving, fixed, error):
    assert (
        error(register(Image(moving), Image(fixed, Grid(fixed.shape, spacing=2.5, origin=(900, -4000)))))
        < 0.15
    )


def test_mutual_information_matches_another_modality(moving, fixed, error):
    assert error(register(moving, np.cos(7 * fixed), loss="mi")) < 0.4


@pytest.mark.parametrize(
    ("tone", "kinds"),
    [
        (lambda x: 3 - 2 * x, ["LocalCorrelation", "Correlation"]),
        (lambda x: x**2, ["MutualInformation", "LocalCorrelation"]),
        (lambda x: np.cos(7 * x), ["MutualInformation", "LocalCorrelation"]),
    ],
)
def test_the_default_loss_follows_how_the_values_relate(moving, fixed, error, tone, kinds):
    result = register(moving, tone(fixed))
    terms = [term for term, _ in getattr(result.loss, "terms", [(result.loss, 1)])]
    assert [type(term).__name__ for term in terms] == kinds and error(result) < 0.4


@pytest.mark.parametrize("space", ["cpab", "lddmm"])
@pytest.mark.parametrize("shape", [(60, 66), (22, 24, 26)])
def test_no_finite_difference_folds_between_unrelated_images(texture, shape, space):
    result = register(texture(*shape, seed=1), texture(*shape, seed=2), space, scale=1.5, iterations=25)
    grid = Grid(shape)
    for warp in (result.warp, result.warp.inverse):
        moved = warp(grid.points()).reshape(*shape, -1)
        inner = (slice(1, -1),) * len(shape)
        sides = [
            [s * (np.roll(moved, -s, axis) - moved)[inner] for s in (1, -1)] for axis in range(len(shape))
        ]
        assert min(np.linalg.det(np.stack(edges, axis=-1)).min() for edges in product(*sides)) > 0


def test_a_fit_that_is_cut_short_has_not_converged(moving, fixed):
    assert not register(moving, fixed, iterations=2).converged


def test_pictures_that_share_a_third_are_joined(rng):
    whole = ndimage.gaussian_filter(rng.random((110, 250)), 3)
    found = register(Image(whole[:100, :150]), Image(whole[10:, 100:])).warp.inverse([[40.0, 25.0]])
    np.testing.assert_allclose(found, [[50, 125]], atol=0.3)


def test_values_far_from_zero_are_matched_in_double_precision(moving, fixed, error):
    result = register(1e8 + moving.astype(float), 1e8 + fixed.astype(float))
    assert result.params.dtype == np.float64 and error(result) < 0.15


def test_channels_add_their_evidence(moving, bent, error):
    halves = np.stack([moving * (np.arange(72) < 36), 50 * moving * (np.arange(72) >= 36)])
    pair = (
        Image(halves, channel_axis=0),
        Image(np.stack([bent(half) for half in halves], -1), channel_axis=-1),
    )
    assert error(register(*pair)) < 0.2


def test_missing_values_are_left_out_and_counted(moving, fixed, error):
    moving, fixed = moving.copy(), fixed.copy()
    moving[20:26, 20:26], fixed[40:45, 30:40] = np.nan, np.nan
    result = register(moving, fixed)
    assert result.ignored == 86 and error(result) < 0.2


@pytest.mark.parametrize("coarse", [False, True])
def test_a_mask_hides_a_lesion(moving, fixed, error, coarse):
    damaged, mask = fixed.copy(), np.ones(fixed.shape, bool)
    damaged[24:38, 30:44], mask[22:40, 28:46] = 2.0, False
    if coarse:
        mask = Image(mask[::2, ::2], Grid((32, 36), spacing=2, origin=0.5))
    assert error(register(moving, damaged, loss="ssd", mask=mask)) < 0.35
    assert error(register(moving, damaged, loss="ssd")) > 0.5


def test_a_part_is_found_in_the_whole(rng):
    whole = ndimage.gaussian_filter(rng.random((120, 140)), 4)
    found = register(Image(whole), Image(whole[45:115, 10:90])).warp.inverse([[10.0, 10.0], [60.0, 70.0]])
    np.testing.assert_allclose(found, [[55, 20], [105, 80]], atol=0.3)


def test_landmarks_steer_where_the_image_is_blank():
    disc = (np.linalg.norm(Grid((64, 64), origin=-32).points(), axis=1) < 24).reshape(64, 64)
    sources, targets = Shape([[30.0, 26.0], [40.0, 38.0]]), Shape([[26.0, 30.0], [40.0, 35.0]])
    result = register([disc, sources], [disc, targets])
    image, landmarks = result.warped
    np.testing.assert_allclose(landmarks.points, targets.points, atol=0.3)
    assert np.abs(image.array - disc).mean() < 0.01


def test_nine_control_points_match_a_pair_only_when_they_may_move():
    rows, columns = np.mgrid[:48, :48]
    moving = np.sin(rows / 2.5) * np.sin(columns / 2.5)
    space = diffeo.LDDMM(Grid((3, 3), spacing=14, origin=10).points(), kernel_width=7.0)
    fixed = diffeo.LDDMM([[16.0, 18.0], [31.0, 30.0]], 7.0).exp([[3.0, 1.5], [-1.0, -3.0]]).apply(moving)
    held, free = (register(moving, fixed, space, "ssd", move_points=move) for move in (False, True))
    before, held_error, free_error = (
        np.mean((np.asarray(x) - fixed) ** 2) for x in (moving, held.warped, free.warped)
    )
    assert held.space is space and held.align == "none" and free.space.shape == (9, 2)
    assert held_error > 0.4 * before and free_error < 0.03 * before


@pytest.mark.parametrize("shape", [(5, 5), (6, 40), (5, 6, 5)])
def test_tiny_images(shape):
    squares = [np.sum((Grid(shape).points() / shape - centre) ** 2, axis=1) for centre in (0.4, 0.5)]
    moving, fixed = (np.exp(-12 * square).reshape(shape) for square in squares)
    assert np.mean((register(moving, fixed).warped.array - fixed) ** 2) < 0.35 * np.mean(
        (moving - fixed) ** 2
    )


def test_a_result_survives_a_file(result, tmp_path):
    diffeo.write(tmp_path / "result.diffeo", result)
    again = diffeo.read(tmp_path / "result.diffeo")
    assert again.loss == result.loss
    np.testing.assert_array_equal(again.warp.apply(result.moving), result.warped)


def test_progress_counts_through_each_level(moving, fixed):
    seen = []
    register(moving, fixed, iterations=3, progress=seen.append)
    assert [step.done for step in seen] == [1, 2, 3] * len({step.stage for step in seen})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fixed": np.full((64, 72), 3.0)}, r"fixed is constant \(3\)"),
        ({"moving": np.full((64, 72), np.nan)}, "Every value of moving is NaN"),
        ({"fixed": np.arange(9.0)}, "2-dimensional, but fixed is 1-dimensional"),
        ({"fixed": Shape(np.eye(2))}, "probably|two images, or two shapes"),
        (
            {
                "fixed": Image(np.eye(72)[:64], Grid((64, 72), origin=500)),
                "moving": Image(np.eye(9)),
                "align": "none",
            },
            "do not overlap",
        ),
        (
            {"fixed": Image(np.ones((64, 72, 2)) * [1, 2] + np.eye(64, 72)[..., None], channel_axis=2)},
            "channels",
        ),
        ({"moving": Image(np.eye(9)), "fixed": Image.picture(np.eye(9))}, "Image.picture"),
        ({"mask": np.ones((10, 10))}, "mask is a bare array"),
        ({"mask": np.zeros((64, 72))}, "selects no sample"),
        ({"mask": Image(np.ones((9, 9)), Grid((9, 9), origin=500))}, "selects no sample"),
        ({"space": "spline"}, "space is 'spline'"),
        ({"loss": "varifold"}, "compares shapes"),
        ({"align": "rigd"}, "align is 'rigd'"),
        ({"scale": -2}, "scale must be positive"),
        ({"scale": 1e-4}, "finer than"),
        ({"space": diffeo.Affine([(0, 64), (0, 72)]), "scale": 3}, "scale has no effect"),
        ({"space": diffeo.Affine(2)}, "covering"),
        ({"space": diffeo.Affine(3)}, "3-dimensional"),
        ({"space": "cpab", "move_points": True}, "needs control points"),
        ({"device": "tpu"}, "device"),
    ],
)
def test_bad_input_is_named(moving, fixed, changes, message):
    with pytest.raises(diffeo.DiffeoError, match=message):
        register(**{"moving": moving, "fixed": fixed} | changes)


def test_real_brains_overlap_better_than_under_dipy(data_folder):
    with np.load(data_folder / "oasis_3d/brains_2mm.npz") as data:
        images, labels = data["images"][:2], data["labels"][:2]
    moved = register(images[1], images[0]).warp.apply(labels[1], interpolation="nearest")
    names = [name for name, size in enumerate(np.bincount(labels[0].ravel())) if name and size >= 50]
    dice = [
        2 * np.sum((moved == k) & (labels[0] == k)) / (np.sum(moved == k) + np.sum(labels[0] == k))
        for k in names
    ]
    assert np.mean(dice) > 0.614


def test_a_grey_picture_meets_a_colour_one(moving, fixed, error):
    result = register(Image.picture(moving[..., None] * [1.0, 0.5, 0.8]), Image.picture(fixed))
    assert error(result) < 0.15 and result.warped.n_channels == 3
