import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit

import diffeo

GRID = np.linspace(0.02, 0.98, 97)


def noisy(truth, rng, n=500):
    x = rng.random(n)
    return x, truth(x) + rng.normal(0, 0.1, n)


def mixture(rng, n):
    component = rng.choice(3, n, p=[0.3, 0.5, 0.2])
    return rng.normal(np.array([-3, 0, 4])[component], np.array([0.5, 1, 0.7])[component])


@pytest.mark.parametrize("truth", [lambda x: expit(12 * (x - 0.5)), np.square, lambda x: np.log1p(9 * x)])
@pytest.mark.parametrize(("loss", "outliers"), [("ssd", 0), ("robust", 50)])
def test_half_the_error_of_isotonic_regression(truth, loss, outliers, rng):
    x, y = noisy(truth, rng)
    y[:outliers] += rng.normal(0, 2, outliers)
    x, y = x[x.argsort()], y[x.argsort()]
    curve = diffeo.fit_monotone(x, y, loss)
    errors = [np.mean((fit - truth(x)) ** 2) for fit in (curve(x), optimize.isotonic_regression(y).x)]
    assert errors[0] < 0.5 * errors[1]
    assert curve.converged
    assert curve.noise == pytest.approx(0.1, rel=0.25)


def test_inverse_and_derivative_of_a_falling_curve_also_beyond_the_data(rng):
    curve, x = diffeo.fit_monotone(*noisy(lambda x: np.exp(-3 * x), rng)), np.linspace(-0.3, 1.3, 50)
    assert not curve.increasing
    assert (np.diff(curve(x)) < 0).all()
    np.testing.assert_allclose(curve.inverse(curve(x)), x, atol=1e-8)
    np.testing.assert_allclose(curve.derivative(x), (curve(x + 1e-6) - curve(x - 1e-6)) / 2e-6, rtol=1e-4)
    assert isinstance(curve(0.5), float)
    assert curve([]).shape == curve.derivative([]).shape == (0,)
    assert np.isnan(curve([[np.nan, 0.5]])).tolist() == [[True, False]]


def test_units_do_not_matter(rng):
    x, y = noisy(np.sqrt, rng)
    plain, scaled = diffeo.fit_monotone(x, y), diffeo.fit_monotone(1e9 + 1e3 * x, 1e-6 * y + 1)
    np.testing.assert_allclose((scaled(1e9 + 1e3 * GRID) - 1) * 1e6, plain(GRID), atol=1e-3)


def test_maximum_likelihood_fits_closer_than_the_prior(rng):
    x, y = noisy(np.square, rng, 200)
    errors = [np.mean((diffeo.fit_monotone(x, y, smoothness=s)(x) - y) ** 2) for s in (0, "auto", 1e6)]
    assert errors == sorted(errors)


def test_doses_over_six_orders_of_magnitude_with_ties_and_nan(rng):
    dose = np.repeat(np.geomspace(1e-3, 1e3, 13), 10)
    response = dose / (dose + 0.1) + rng.normal(0, 0.03, len(dose))
    response[::20] = np.nan
    curve = diffeo.fit_monotone(dose, response)
    assert curve.ignored == 7
    assert curve.inverse(0.5) == pytest.approx(0.1, rel=0.15)


@pytest.mark.parametrize("loss", ["ssd", "robust"])
def test_exact_data_and_many_data(loss, rng):
    assert diffeo.fit_monotone([1, 3], [5, 9], loss)(2) == pytest.approx(7)
    np.testing.assert_allclose(diffeo.fit_monotone(GRID, np.exp(GRID), loss)(GRID), np.exp(GRID), atol=1e-3)
    np.testing.assert_allclose(
        diffeo.fit_monotone(*noisy(np.exp, rng, 50_000), loss)(GRID), np.exp(GRID), atol=0.01
    )


def test_a_step_stays_sharp(rng):
    x, y = noisy(lambda x: x > 0.405, rng, 20_000)
    np.testing.assert_allclose(diffeo.fit_monotone(x, y)(GRID), GRID > 0.405, atol=0.02)


