import numpy as np
import pytest

import diffeo
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes.values import in_lanes, read, write
from diffeo.kernels.launch import Kernel


@pytest.fixture(params=["few", "many", "lattice", "part of a lattice"])
def space(request, rng):
    """One space for each way of working with the kernel matrix."""
    side = {"few": 5, "many": 33}.get(request.param, 20)
    points = diffeo.Grid((side, side), spacing=2.5, origin=40.0).points()
    if request.param in ("few", "many"):
        points = points + rng.uniform(-0.3, 0.3, points.shape)
    if request.param == "part of a lattice":
        points = points[np.linalg.norm(points - points.mean(axis=0), axis=1) < 26]
    return diffeo.LDDMM(points, 2.5)


@in_lanes
@Kernel
def exponentiate(row, item, values):
    write(values, (row, item), exp_minus(read(values, (row, item))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_exponential_is_accurate_to_a_few_roundings(dtype):
    x = np.linspace(0, 40, 10_001, dtype=dtype)
    values = np.append(x, dtype([1e30, np.inf]))[None]
    exponentiate(1, values.size, values)
    assert values[0, 0] == 1
    assert (abs(values[0, :-2] * np.exp(x.astype(float)) - 1) < (4 + x) * np.finfo(dtype).eps).all()
    assert (values[0, -2:] < 1e-19).all()


def test_fields_and_energies_match_the_kernel_table(space, table, around, rng):
    momenta, points = rng.standard_normal((2, *space.shape)), around(space, 70, np.float64)
    forces = rng.standard_normal((2, 70, 2))
    gram, kernel = (table(where, space.control_points, 2.5) for where in (space.control_points, points))
    np.testing.assert_allclose(space.velocity(momenta, points), kernel @ momenta, atol=1e-12)
    np.testing.assert_allclose(space.field_adjoint(forces, points[None]), kernel.T @ forces, atol=1e-12)
    np.testing.assert_allclose(space.metric(momenta), gram @ momenta, atol=1e-12)
    np.testing.assert_allclose(space.energy(momenta), np.sum(momenta * (gram @ momenta), (1, 2)) * 9 / 2.5**2)
    np.testing.assert_array_equal(space.metric(momenta)[1], space.metric(momenta[1:])[0])


def test_the_energys_gradient_for_the_control_points(space, rng):
    momenta, change = rng.standard_normal(space.shape), 1e-6 * rng.standard_normal(space.shape)
    more, less = (space.with_geometry(space.geometry + sign * change).energy(momenta) for sign in (1, -1))
    found = np.sum(space.energy_geometry_gradient(momenta[None]) * change)
    assert found == pytest.approx((more - less) / 2, rel=1e-5)


def test_draws_follow_the_prior(space):
    draws = space.sample(1 + 6000 // space.dim, rng=3)
    assert space.energy(draws).mean() == pytest.approx(space.dim / 2, rel=0.06)
    np.testing.assert_allclose(space.replace(amplitude=5.0).sample(1, rng=3)[0], 6 * draws[0], atol=1e-4)


def test_draws_stay_moderate_where_control_points_coincide():
    draws = diffeo.LDDMM([[0.0], [0.0], [1e-9], [2.0]], 1.0).sample(100)
    assert abs(draws).max() < 100


def test_the_preconditioner_is_symmetric_and_improves_the_conditioning(space, rng):
    a, b = rng.standard_normal((2, 1, *space.shape))
    precondition = space.preconditioner()
    assert np.sum(a * precondition(b)) == pytest.approx(np.sum(b * precondition(a)), rel=1e-8)

    def alignment(vectors):
        return np.sum(a * vectors) / np.linalg.norm(a) / np.linalg.norm(vectors)

    assert alignment(precondition(space.metric(a))) > 0.97 > alignment(space.metric(a))


def test_projection_recovers_momenta(space, rng):
    momenta = rng.standard_normal(space.shape)
    nearby = np.concatenate([space.control_points + rng.normal(0, 0.5, space.shape) for _ in range(3)])
    for points in (space.control_points, nearby):
        np.testing.assert_allclose(space.project(points, space.velocity(momenta, points)), momenta, atol=3e-3)


def test_projection_onto_very_many_scattered_control_points(around, rng):
    space = diffeo.LDDMM(diffeo.Grid((41, 41)).points() + rng.uniform(-0.2, 0.2, (41 * 41, 2)), 1.0)
    points = around(space, 6000)
    velocities = space.velocity(rng.standard_normal(space.shape, np.float32), points)
    assert (
        space.velocity(space.project(points, velocities), points) - velocities
    ).std() < 2e-3 * velocities.std()


@pytest.mark.parametrize("noise_variance", [0.0, 0.3])
def test_conditioning_gives_the_gaussian_mean(space, table, rng, noise_variance):
    points, wanted = space.control_points[::7][:4] + 0.4, rng.standard_normal((4, 2))
    covariance = (
        np.linalg.inv(table(space.control_points, space.control_points, 2.5)) * space.amplitude**2 / 2
    )
    kernel = table(points, space.control_points, 2.5)
    gain = covariance @ kernel.T @ np.linalg.inv(kernel @ covariance @ kernel.T + noise_variance * np.eye(4))
    np.testing.assert_allclose(space.condition(points, wanted, noise_variance), gain @ wanted, atol=1e-3)


def test_refining_keeps_the_field(rng):
    space = diffeo.LDDMM.covering(diffeo.Grid((40, 40)), 4.0)
    momenta, points = space.sample(2), rng.uniform(2, 37, (300, 2))
    finer, refined = space.refine(momenta)
    expected = space.velocity(momenta, points)
    assert finer.kernel_width == 2
    assert abs(finer.velocity(refined, points) - expected).max() < 0.05 * abs(expected).max()


def test_dropping_idle_points_changes_nothing(scattered, rough, around):
    space = scattered(12, 2, 3, tolerance=1e-6)
    mask, points = np.arange(space.groups) % 3 > 0, around(space, 20, np.float64)
    momenta = rough(space, 1.0, np.float64) * mask[:, None]
    np.testing.assert_allclose(
        space.keep(mask).exp(momenta[mask])(points), space.exp(momenta)(points), atol=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "width", "count"), [((16, 16), 3, 36), ((256, 256), 10, 676), ((64,) * 3, 8, 512)]
)
def test_covering_takes_any_kind_of_data(shape, width, count):
    array, grid = np.zeros(shape, np.uint8), diffeo.Grid(shape)
    for data in (array, diffeo.Image(array), grid, diffeo.Shape(grid.bounds.T), [array, grid]):
        space = diffeo.LDDMM.covering(data, kernel_width=width)
        assert space.shape == (count, len(shape))
        np.testing.assert_allclose(space.control_points.mean(axis=0), grid.bounds.mean(axis=1))


def test_points_for_an_image_follow_its_foreground():
    grid = diffeo.Grid((200, 200))
    disc = np.linalg.norm(grid.points() - [70, 90], axis=1).reshape(grid.shape) < 40
    for values in (disc * 1.0, 255.0 - 200 * disc):
        radii = np.linalg.norm(diffeo.LDDMM.for_data([diffeo.Image(values)], 5.0).geometry - [70, 90], axis=1)
        assert 40 < radii.max() < 48
        assert len(radii) > np.pi * 8**2


def test_few_landmarks_are_their_own_control_points(rng):
    few, many = rng.random((30, 2)), rng.random((3000, 2))
    np.testing.assert_array_equal(diffeo.LDDMM.for_data([diffeo.Shape(few)], 0.2).geometry, few)
    assert diffeo.LDDMM.for_data([diffeo.Shape(many)], 0.2).groups < 100


def test_a_warp_survives_its_file(scattered, rough, around, tmp_path):
    space = scattered(10, 2, 3, tolerance=1e-3, amplitude=2.0)
    warp, points = space.exp(rough(space, 1.0)), around(space, 10)
    diffeo.write(tmp_path / "warp.diffeo", warp)
    read_back = diffeo.read(tmp_path / "warp.diffeo")
    np.testing.assert_array_equal(read_back(points), warp(points))
    assert read_back.space.amplitude == 2


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: diffeo.LDDMM(np.zeros((3, 4)), 1.0), "control_points"),
        (lambda: diffeo.LDDMM(np.zeros((0, 2)), 1.0), "control_points"),
        (lambda: diffeo.LDDMM([[0.0, np.nan]], 1.0), "control_points"),
        (lambda: diffeo.LDDMM([[0.0]], -1.0), "kernel_width"),
        (lambda: diffeo.LDDMM([[0.0]], 1.0, tolerance=0), "tolerance"),
        (lambda: diffeo.LDDMM([[0.0]], 1.0, amplitude="large"), "amplitude"),
        (lambda: diffeo.LDDMM.covering([], 1.0), "data"),
        (lambda: diffeo.LDDMM.covering([np.zeros(9), np.zeros((9, 9))], 1.0), "dimension"),
        (lambda: diffeo.LDDMM.covering(np.zeros((99, 99)), 1e-3), "wider kernel"),
        (lambda: diffeo.LDDMM([[0.0]], 1.0).project([[0.0]], [[1.0], [2.0]]), "velocities"),
        (lambda: diffeo.LDDMM([[0.0]], 1.0).condition([[0.0]], [[1.0]], -1), "noise_variance"),
    ],
)
def test_bad_input_is_named(make, named):
    with pytest.raises(diffeo.DiffeoError, match=named):
        make()


def test_many_scattered_control_points_are_fitted_exactly(rng):
    space, points = diffeo.LDDMM(rng.random((1600, 3)), 0.08), rng.random((2500, 3))
    momenta = rng.normal(size=(2, *space.shape))
    velocities = space.velocity(momenta, points)
    np.testing.assert_allclose(
        space.velocity(space.project(points, velocities), points), velocities, atol=1e-5
    )
    # At the minimum, the pull of the misses balances that of the prior.
    found = space.condition(points, velocities[0], 0.01)[None]
    pull = space.field_adjoint(velocities[:1] - space.field(found, points[None]), points[None])
    np.testing.assert_allclose(pull / 0.01, 2 * space.precision(found), rtol=1e-5, atol=1e-2)
