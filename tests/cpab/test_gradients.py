import numpy as np
import pytest

import diffeo


def check_pullback(make_warp, params, points, rng, rtol, move_points=True):
    """Against central differences along random directions."""
    seed = rng.normal(size=points.shape)
    d_params, d_points = make_warp(params).vjp(points)[1](seed)
    assert np.isfinite(d_points).all()
    for dp, dx in [(1e-7, 0), (0, 1e-7)][: 1 + move_points]:
        dp, dx = dp * rng.normal(size=params.shape), dx * rng.normal(size=points.shape)
        change = make_warp(params + dp)(points + dx) - make_warp(params - dp)(points - dx)
        found = (d_params * dp).sum() + (d_points * dx).sum()
        assert found == pytest.approx((change * seed).sum() / 2, abs=rtol * np.linalg.norm(change))


@pytest.mark.parametrize("speed", [0.2, 1.5])
def test_gradients_match_finite_differences(space, speed, scatter, rough, rng):
    params, points = rough(space, speed, rng), scatter(space, 40, rng, beyond=0.15)
    check_pullback(space.exp, params, points, rng, rtol=2e-5)
    check_pullback(lambda p: space.exp(p).at(0.6).inverse, params, points, rng, rtol=2e-5)
    check_pullback(space.draft().exp, params, points, rng, rtol=2e-5)


def test_gradient_at_zero_is_the_fields_transpose(space, scatter, rng):
    points = np.vstack([scatter(space, 30, rng, beyond=0.2), space.tessellation.vertices])
    seed = rng.normal(size=points.shape)
    for form in space, space.draft():
        d_params, d_points = form.exp(np.zeros(space.dim)).vjp(points)[1](seed)
        np.testing.assert_allclose(d_params, space.field_adjoint(seed[None], points[None])[0], atol=1e-12)
        np.testing.assert_allclose(d_points, seed, atol=1e-14)


def test_gradients_on_vertices_faces_and_the_boundary(space, rough, rng):
    edges = space.tessellation.edges()
    points = np.vstack([space.tessellation.vertices, edges.mean(axis=1)])
    check_pullback(space.exp, rough(space, 0.2, rng), points, rng, rtol=1e-4, move_points=False)


def test_jacobian_on_a_closed_boundary_is_the_inner_one(rough, rng):
    for space in diffeo.CPAB(5), diffeo.CPAB((3, 3)):
        warp, ends = space.exp(rough(space, 0.2, rng)), np.array([[0, 0.43], [1, 0.61]])[:, : space.ndim]
        np.testing.assert_allclose(warp.jacobian(ends), warp.jacobian(ends.clip(1e-9, 1 - 1e-9)), atol=1e-6)


def test_single_precision_gradients(space, scatter, rough, rng):
    params, points = rough(space, 0.3, rng).astype(np.float32), scatter(space, 500, rng).astype(np.float32)
    seed = rng.normal(size=points.shape)
    singles, doubles = (space.exp(p).vjp(points)[1](seed) for p in (params, params.astype(float)))
    for single, double in zip(singles, doubles, strict=True):
        assert single.dtype == np.float32
        assert np.linalg.norm(single - double) < 1e-3 * np.linalg.norm(double)


def test_gradient_survives_a_collapse_onto_the_boundary(scatter, rng):
    """Heights shrink by e⁻⁴⁰, so the way back from the end alone would find the wrong path."""
    space = diffeo.CPAB((3, 3))
    x, y = (vertices := space.tessellation.vertices).T
    params = space.project(vertices, np.stack([3 * y * (0.5 - x) + 0.1, -40 * y], axis=1))
    check_pullback(space.exp, params, 0.2 + scatter(space, 20, rng) / 2, rng, rtol=1e-4)


def test_gradient_beside_an_interval_that_is_almost_still(rng):
    space = diffeo.CPAB(6, boundary="free")
    params = np.array([9.0, 11.0, 7.0, 8.0, -1.0, 1e-18, 10.0])
    check_pullback(space.exp, params, rng.uniform(0, 0.5, (50, 1)), rng, rtol=1e-5, move_points=False)


@pytest.mark.parametrize("options", [{"volume_preserving": True}, {"basis": "orthonormal"}])
def test_gradients_in_other_bases_and_in_stages(options, scatter, rng):
    space = diffeo.CPAB((3, 3), **options)
    for form in space, diffeo.StagedCPAB(space, 2):
        check_pullback(
            lambda p, form=form: form.exp(p).inverse, form.sample(1)[0], scatter(space, 30, rng), rng, 2e-5
        )
