import numpy as np
import pytest

import diffeo

SMALL = [
    {"cells": 6},
    {"knots": [0, 0.1, 0.5, 0.6, 2.0], "boundary": "free", "prior": "membrane"},
    {"cells": (3, 2), "bounds": [(0, 3), (0, 1)]},
    {"cells": (2, 2), "boundary": "free", "prior": "membrane"},
    {"cells": (2, 2, 3), "boundary": "sliding"},
    {"cells": (2, 1, 2), "boundary": "fixed", "tessellation": "twenty-four"},
    {"cells": (3, 3), "volume_preserving": True},
    {"cells": (2, 2), "basis": "orthonormal"},
    {"cells": (2, 2), "prior": "affine"},
    {"cells": 5, "prior": "affine", "boundary": "free"},
    {"cells": (2, 2), "prior": "affine", "tessellation": "boxes", "boundary": "free"},
    {"cells": (2, 2, 2, 3), "boundary": "free"},
    {"cells": (2, 2, 2, 3)},
]


@pytest.mark.parametrize("options", SMALL)
def test_draws_have_the_covariance_of_the_energy(options):
    space = diffeo.CPAB(**options)
    white = space.sample(6000) @ np.linalg.cholesky(2 * space.precision(np.eye(space.dim)))
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(space.dim), atol=0.07)


@pytest.mark.parametrize("options", [*SMALL, {"cells": (10, 11)}, {"cells": (5, 4, 5), "prior": "membrane"}])
def test_operators_are_symmetric_and_positive(options):
    space = diffeo.CPAB(**options)
    for operator in space.precision, space.metric, space.preconditioner():
        matrix = operator(np.eye(space.dim))
        np.testing.assert_allclose(matrix, matrix.T, atol=1e-11 * np.abs(matrix).max())
        assert np.linalg.eigvalsh(matrix)[0] > 0
        assert operator(np.ones((2, space.dim), np.float32)).dtype == np.float32


@pytest.mark.parametrize("options", SMALL)
@pytest.mark.parametrize(("count", "noise"), [(1, 0.0), (2, 0.01), (80, 0.01)])
def test_conditioning_is_the_gaussian_formula(options, count, noise, scatter, rng):
    space = diffeo.CPAB(**options)
    points, velocities = scatter(space, count, rng), rng.normal(size=(count, space.ndim))
    design = space.velocity(np.eye(space.dim), points).reshape(space.dim, -1).T
    gain = np.linalg.solve(2 * space.precision(np.eye(space.dim)), design.T)
    expected = gain @ np.linalg.solve(design @ gain + noise * np.eye(len(design)), velocities.ravel())
    np.testing.assert_allclose(space.condition(points, velocities, noise), expected, rtol=1e-6, atol=1e-8)


def test_conditioning_on_what_cannot_be_met(rng):
    space = diffeo.CPAB((3, 3))
    points, velocities = [[0.0, 0.5], [0.4, 0.4], [0.4, 0.4]], [[1.0, 0.2], [0.1, 0.0], [0.3, 0.0]]
    found = space.velocity(space.condition(points, velocities), points)
    np.testing.assert_allclose(found, [[0, 0.2], [0.2, 0], [0.2, 0]], atol=1e-9)
    points, params = rng.uniform(size=(500, 2)), space.sample(1)[0]
    np.testing.assert_allclose(space.condition(points, space.velocity(params, points)), params, atol=1e-8)


@pytest.mark.parametrize("cells", [200, (24, 24), (12, 12, 12)])
def test_amplitude_is_a_share_of_the_box(cells):
    ndim = np.size(cells)
    space = diffeo.CPAB(cells, [(0, 10), (0, 7), (0, 5)][:ndim], "free", amplitude=0.03)
    draws = space.sample(300).reshape(-1, ndim)
    np.testing.assert_allclose(draws.std(axis=0), 0.03 * space.bounds[:, 1], rtol=0.2)


@pytest.mark.parametrize(("prior", "order"), [("membrane", 1), ("bending", 2)])
def test_energy_of_a_cosine(prior, order):
    """Relative to a constant of the same mean square, it is (1 + (smoothness · wavenumber)²) ^ order."""
    for cells in (16, 8, 8), (32, 8, 8):
        space = diffeo.CPAB(cells, boundary="free", prior=prior, smoothness=0.3)
        wave = np.repeat(np.sqrt(2) * np.cos(np.pi * space.tessellation.vertices[:, 0]), 3)
        flat = diffeo.CPAB((1, 1, 1), boundary="free", prior=prior, smoothness=0.3).energy(np.ones(24))
        assert space.energy(wave) / flat == pytest.approx((1 + (0.3 * np.pi) ** 2) ** order, rel=0.005)
        assert wave @ space.metric(wave[None])[0] == pytest.approx(3)


def test_affine_prior_finds_affine_fields_smooth(rng):
    energies = []
    for cells in 1, 7:
        space = diffeo.CPAB((cells, cells), boundary="free", prior="affine")
        energies.append(space.energy((space.tessellation.vertices @ [[1, 2], [-3, 0.5]] + 1).ravel()))
    assert energies[0] == pytest.approx(energies[1])


def test_units_do_not_matter():
    for prior in "bending", "affine":
        small, large = (diffeo.CPAB((3, 4), [(0, unit), (unit, 3 * unit)], prior=prior) for unit in (1, 1e4))
        np.testing.assert_allclose(large.sample(2), 1e4 * small.sample(2), rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"cells": (160, 160)},
        {"cells": (33, 33, 33)},
        {"cells": 100_000},
        {"cells": (140, 100), "volume_preserving": True},
        {"cells": (53, 53), "volume_preserving": True, "boundary": "fixed"},
        {"cells": (28, 28), "prior": "affine"},
    ],
)
def test_large_priors(options):
    space = diffeo.CPAB(**options)
    assert space.energy(space.sample(1)[0]) == pytest.approx(space.dim / 2, rel=0.1)
    point, velocity = np.full((1, space.ndim), 0.37), np.full((1, space.ndim), 0.1)
    np.testing.assert_allclose(space.velocity(space.condition(point, velocity), point), velocity, rtol=1e-5)


@pytest.mark.parametrize("noise", [0.0, 1e-4])
@pytest.mark.parametrize(
    "options",
    [
        {"cells": 150, "prior": "membrane"},
        {"cells": (9, 8)},
        {"cells": (9, 8), "prior": "affine", "boundary": "free"},
        {"cells": (16, 15), "volume_preserving": True},
        {"cells": (4, 5, 4), "basis": "orthonormal"},
    ],
)
def test_conditioning_on_many_points_is_gaussian_regression(options, noise, rng):
    space = diffeo.CPAB(**options)
    points, units = rng.random((110 // space.ndim, space.ndim)), np.eye(space.dim)
    velocities = space.velocity(space.sample(1)[0], points)
    design = space.velocity(units, points).reshape(space.dim, -1)
    spread = np.linalg.solve(2 * space.precision(units), design)
    weights = np.linalg.lstsq(design.T @ spread + noise * np.eye(velocities.size), velocities.ravel(), 1e-13)[
        0
    ]
    expected = spread @ weights
    found = space.condition(points, velocities, noise)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_conditioning_a_long_line(rng):
    space, points = diffeo.CPAB(4000), rng.random((12_000, 1))
    found = space.condition(points, 0.1 * np.sin(np.pi * points), 1e-5)
    np.testing.assert_allclose(space.velocity(found, points), 0.1 * np.sin(np.pi * points), atol=1e-4)
