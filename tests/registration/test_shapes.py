import numpy as np
import pytest

import diffeo
from diffeo import Shape, register


def outline(count, bulge=0.0, start=0.0):
    angles = start + np.linspace(0, 2 * np.pi, count, endpoint=False)
    radii = 1 + 0.3 * np.cos(2 * angles) + 0.2 * np.sin(3 * angles) + bulge * np.cos(4 * angles)
    return radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)


def curve(points):
    return Shape(points, np.stack([np.arange(len(points)), np.roll(np.arange(len(points)), 1)], axis=1))


def placed(points):
    return 30 * points @ [[-0.6, 0.8], [-0.8, -0.6]] + [500, -200]


def gap(points, dense):
    return np.linalg.norm(points[:, None] - dense, axis=2).min(axis=1).mean()


@pytest.mark.parametrize("space", ["auto", "cpab"])
def test_landmarks_are_met_without_a_fold(space):
    targets = placed(outline(30, 0.12))
    result = register(Shape(outline(30)), Shape(targets), space)
    assert result.align == "similarity" and np.abs(result.warped.points - targets).max() < 0.4
    around = diffeo.Grid.spanning([(-1.5, 1.5)] * 2, (40, 40))
    assert result.warp.jacobian_map(around).array.min() > 0


def test_missing_landmarks_are_left_out_and_counted():
    sources, targets = outline(30), placed(outline(30, 0.12))
    complete = targets.copy()
    sources[3], targets[[3, 17]] = np.nan, np.nan
    result = register(Shape(sources), Shape(targets))
    assert result.ignored == 2 and np.isnan(result.warped.points[3]).all()
    assert np.nanmax(np.abs(result.warped.points - complete)) < 1.0


def test_labels_say_which_landmarks_correspond():
    labels, targets = list("abcdefgh"), placed(outline(8, 0.05))
    result = register(Shape(outline(8), labels=labels), Shape(targets[:0:-1], labels=labels[:0:-1]))
    assert result.ignored == 1
    np.testing.assert_allclose(result.warped.points[1:], targets[1:], atol=0.3)


def test_the_robust_loss_ignores_a_wrong_landmark():
    targets = placed(outline(40, 0.04))
    damaged = targets.copy()
    damaged[5] += 300
    assert (
        np.abs(register(Shape(outline(40)), Shape(damaged), loss="robust").warped.points - targets).max() < 1
    )


@pytest.mark.parametrize("make", [curve, Shape])
def test_outlines_without_correspondence(make):
    result = register(make(outline(150)), make(placed(outline(190, 0.08, start=1.0))))
    dense = placed(outline(3000, 0.08))
    assert isinstance(result.loss, diffeo.losses.Varifold)
    assert gap(result.warped.points, dense) < 0.25 * gap(result.pose(outline(150)), dense) < 0.5


def test_a_shuffled_cloud_is_not_taken_for_landmarks(rng):
    result = register(Shape(outline(200)), Shape(rng.permutation(placed(outline(200)))), "similarity")
    np.testing.assert_allclose(result.warped.points, placed(outline(200)), atol=0.3)


@pytest.mark.parametrize(
    ("fixed", "options", "message"),
    [
        (Shape(outline(29)), {}, "30 landmarks .* and 29"),
        (Shape(np.full((30, 2), np.nan)), {}, "Every point of fixed"),
        (Shape(outline(30)), {"mask": np.ones((9, 9))}, "mask"),
        (Shape(outline(30)), {"loss": "mi"}, "compares images"),
        (outline(30), {}, "diffeo.Shape"),
    ],
)
def test_bad_input_is_named(fixed, options, message):
    with pytest.raises(diffeo.DiffeoError, match=message):
        register(Shape(outline(30)), fixed, **options)
