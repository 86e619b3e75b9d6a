from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize

from diffeo.solvers.fista import FISTA, norms, shrink


def test_solves_a_group_lasso_from_a_step_that_is_far_too_long(rng):
    design, target, weight = rng.normal(size=(30, 12)), rng.normal(size=30), 8.0

    def smooth(x):
        return 0.5 * ((design @ x - target) ** 2).sum()

    problem = SimpleNamespace(
        steps=np.repeat(rng.uniform(5, 10, 4), 3),
        value=smooth,
        value_and_gradient=lambda x: (smooth(x), design.T @ (design @ x - target)),
        penalty=lambda x: weight * norms(x.reshape(4, 3), (1,)).sum(),
        proximal=lambda x, steps: shrink(x.reshape(4, 3), weight * steps[::3, None], (1,)).ravel(),
    )
    solver = FISTA(np.zeros(12), np.zeros(12))
    for _ in range(300):
        solver.advance(problem)

    # The optimality conditions: a zero group's gradient is inside the ball, the others' on it.
    groups, gradient = solver.x.reshape(4, 3), problem.value_and_gradient(solver.x)[1].reshape(4, 3)
    active = groups.any(axis=1)
    assert 0 < active.sum() < 4
    assert (np.linalg.norm(gradient[~active], axis=1) <= weight).all()
    np.testing.assert_allclose(
        gradient[active], -weight * groups[active] / norms(groups[active], (1,)), atol=1e-5
    )


def test_shrinking_is_the_proximal_map():
    vector = np.array([3.0, -4.0])
    reference = minimize(lambda z: 2 * np.linalg.norm(z) + ((z - vector) ** 2).sum() / 2, vector)
    np.testing.assert_allclose(shrink(vector, 2.0, (0,)), reference.x, atol=1e-5)
    assert not shrink(np.zeros(2), 2.0, (0,)).any()
