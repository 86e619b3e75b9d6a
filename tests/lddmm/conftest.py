import numpy as np
import pytest
from scipy.integrate import solve_ivp

import diffeo


def gaussian_table(points, centres, width):
    return np.exp(-np.sum((points[:, None] - centres) ** 2, axis=2) / width**2)


def solve_with_scipy(space, momenta, points, time=1.0, inverse=False, accuracy=1e-8):
    """Where `points` go, then the final control points and momenta, from the equations as NumPy tables."""
    count, width = space.shape[0], space.kernel_width

    def rates(_, flat):
        centres, pushes, carried = np.split(flat.reshape(-1, space.ndim), [count, 2 * count])
        gram = gaussian_table(centres, centres, width)
        pairs = gram * (pushes @ pushes.T)
        forces = 2 / width**2 * (pairs.sum(axis=1)[:, None] * centres - pairs @ centres)
        return np.concatenate(
            [gram @ pushes, forces, gaussian_table(carried, centres, width) @ pushes]
        ).ravel()

    def integrated(state, span):
        solution = solve_ivp(rates, span, state.ravel(), "DOP853", rtol=accuracy, atol=accuracy * width)
        return solution.y[:, -1].reshape(state.shape)

    state = np.concatenate([space.control_points, momenta])
    if inverse:
        state = integrated(state, (0, time))
    end = integrated(np.concatenate([state, points]), (time, 0) if inverse else (0, time))
    return end[2 * count :], end[:count], end[count : 2 * count]


@pytest.fixture
def table():
    return gaussian_table


@pytest.fixture
def reference():
    return solve_with_scipy


@pytest.fixture
def rough(rng):
    """Makes independent random momenta whose top speed is `speed` widths."""

    def make(space, speed, dtype=np.float32):
        momenta = rng.standard_normal(space.shape)
        gram = gaussian_table(space.control_points, space.control_points, space.kernel_width)
        return (momenta * speed * space.kernel_width / np.linalg.norm(gram @ momenta, axis=1).max()).astype(
            dtype
        )

    return make


@pytest.fixture
def scattered(rng):
    """Makes a space of `count` points in a cube of `side` widths, away from the origin."""

    def make(count, ndim, side, **options):
        return diffeo.LDDMM(40 + 2.5 * side * rng.random((count, ndim)), 2.5, **options)

    return make


@pytest.fixture
def around(rng):
    """Makes random points in a space's box, and up to a width outside it."""

    def make(space, count, dtype=np.float32):
        low, high = space.bounds.T
        return rng.uniform(low - space.scale, high + space.scale, (count, space.ndim)).astype(dtype)

    return make