def test_a_flat_end_continues_flat_whatever_its_last_sample(rng):
    x = np.linspace(0, 1, 300)
    y = 3 * np.maximum(x - 0.6, 0) + rng.normal(0, 0.003, 300)
    y[0] = -0.008
    assert abs(diffeo.fit_monotone(x, y)(-0.1)) < 0.05


def test_constant_data_and_data_against_the_direction_give_a_constant():
    for curve in (
        diffeo.fit_monotone(GRID, np.full(97, 0.5)),
        diffeo.fit_monotone(GRID, GRID, increasing=False),
    ):
        np.testing.assert_allclose(curve(GRID), 0.5)
        with pytest.raises(diffeo.DiffeoError, match="constant"):
            curve.inverse(0.5)


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([], [], "empty"),
        ([1, 2], [1], "one y for each x"),
        ([2, 2], [1, 3], "Every x is 2"),
        ([1, np.nan], [np.nan, 1], "NaN"),
        ([1, np.inf], [1, 2], "infinite"),
    ],
)
def test_bad_pairs_are_named(x, y, cause):
    with pytest.raises(diffeo.DiffeoError, match=cause):
        diffeo.fit_monotone(x, y)


@pytest.mark.parametrize(
    "draw", [mixture, lambda rng, n: rng.lognormal(0, 1.5, n), lambda rng, n: rng.standard_t(2, n)]
)
def test_held_out_likelihood_beats_a_kernel_estimate(draw, rng):
    train, test = draw(rng, 2000), draw(rng, 2000)
    assert diffeo.fit_distribution(train).logpdf(test).mean() > stats.gaussian_kde(train).logpdf(test).mean()


MIXTURES = {
    "far modes": [(0.5, stats.norm()), (0.5, stats.norm(1000))],
    "unlike modes": [(0.25, stats.norm(*each)) for each in [(-3e5, 1), (0, 1), (500, 3), (520, 0.1)]],
    "ten modes": [(0.1, stats.norm(300 * k)) for k in range(10)],
    "heavy modes": [(0.5, stats.cauchy()), (0.5, stats.cauchy(1e4))],
    "spike": [(0.7, stats.norm()), (0.3, stats.norm(0.5, 1e-4))],
    "outliers": [(0.98, stats.norm()), (0.02, stats.norm(0, 1e5))],
    "skewed": [(1.0, stats.lognorm(12))],
}


@pytest.mark.parametrize("parts", MIXTURES.values(), ids=MIXTURES)
def test_data_on_several_scales_are_fitted(parts, rng):
    def truth(method, x):
        return sum(share * getattr(part, method)(x) for share, part in parts)

    train, test = (
        np.concatenate([p.rvs(size=int(4000 * s), random_state=rng) for s, p in parts]) for _ in "ab"
    )
    law = diffeo.fit_distribution(train)
    np.testing.assert_allclose(law.cdf(test), truth("cdf", test), atol=0.025)
    assert np.mean(np.log(truth("pdf", test)) - law.logpdf(test)) == pytest.approx(0, abs=0.07)
    np.testing.assert_allclose(law.cdf(law.ppf(GRID)), GRID, atol=1e-8)
    copied = diffeo.fit_distribution(cdf=lambda x: truth("cdf", x))
    np.testing.assert_allclose(copied.cdf(test), truth("cdf", test), atol=0.015)


def test_far_modes_in_a_histogram_and_in_a_file(rng, tmp_path):
    samples, x = rng.normal([[0], [1000]], size=(2, 5000)).ravel(), np.linspace(-3, 3, 13)
    diffeo.write(tmp_path / "law.diffeo", diffeo.fit_distribution(histogram=np.histogram(samples, 5000)))
    law = diffeo.read(tmp_path / "law.diffeo")
    np.testing.assert_allclose(law.cdf([x, x + 1000]), stats.norm.cdf(x) / 2 + [[0], [0.5]], atol=0.015)
    np.testing.assert_allclose(law.pdf([-np.inf, 500, np.nan, np.inf]), [0, 0, np.nan, 0], atol=1e-9)


def test_a_lone_outlier_has_a_density_and_leaves_the_rest_alone(rng):
    law, x = diffeo.fit_distribution(np.append(rng.normal(size=2000), 1e12)), np.linspace(-3, 3, 13)
    np.testing.assert_allclose(law.cdf(x), stats.norm.cdf(x), atol=0.025)
    assert law.pdf(1e12) > 0


