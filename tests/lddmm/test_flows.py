import pickle

import numpy as np
import pytest

import diffeo
from diffeo.errors import LimitError
from diffeo.spaces.lddmm.geodesic import DirectGeodesic
from diffeo.spaces.lddmm.layout import Layout


def largest_error(space, found, expected):
    return np.linalg.norm(found - expected, axis=-1).max() / space.kernel_width


@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("speed", [0.3, 1.0, 2.5])
def test_rough_momenta_hold_the_tolerance_both_ways(scattered, rough, around, reference, ndim, speed):
    space = scattered(25, ndim, 4)
    momenta, points = rough(space, speed), around(space, 300)
    warp = space.exp(momenta)
    assert warp(points).dtype == np.float32
    assert largest_error(space, warp(points), reference(space, momenta, points)[0]) < space.tolerance
    back = reference(space, momenta, points, inverse=True)[0]
    assert largest_error(space, warp.inverse(points), back) < space.tolerance


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_few_points_hold_the_tolerance_with_or_without_a_check(scattered, rough, around, reference, ndim):
    space = scattered(6, ndim, 3)
    momenta, points = np.stack([rough(space, speed) for speed in (0.2, 0.6, 1.0, 2.5)]), around(space, 40)
    for row, moved in zip(momenta, space.exp(momenta)(points), strict=True):
        assert largest_error(space, moved, reference(space, row, points)[0]) < space.tolerance
        np.testing.assert_array_equal(moved, space.exp(row)(points))


@pytest.mark.parametrize("tolerance", [1e-4, 1e-7, 1e-10])
def test_tight_tolerances_hold_in_float64(scattered, rough, around, reference, tolerance):
    space = scattered(12, 2, 3, tolerance=tolerance)
    momenta, points = rough(space, 1.2, np.float64), around(space, 50, np.float64)
    for inverse, warp in enumerate((space.exp(momenta), space.exp(momenta).inverse)):
        expected = reference(space, momenta, points, inverse=inverse, accuracy=1e-13)[0]
        assert largest_error(space, warp(points), expected) < tolerance


def test_a_tolerance_below_float32_gives_what_float32_can(scattered, rough, around, reference):
    space = scattered(12, 2, 3, tolerance=1e-9)
    momenta, points = rough(space, 1.0), around(space, 50)
    assert largest_error(space, space.exp(momenta)(points), reference(space, momenta, points)[0]) < 1e-4


@pytest.mark.parametrize("gap", [0.02, 0.1])
def test_huge_momenta_that_cancel_hold_the_tolerance(around, reference, gap):
    space = diffeo.LDDMM([[5.0, 5.0], [5.0 + 3 * gap, 5.0]], 3.0)
    momenta, points = np.float32([[30, 3], [-30, -2]]), around(space, 100)
    expected = reference(space, momenta, points, inverse=True, accuracy=1e-11)[0]
    assert largest_error(space, space.exp(momenta).inverse(points), expected) < space.tolerance


def test_a_head_on_collision_holds_the_tolerance_in_float32(around, reference):
    space = diffeo.LDDMM([[-0.35, 0.0], [0.35, 0.0]], 1.0)
    momenta, points = np.float32([[[7, 0], [-7, 0]], [[0, 1], [1, 0]]]), around(space, 100)
    moved, pullback = space.exp(momenta).vjp(points)
    assert moved.dtype == pullback(moved)[0].dtype == np.float32
    assert largest_error(space, moved[0], reference(space, momenta[0], points)[0]) < space.tolerance
    np.testing.assert_array_equal(moved[1], space.exp(momenta[1])(points))


@pytest.mark.parametrize("time", [-1.3, 0.0, 0.4, 2.0])
def test_any_time(scattered, rough, around, reference, time):
    space = scattered(10, 2, 3)
    momenta, points = rough(space, 0.7), around(space, 100)
    warp = space.exp(momenta).at(time)
    expected = reference(space, momenta, points, time)[0] if time else points
    assert largest_error(space, warp(points), expected) < space.tolerance
    assert largest_error(space, warp.inverse(warp(points)), points) < 2 * space.tolerance


