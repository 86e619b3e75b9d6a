import numpy as np
import pytest

import diffeo

pytest.importorskip("arviz_stats")
SPACES = {
    "cpab": diffeo.CPAB(cells=(2, 2)),
    "lddmm": diffeo.LDDMM([[0.25, 0.25], [0.25, 0.75], [0.75, 0.25], [0.75, 0.75]], 0.5),
}


def simulated(space, rng, count=30, noise=0.01):
    truth, points = space.sample(1, rng)[0], rng.random((count, 2))
    return (
        diffeo.Shape(points),
        diffeo.Shape(space.exp(truth)(points) + rng.normal(0, noise, points.shape)),
        truth,
    )


@pytest.mark.parametrize("options", [{}, {"sampler": "metropolis", "thin": 10}], ids=["hmc", "metropolis"])
def test_the_draws_match_quadrature(options):
    space, points, targets = (
        diffeo.CPAB(cells=(3,)),
        np.array([[0.2], [0.5], [0.9]]),
        np.array([[0.3], [0.6], [0.85]]),
    )
    nodes = diffeo.Grid.spanning([(-0.6, 0.6)] * 2, (121, 121)).points()
    weights = np.exp(
        -((space.exp(nodes)(points) - targets) ** 2).sum(axis=(1, 2)) / 0.004 - space.energy(nodes)
    )
    draws = diffeo.sample_posterior(
        diffeo.Shape(points), diffeo.Shape(targets), space, 0.002, **options
    ).params
    assert draws.shape == (4, 1000, 2)
    np.testing.assert_allclose(
        draws.mean(axis=(0, 1)), np.average(nodes, axis=0, weights=weights), atol=0.004
    )
    np.testing.assert_allclose(
        draws.var(axis=(0, 1)), np.cov(nodes.T, aweights=weights).diagonal(), rtol=0.12
    )


@pytest.mark.filterwarnings("ignore::diffeo.ConvergenceWarning")
@pytest.mark.parametrize("name", SPACES)
def test_intervals_cover_the_truth(name, rng):
    covered = []
    for _ in range(16):
        moving, fixed, truth = simulated(SPACES[name], rng)
        draws = diffeo.sample_posterior(
            moving, fixed, SPACES[name], 1e-4, draws=80, warmup=40, rng=rng
        ).params
        low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
        covered.append((low < truth) & (truth < high))
    assert 0.82 < np.mean(covered) < 0.96


def test_the_noise_of_landmarks_is_estimated_and_the_result_repeats(rng, tmp_path):
    moving, fixed, _ = simulated(SPACES["cpab"], rng, count=200, noise=0.02)
    fixed.points[0] = np.nan
    first, second = (
        diffeo.sample_posterior(moving, fixed, SPACES["cpab"], draws=150, warmup=50) for _ in range(2)
    )
    assert np.sqrt(first.noise_variance) == pytest.approx(0.02, rel=0.1)
    diffeo.write(tmp_path / "posterior.diffeo", first)
    assert np.array_equal(diffeo.read(tmp_path / "posterior.diffeo").params, second.params)


def test_an_image_is_certain_at_its_edges_and_uncertain_where_it_is_blank():
    time = np.arange(80.0)
    moving, fixed = (np.exp(-(((time - centre) / 4) ** 2)) for centre in (20, 24))
    posterior = diffeo.sample_posterior(
        moving, fixed, diffeo.CPAB.covering(moving, 6), 1e-3, draws=300, warmup=100
    )
    spread = np.asarray(posterior.uncertainty())
    assert spread[20] < 0.3 < 3 < spread[60]
    np.testing.assert_allclose(posterior.warp.apply(moving), fixed, atol=0.05)


@pytest.mark.filterwarnings("ignore::diffeo.ConvergenceWarning")
@pytest.mark.parametrize(("size", "block"), [(36, 1), (36, 4), (108, 1)])
def test_the_noise_of_images_is_estimated_and_errors_that_are_alike_count_for_more(size, block, rng):
    rows, columns = np.indices((size, size), np.float32) * 12 / size
    moving = np.sin(rows) * np.cos(columns)
    noise = np.kron(rng.normal(0, 0.2, (size // block,) * 2), np.ones((block, block)))
    space, fixed = diffeo.CPAB.covering(moving, 2), (moving + noise).astype(np.float32)
    deviation = diffeo.sample_posterior(moving, fixed, space, draws=10, warmup=0).noise_variance ** 0.5
    assert 0.17 < deviation < 0.25 if block == 1 else 0.45 < deviation < 0.2 * block


def test_a_run_whose_chains_disagree_is_repeated_unless_the_warmup_is_given(rng):
    for warmup, expected in ((None, {"Sampling", "Sampling for longer"}), (5, {"Sampling"})):
        steps = []
        with pytest.warns(diffeo.ConvergenceWarning):
            diffeo.sample_posterior(
                *simulated(SPACES["cpab"], rng)[:2],
                SPACES["cpab"],
                1e-4,
                3,
                warmup=warmup,
                progress=steps.append,
            )
        assert {step.stage for step in steps} == expected


def test_a_named_space_brings_its_pose(rng):
    points = rng.random((12, 2))
    moving, fixed = diffeo.Shape(points), diffeo.Shape(3 * points[:, ::-1] * [1, -1] + 10)
    posterior = diffeo.sample_posterior(moving, fixed, "lddmm", 1e-4, draws=200, warmup=50)
    np.testing.assert_allclose(posterior.warp(points), fixed.points, atol=0.02)
    assert np.median(posterior.uncertainty()) == pytest.approx(0.01 * np.sqrt(2), rel=0.15)


@pytest.mark.parametrize("chains", [1, 4])
def test_chains_that_disagree_warn(chains, rng):
    moving, fixed, _ = simulated(SPACES["cpab"], rng)
    with pytest.warns(diffeo.ConvergenceWarning, match="R-hat"):
        posterior = diffeo.sample_posterior(
            moving, fixed, SPACES["cpab"], 1e-6, 50, chains, sampler="metropolis", warmup=0
        )
    assert not posterior.converged


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"draws": 0}, "draws"),
        ({"noise_variance": -1}, "noise_variance"),
        ({"sampler": "gibbs"}, "hmc"),
        ({"space": diffeo.CPAB(cells=(64, 64))}, "coarser"),
    ],
)
def test_bad_arguments_are_named(options, cause, rng):
    with pytest.raises(diffeo.DiffeoError, match=cause):
        diffeo.sample_posterior(*simulated(SPACES["cpab"], rng)[:2], **{"space": SPACES["cpab"]} | options)
