import numpy as np
import pytest
from scipy import stats

from diffeo.solvers.hamiltonian import Hamiltonian, laplace_factor
from diffeo.solvers.metropolis import Metropolis


def gaussian(rng, widths):
    """A standard normal prior times a Gaussian likelihood: the posterior's mean, precision and energy."""
    axes = np.linalg.qr(rng.normal(size=(len(widths),) * 2))[0]
    mean, precision = 0.3 * rng.normal(size=len(widths)), axes / np.square(widths) @ axes.T
    return (
        mean,
        precision,
        lambda x: (0.5 * np.vecdot((x - mean) @ precision, x - mean), (x - mean) @ precision),
    )


def assert_standard_normal(states, mean, precision, tolerance):
    white = (states.reshape(-1, len(mean)) - mean) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(white.T), np.eye(len(mean)), atol=1.5 * tolerance)


def test_the_laplace_factor_of_a_gaussian_is_exact(rng):
    mean, precision, energy = gaussian(rng, np.geomspace(1e-3, 1, 40))
    factor = laplace_factor(energy, mean)
    np.testing.assert_allclose(factor @ precision @ factor.T, np.eye(40), atol=1e-6)


def test_hamiltonian_learns_a_narrow_gaussian_from_a_wrong_metric(rng):
    mean, precision, energy = gaussian(rng, np.geomspace(0.01, 1, 8))
    sampler = Hamiltonian(energy, np.tile(mean, (4, 1)), np.eye(8), rng)
    sampler.warm_up(200)
    states, acceptance = sampler.sample(5000)
    assert_standard_normal(states, mean, precision, 0.08)
    assert 0.6 < acceptance < 0.95


def test_hamiltonian_is_exact_on_a_skewed_density(rng):
    def energy(x):  # Of the logarithm of a gamma variable.
        return (np.exp(x) - 2 * x).sum(axis=1), np.exp(x) - 2

    sampler = Hamiltonian(energy, np.zeros((8, 2)), np.eye(2), rng)
    sampler.warm_up(100)
    assert stats.kstest(np.exp(sampler.sample(1000)[0]).ravel(), stats.gamma(2).cdf).statistic < 0.02


def test_hamiltonian_jumps_between_modes_that_no_path_connects(rng):
    def energy(x):  # Two Gaussians 16 deviations apart, with a quarter and three quarters of the mass.
        offsets = x[:, None] - np.outer([-8, 8], [1, 0, 0])
        logs = np.log([0.25, 0.75]) - np.vecdot(offsets, offsets) / 2
        total = np.logaddexp(*logs.T)
        return -total, (np.exp(logs - total[:, None])[..., None] * offsets).sum(axis=1)

    sampler = Hamiltonian(energy, np.outer([-8, -8, -8, 8], [1.0, 0, 0]), np.eye(3), rng)
    sampler.warm_up(60)
    states = sampler.sample(600)[0]
    np.testing.assert_allclose((states[..., 0] > 0).mean(axis=1), 0.75, atol=0.12)
    states[..., 0] -= 8 * np.sign(states[..., 0])
    assert_standard_normal(states, np.zeros(3), np.eye(3), 0.1)


@pytest.mark.parametrize("lookahead", [1, 5])
def test_metropolis_is_exact_however_far_it_looks_ahead(lookahead, rng):
    mean, precision, energy = gaussian(rng, [0.3, 0.5, 0.9])

    def misfit(x):
        return energy(x)[0] - 0.5 * np.vecdot(x, x)

    sampler = Metropolis(np.zeros((4, 3)), np.eye(3), rng, lookahead)
    sampler.anneal(misfit, 300, temperature=4.0, axes=1)
    assert not sampler.x[:, 1:].any()
    sampler.anneal(misfit, 2000, temperature=1.0, axes=3)
    states, acceptance = sampler.sample(misfit, 2000, thin=8)
    assert_standard_normal(states, mean, precision, 0.07)
    assert 0.1 < acceptance < 0.4