@pytest.mark.parametrize("inverse", [False, True])
def test_errors_fall_as_the_fourth_power_of_the_step(scattered, rough, around, reference, inverse):
    space = scattered(10, 2, 3)
    momenta, points = rough(space, 1.0, np.float64), around(space, 50, np.float64)
    expected, counts = reference(space, momenta, points, inverse=inverse, accuracy=1e-13)[0], [8, 16, 32]
    moved = [
        space.flow(momenta[None], points[None], inverse=inverse, steps=np.array([n])).moved for n in counts
    ]
    errors = [largest_error(space, found, expected) for found in moved]
    assert np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(-4, abs=0.3)


def test_energy_and_total_momentum_are_conserved(scattered, rough, table):
    space = scattered(20, 2, 3)
    momenta = rough(space, 1.5, np.float64)
    geodesic = DirectGeodesic(Layout(space.control_points, 2.5), momenta[None], 1.0, np.array([100]), 1e-8)
    points, pushes = 2.5 * geodesic.states[0, 400, :2].T, 2.5 * geodesic.states[0, 400, 2:].T
    energy = np.sum(pushes * (table(points, points, 2.5) @ pushes)) / space.amplitude**2
    assert energy == pytest.approx(space.energy(momenta), rel=1e-7)
    np.testing.assert_allclose(pushes.sum(axis=0), momenta.sum(axis=0), atol=1e-11)


def test_one_momentum_of_twice_the_width_does_not_fold():
    warp = diffeo.LDDMM([[40.0, 48.0]], 12.0).exp(np.float32([[24, 0]]))
    grid = diffeo.Grid((112, 96))
    np.testing.assert_allclose(warp(np.float32([[40, 48]])), [[64, 48]], atol=1e-4)
    for direction in (warp, warp.inverse):
        moved = direction.carry(grid, np.dtype(np.float32), np).moved.reshape(*grid.shape, 2)
        assert np.linalg.det(np.stack(np.gradient(moved, axis=(0, 1)), axis=-1)).min() > 0
        assert np.asarray(direction.jacobian_map(grid)).min() > 0


def test_zero_momenta_are_the_identity_with_a_finite_gradient(scattered, around, table):
    space = scattered(10, 2, 3)
    points = around(space, 20)
    moved, pullback = space.exp(np.zeros(space.shape, np.float32)).vjp(points)
    np.testing.assert_array_equal(moved, points)
    expected = table(space.control_points, points, 2.5) @ np.ones((20, 2))
    np.testing.assert_allclose(pullback(np.ones_like(points))[0], expected, atol=1e-4)


def test_no_points(scattered, rough):
    space = scattered(10, 2, 3)
    moved, pullback = space.exp(rough(space, 1.0)).vjp(np.zeros((0, 2), np.float32))
    assert moved.shape == (0, 2)
    assert not pullback(moved)[0].any()


def test_units_of_length_do_not_matter(scattered, rough, around):
    space = scattered(10, 2, 3)
    momenta, points = rough(space, 1.0, np.float64), around(space, 30, np.float64)
    small = diffeo.LDDMM(space.control_points * 1e-6, 2.5e-6)
    np.testing.assert_allclose(small.exp(momenta * 1e-6)(points * 1e-6) * 1e6, space.exp(momenta)(points))


@pytest.mark.parametrize("size", [1e5, 1e30])
def test_absurd_momenta_are_refused(scattered, size):
    space = scattered(10, 2, 3)
    for kind in (space, space.draft()):
        with pytest.raises(LimitError, match="smaller momenta"):
            kind.steps(np.full((1, *space.shape), size, np.float32))


def test_a_draft_is_close_and_stays_a_draft(scattered, rough, around, reference):
    space = scattered(30, 2, 5)
    momenta, points, draft = rough(space, 1.0), around(space, 2000), space.draft()
    moved = draft.exp(momenta)(points)
    assert largest_error(space, moved, reference(space, momenta, points, accuracy=1e-5)[0]) < 0.05
    for copy in (pickle.loads(pickle.dumps(draft)), draft.with_geometry(draft.geometry), draft.draft()):
        np.testing.assert_array_equal(copy.exp(momenta)(points), moved)
