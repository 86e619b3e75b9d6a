import numpy as np
import pytest

import diffeo
from diffeo.spaces.affine import MOTIONS, Pose

BOUNDS = [(10, 30), (-5, 5), (0, 12)]


@pytest.fixture(params=[(ndim, motion) for ndim in (1, 2, 3) for motion in MOTIONS], ids=str)
def space(request):
    ndim, motion = request.param
    return diffeo.Affine(BOUNDS[:ndim], motion)


def test_the_warp_is_its_matrix_and_of_its_kind(space, rng):
    params, points = space.sample(1)[0], 20 * rng.random((9, space.ndim))
    warp, matrix = space.exp(params), space.matrix(params)
    np.testing.assert_allclose(warp(points), Pose(matrix)(points), atol=1e-12)
    np.testing.assert_allclose(warp.inverse(warp(points)), points, atol=1e-12)
    np.testing.assert_allclose(warp.at(0.5)(warp.at(0.5)(points)), warp(points), atol=1e-12)
    np.testing.assert_allclose(warp.jacobian(points)[3], matrix[:-1, :-1], atol=1e-12)
    stretches = np.linalg.svd(matrix[:-1, :-1], compute_uv=False)
    assert (np.ptp(stretches) < 1e-12) == (space.motion != "affine" or space.ndim == 1)
    assert (abs(stretches[0] - 1) < 1e-12) == (space.motion == "rigid")


def test_gradients_match_finite_differences(space, rng):
    params, direction = space.sample(2), 1e-6 * space.sample(2, rng=1)
    points, cotangent = 20 * rng.random((9, space.ndim)), rng.random((2, 9, space.ndim))
    d_params, _ = space.exp(params).inverse.vjp(points)[1](cotangent)
    ahead, behind = (space.exp(params + sign * direction).inverse(points) for sign in (1, -1))
    assert np.vdot(d_params, direction) == pytest.approx(np.vdot(cotangent, ahead - behind) / 2, rel=1e-6)


def test_project_inverts_velocity(space, rng):
    params, points = space.sample(2), 20 * rng.random((9, space.ndim))
    np.testing.assert_allclose(space.project(points, space.velocity(params, points)), params, atol=1e-8)
    assert space.energy(space.sample(4000)).mean() == pytest.approx(space.dim / 2, rel=0.08)


def test_a_pose_composes_and_differentiates(rng):
    space, points = diffeo.Affine(2), rng.random((5, 2))
    pose, inner = Pose([[0, -2, 1], [1, 0, 3], [0, 0, 1]]), space.exp(space.sample(1)[0])
    expected = pose.matrix @ space.matrix(inner.params)
    np.testing.assert_allclose((pose @ inner).inverse(points), Pose(expected).inverse(points), atol=1e-12)
    np.testing.assert_allclose((pose @ inner).jacobian(points)[0], expected[:2, :2], atol=1e-12)


@pytest.mark.parametrize(
    "make", [lambda: diffeo.Affine(4), lambda: diffeo.Affine(2, "shear"), lambda: Pose(np.zeros((3, 3)))]
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(diffeo.DiffeoError):
        make()