def test_a_few_unrounded_samples_do_not_make_spikes_of_the_rest(rng):
    law = diffeo.fit_distribution(np.append(rng.normal(50, 5, 5000).round(), 50.001))
    x = np.linspace(40, 60, 81)
    np.testing.assert_allclose(law.pdf(x), stats.norm.pdf(x, 50, 5), atol=0.006)


def test_many_points_at_once(rng):
    law, x = diffeo.fit_distribution(mixture(rng, 200)), np.linspace(-6, 7, 300_000)
    np.testing.assert_allclose(law.pdf(x)[::30_000], law.pdf(x[::30_000]), rtol=1e-12)


def test_tied_samples_are_taken_as_rounded(rng):
    law, values = diffeo.fit_distribution(rng.poisson(4, 3000)), np.arange(1, 9)
    np.testing.assert_allclose(law.pdf(values), stats.poisson(4).pmf(values), atol=0.02)
    assert diffeo.fit_distribution(rng.poisson(1, 300), bounds=(0, np.inf)).cdf(0.5) == pytest.approx(
        0.37, abs=0.08
    )


def test_the_methods_describe_one_distribution(rng):
    law, x = diffeo.fit_distribution(np.append(mixture(rng, 1000), np.nan)), np.linspace(-6, 7, 4001)
    assert law.ignored == 1
    np.testing.assert_allclose(
        integrate.cumulative_trapezoid(law.pdf(x), x), (law.cdf(x) - law.cdf(-6))[1:], atol=1e-4
    )
    np.testing.assert_allclose(law.cdf(law.ppf(GRID)), GRID, atol=1e-9)
    np.testing.assert_array_equal(law.ppf([-1, 0, 1, np.nan]), [np.nan, -np.inf, np.inf, np.nan])
    np.testing.assert_allclose(
        [law.cdf([-np.inf, np.inf]), law.pdf([-np.inf, np.inf])], [[0, 1], [0, 0]], atol=1e-15
    )
    assert stats.kstest(law.rvs(2000, rng=1), law.cdf).pvalue > 0.01
    assert np.array_equal(law.rvs((2, 3), rng=1), law.rvs(size=(2, 3), random_state=1))


@pytest.mark.parametrize("truth", [stats.gamma(3, scale=1e4), stats.t(3, loc=5), stats.beta(2, 5)])
def test_a_given_cdf_is_reproduced(truth):
    law = diffeo.fit_distribution(cdf=truth.cdf, bounds=truth.support())
    np.testing.assert_allclose(law.cdf(truth.ppf(GRID)), GRID, atol=1e-3)


@pytest.mark.parametrize("density", [False, True])
def test_a_histogram_with_uneven_bins(density, rng):
    samples, edges = rng.beta(2, 4, 20_000), np.linspace(0, 1, 16) ** 1.5
    law = diffeo.fit_distribution(histogram=np.histogram(samples, edges, density=density))
    np.testing.assert_allclose(law.cdf(GRID), stats.beta(2, 4).cdf(GRID), atol=0.01)
    assert law.pdf(-0.1) == law.pdf(1.1) == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "exactly one"),
        ({"samples": []}, "empty"),
        ({"samples": [3, 3, 3]}, "Every sample is 3"),
        ({"samples": [-1, 2], "bounds": (0, 5)}, "past the bounds"),
        ({"histogram": ([1, 2], [0, 1])}, "one more than counts"),
        ({"cdf": stats.norm.sf}, "never fall"),
    ],
)
def test_bad_sources_are_named(options, cause):
    with pytest.raises(diffeo.DiffeoError, match=cause):
        diffeo.fit_distribution(**options)


def test_fits_survive_a_file(rng, tmp_path):
    curve, law = diffeo.fit_monotone(*noisy(np.sqrt, rng)), diffeo.fit_distribution(rng.random(200))
    diffeo.write(tmp_path / "curve.diffeo", curve)
    diffeo.write(tmp_path / "law.diffeo", law)
    assert np.array_equal(diffeo.read(tmp_path / "curve.diffeo")(GRID), curve(GRID))
    assert np.array_equal(diffeo.read(tmp_path / "law.diffeo").pdf(GRID), law.pdf(GRID))
