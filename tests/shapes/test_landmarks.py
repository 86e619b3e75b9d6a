import numpy as np
import pytest
from scipy.spatial import procrustes
from scipy.spatial.transform import Rotation

import diffeo
from diffeo.losses.landmarks import Landmarks


def test_the_loss_leaves_out_missing_landmarks(rng):
    moving, fixed, predicted = rng.normal(size=(3, 6, 2))
    moving[0, 1] = fixed[4] = np.nan
    compare = Landmarks().bind(diffeo.Shape(moving), [diffeo.Shape(fixed)], None, np.float64, np)
    values, gradient = compare(predicted[None])
    kept = [1, 2, 3, 5]
    assert values[0] == pytest.approx(((predicted - fixed)[kept] ** 2).sum())
    np.testing.assert_allclose(gradient[0, kept], 2 * (predicted - fixed)[kept])
    assert not gradient[0, [0, 4]].any()


def test_the_robust_loss_is_geman_mcclure(rng):
    moving, fixed, step = rng.normal(size=(3, 6, 3))
    compare = Landmarks(True, 0.7).bind(diffeo.Shape(moving), [diffeo.Shape(fixed)], None, np.float64, np)
    values, gradient = compare(np.stack([moving, moving + 1e-6 * step, moving - 1e-6 * step]))
    squares = ((moving - fixed) ** 2).sum(axis=1)
    assert values[0] == pytest.approx((squares * 0.49 / (squares + 0.49)).sum())
    assert (gradient[0] * step).sum() == pytest.approx((values[1] - values[2]) / 2e-6)


def test_labels_in_another_order_are_refused(rng):
    first, second = (diffeo.Shape(rng.normal(size=(4, 2)), labels=labels) for labels in ("abcd", "acbd"))
    with pytest.raises(diffeo.DiffeoError, match="different orders: one has 'b' where the other has 'c'"):
        diffeo.generalized_procrustes([first, second])


def test_counts_that_differ_are_named(rng):
    first, second = (
        diffeo.Shape(rng.random((5, 2)), name="a.csv"),
        diffeo.Shape(rng.random((6, 2)), name="b.csv"),
    )
    with pytest.raises(diffeo.DiffeoError, match=r"5 landmarks in a\.csv and 6 in b\.csv"):
        Landmarks().bind(first, [second], None, np.float32, np)


@pytest.mark.parametrize(
    ("align", "size", "shear"), [("rigid", 1, 0), ("similarity", 2.5, 0), ("affine", 2, 0.4)]
)
def test_a_known_pose_is_recovered_despite_missing_landmarks(align, size, shear, rng):
    truth = np.eye(4)
    truth[:3, :3] = (
        size * Rotation.from_rotvec([2.0, -1.0, 0.5]).as_matrix() @ (np.eye(3) + shear * np.eye(3, k=1))
    )
    truth[:3, 3] = 1000, -20, 3
    moving = rng.normal(size=(9, 3))
    fixed = diffeo.Shape(moving).transformed(truth).points
    moving[2] = fixed[5, 0] = np.nan
    np.testing.assert_allclose(diffeo.procrustes_matrix(moving, fixed, align), truth, atol=1e-9)


def test_the_residual_is_scipys(rng):
    moving = rng.normal(size=(12, 2))
    fixed, _, disparity = procrustes(moving + 0.2 * rng.normal(size=(12, 2)), moving)
    moved = diffeo.Shape(moving).transformed(diffeo.procrustes_matrix(moving, fixed)).points
    assert ((moved - fixed) ** 2).sum() == pytest.approx(disparity)


@pytest.mark.parametrize("align", ["rigid", "similarity", "affine"])
def test_a_pose_never_mirrors_or_flattens(align, rng):
    points = rng.normal(size=(8, 3))
    flat, line = points * [1, 1, 0], points * [1, 0, 0]
    for moving, fixed in [
        (points, points * [-1, 1, 1]),
        (points, flat),
        (flat, points),
        (points[:1], flat[:1]),
    ]:
        assert np.linalg.det(diffeo.procrustes_matrix(moving, fixed, align)) > 1e-3
    np.testing.assert_allclose(diffeo.procrustes_matrix(line, line, align), np.eye(4), atol=1e-9)


@pytest.mark.parametrize("scale", [True, False])
def test_posed_copies_of_one_shape_coincide(scale, rng):
    shape, sizes = rng.normal(size=(10, 3)), rng.uniform(0.5, 2, 6) if scale else np.ones(6)
    copies = np.array([size * Rotation.random(rng=rng).apply(shape) + rng.normal(size=3) for size in sizes])
    copies[range(6), range(6)] = np.nan
    found = diffeo.generalized_procrustes(copies, scale=scale)
    assert np.array_equal(np.isnan(found.aligned), np.isnan(copies))
    assert np.nanmax(np.abs(found.aligned - found.mean)) < 1e-7
    np.testing.assert_allclose(found.sizes, sizes / np.exp(np.log(sizes).mean()), rtol=1e-6)
    np.testing.assert_allclose(
        diffeo.Shape(found.mean).transformed(found.poses[0]).points[1:], copies[0, 1:], atol=1e-6
    )


def test_the_mean_does_not_depend_on_the_order_of_subjects(rng):
    shapes = rng.normal(size=(10, 2)) + 0.2 * rng.normal(size=(7, 10, 2))
    forwards, backwards = diffeo.generalized_procrustes(shapes), diffeo.generalized_procrustes(shapes[::-1])
    np.testing.assert_allclose(forwards.mean, backwards.mean, atol=1e-7)
