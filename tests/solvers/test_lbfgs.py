import numpy as np
from scipy.optimize import rosen, rosen_der

from diffeo.solvers.lbfgs import minimize


def rosenbrock(x):
    return np.array([rosen(row) for row in x]), np.array([rosen_der(row) for row in x])


def test_finds_the_rosenbrock_minimum(rng):
    found = minimize(rosenbrock, rng.uniform(0, 2, (4, 6)), iterations=300, tolerance=1e-12)
    np.testing.assert_allclose(found.x, 1, atol=1e-6)
    assert (np.diff(found.history, axis=0) <= 0).all()


def test_a_row_does_not_depend_on_its_batch(rng):
    start = rng.uniform(-1, 2, (5, 7))
    together = minimize(rosenbrock, start, iterations=40)
    alone = minimize(rosenbrock, start[3:4], iterations=40)
    np.testing.assert_array_equal(together.x[3], alone.x[0])


def test_an_exact_preconditioner_solves_a_quadratic_in_two_steps(rng):
    curvature = np.logspace(0, 8, 50)
    found = minimize(
        lambda x: ((curvature * x**2).sum(axis=1), 2 * curvature * x),
        rng.normal(size=(1, 50)),
        iterations=2,
        precondition=lambda gradient: gradient / curvature,
    )
    np.testing.assert_allclose(found.x, 0, atol=1e-9)


def test_infinite_trials_are_rejected():
    def walled(x):
        beyond = x[:, 0] > 1.5
        return np.where(beyond, np.inf, (x[:, 0] - 1) ** 2), np.where(beyond[:, None], np.nan, 2 * (x - 1))

    found = minimize(walled, np.zeros((2, 1)), first_step=100.0)
    np.testing.assert_allclose(found.x, 1, atol=1e-8)


def test_a_start_at_the_minimum_has_converged():
    found = minimize(rosenbrock, np.ones((1, 3)))
    assert found.converged.all()
    assert len(found.history) == 1
