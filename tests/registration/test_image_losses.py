import numpy as np
import pytest
from scipy import ndimage

import diffeo
from diffeo import losses

LOSSES = [
    losses.SSD(),
    losses.Robust(0.3),
    losses.Correlation(),
    losses.Correlation(signed=False),
    losses.LocalCorrelation(),
    losses.MutualInformation(6),
    losses.as_loss({"ssd": 2.0, "ncc": 0.5}),
]
SHAPES = [(23,), (9, 12), (7, 3, 8)]


def image(values):
    return diffeo.Image(values, channel_axis=0)


def compare(loss, moving, fixed, weights=None):
    return loss.bind(image(moving), [image(item) for item in fixed], weights, np.float64, np)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_gradient_matches_finite_differences(loss, shape, rng):
    moving, fixed, predicted = rng.random((2, *shape)), rng.random((2, 2, *shape)), rng.random((2, 2, *shape))
    fixed.flat[5] = np.nan
    mismatch = compare(loss, moving, fixed, rng.random((1, *shape)))
    direction = 1e-6 * rng.standard_normal(predicted.shape)
    change = (mismatch(predicted + direction)[0] - mismatch(predicted - direction)[0]) / 2
    expected = (mismatch(predicted)[1] * direction).reshape(2, -1).sum(axis=1)
    np.testing.assert_allclose(change, expected, rtol=1e-5)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_row_does_not_depend_on_its_batch(loss, rng):
    moving, fixed, predicted = rng.random((2, 9, 12)), rng.random((3, 2, 9, 12)), rng.random((3, 2, 9, 12))
    together = compare(loss, moving, fixed)(predicted)
    alone = compare(loss, moving, fixed[2:])(predicted[2:])
    shared = compare(loss, moving, fixed[2:])(predicted)
    for batch in (together, shared):
        np.testing.assert_array_equal(batch[0][2:], alone[0])
        np.testing.assert_array_equal(batch[1][2:], alone[1])


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_missing_and_masked_samples_have_no_say(loss, rng):
    moving, fixed, predicted = rng.random((1, 9, 12)), rng.random((1, 1, 9, 12)), rng.random((1, 1, 9, 12))
    fixed[..., 2, 3], fixed[..., 2, 4] = np.nan, np.inf
    weights = np.ones((1, 9, 12))
    weights[:, 6:] = 0
    changed = predicted.copy()
    changed[..., 2, 3:5] = changed[..., 6:, :] = 0.123
    mismatch = compare(loss, moving, fixed, weights)
    np.testing.assert_allclose(mismatch(changed)[0], mismatch(predicted)[0], rtol=1e-12)
    assert not mismatch(predicted)[1][changed != predicted].any()


def test_pointwise_values(rng):
    moving, fixed = rng.random((2, 1, 30))
    squares, rho = (moving - fixed) ** 2, np.corrcoef(moving[0], fixed[0])[0, 1]
    expected = {
        losses.SSD(): squares.sum(),
        losses.Robust(0.3): (squares / (1 + squares / 0.09)).sum(),
        losses.Correlation(): 60 * (1 - rho),
        losses.Correlation(signed=False): 30 * (1 - rho**2),
    }
    for loss, value in expected.items():
        assert compare(loss, moving, [fixed])(moving[None])[0] == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("shape", [*SHAPES, (2,), (1, 3), (6, 30, 1), (9, 40, 30)])
def test_local_correlation_against_scipy(shape, rng):
    moving, fixed = rng.random((2, *shape))
    a, b = ((values - values.mean()) / values.std() for values in (moving, fixed))

    def mean(values):
        inside = ndimage.uniform_filter(np.ones(shape), 5, mode="constant")
        return ndimage.uniform_filter(values, 5, mode="constant") / inside

    def covariance(x, y):
        return np.abs(mean(x * y) - mean(x) * mean(y)) + losses.LocalCorrelation().floor

    expected = (1 - covariance(a, b) ** 2 / (covariance(a, a) * covariance(b, b))).sum()
    found = compare(losses.LocalCorrelation(), moving[None], [fixed[None]])(moving[None, None])[0]
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("gain", [1e4, -3])
def test_local_correlation_is_least_for_a_rescaled_copy(rng, gain):
    fixed = ndimage.gaussian_filter(rng.random((1, 20, 20)), 1)
    fixed[:, :8] = 0
    moving = gain * fixed + 7
    value, gradient = compare(losses.LocalCorrelation(), moving, [fixed])(moving[None])
    assert abs(value) < 1e-9 and np.abs(gradient).max() < 1e-12


def test_mutual_information_of_well_separated_classes(rng):
    classes, noise = rng.integers(0, 3, (2, 1, 60, 60)).astype(float)
    relabelled = (classes + 1) % 3
    mismatch = compare(losses.MutualInformation(16), relabelled, [classes])
    assert mismatch(relabelled[None])[0] == pytest.approx(0, abs=1e-6)
    assert mismatch(noise[None])[0] == pytest.approx(3600 * np.log(3), rel=2e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: losses.as_loss("sdd"), "Use one of: ssd"),
        (lambda: losses.as_loss({"ssd": -1}), "weight must be positive"),
        (lambda: losses.as_loss({}), "one or more"),
        (lambda: losses.Robust(0), "width"),
        (lambda: losses.LocalCorrelation(0), "radius"),
        (lambda: losses.MutualInformation(10**6), "bins"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(diffeo.DiffeoError, match=message):
        make()
