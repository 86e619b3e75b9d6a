import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import map_coordinates

from diffeo import DiffeoError, Grid
from diffeo.data.interpolation import Sampler, resample

SHAPES = [(9,), (70,), (6, 7), (2, 1), (5, 6, 4), (1, 33, 2)]


def oblique_grid(shape, rng):
    affine = np.eye(len(shape) + 1)
    affine[:-1] += 0.3 * rng.normal(size=affine[:-1].shape)
    return Grid(shape, affine)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("linear", 1), ("cubic", 3)])
def test_values_match_scipy(shape, interpolation, order, rng):
    grid, values = oblique_grid(shape, rng), rng.normal(size=(1, 2, *shape))
    indices = rng.uniform(-2, np.add(shape, 1), (200, len(shape)))
    found = resample(values, grid, grid.to_world(indices)[None], interpolation)
    clamped = indices.clip(0, np.subtract(shape, 1)).T
    expected = [map_coordinates(channel, clamped, order=order, mode="mirror") for channel in values[0]]
    np.testing.assert_allclose(found[0], expected, atol=1e-11)


@pytest.mark.parametrize(
    ("shape", "interpolation", "uneven"),
    [
        ((9,), "linear", True),
        ((6, 7), "cubic", False),
        ((2, 1), "cubic", False),
        ((1, 5), "linear", False),
        ((6, 7), "linear", True),
        ((5, 6, 4), "linear", False),
    ],
)
def test_adjoints_match_finite_differences(shape, interpolation, uneven, rng):
    axes = [np.cumsum(rng.uniform(0.5, 2, n)) for n in shape]
    grid = Grid.from_axes(*axes) if uneven else oblique_grid(shape, rng)
    sampler, values = Sampler(grid, interpolation), rng.normal(size=(1, 2, *shape))
    points = grid.to_world(rng.uniform(-1, shape, (3, 40, len(shape))))
    cotangent, nudge = rng.normal(size=(3, 2, 40)), 1e-7 * rng.normal(size=points.shape)
    coefficients = sampler.coefficients(values)
    change = sampler.sample(coefficients, points + nudge) - sampler.sample(coefficients, points - nudge)
    gradient = sampler.linearize(coefficients, points)[1](cotangent)
    assert (gradient * nudge).sum() == pytest.approx((change * cotangent).sum() / 2, rel=1e-6)
    sampled = (sampler.sample(coefficients, points) * cotangent).sum()
    d_values = sampler.coefficients_adjoint(sampler.splat(points, cotangent))
    assert (d_values * values).sum() == pytest.approx(sampled, rel=1e-12)


def test_uneven_axes_match_scipy(rng):
    axes = [np.cumsum(rng.uniform(0.1, 3, n)) for n in (6, 7)]
    grid, values = Grid.from_axes(*axes), rng.normal(size=(6, 7))
    points = rng.uniform(*grid.bounds.T, (100, 2))
    found = resample(values[None, None], grid, points[None])
    np.testing.assert_allclose(found[0, 0], RegularGridInterpolator(axes, values)(points), atol=1e-12)


def test_labels_take_the_greatest_total_weight(rng):
    labels = rng.choice(np.array([-3, 2**60, 2**60 + 1]), (6, 7))
    points = rng.uniform(0, 5, (300, 2))
    names = np.unique(labels)
    weights = [map_coordinates((labels == name).astype(float), points.T, order=1) for name in names]
    found = resample(labels[None, None], Grid((6, 7)), points[None], "labels")
    np.testing.assert_array_equal(found[0, 0], names[np.argmax(weights, axis=0)])


def test_a_missing_value_does_not_spread():
    values = np.array([[[1.0, 2.0, np.nan, 4.0, 5.0]]])
    found = resample(values, Grid((5,)), np.array([[[1.0], [1.25], [2.0], [3.0]]]))
    np.testing.assert_array_equal(found[0, 0], [2, 2, np.nan, 4])


def test_outside_begins_half_a_sample_beyond_the_border():
    values, points = np.array([[[3.0, 4.0]]]), np.array([[[-0.6], [-0.4], [1.4], [1.6]]])
    np.testing.assert_array_equal(resample(values, Grid((2,)), points, outside=0)[0, 0], [0, 3, 4, 0])
    np.testing.assert_array_equal(resample(values, Grid((2,)), points, outside="auto")[0, 0], [3, 3, 4, 4])


def test_double_precision_values_stay_exact_at_single_precision_points():
    found = resample(1e9 + np.array([[[0.0, 1.0]]]), Grid((2,)), np.array([[[0.25]]], np.float32))
    assert found[0, 0, 0] == 1e9 + 0.25


@pytest.mark.parametrize("outside", [-1, 0.5, np.nan, None, [0, 0]])
def test_labels_refuse_an_outside_value_that_they_cannot_hold(outside):
    with pytest.raises(DiffeoError, match="outside"):
        resample(np.ones((1, 1, 2), np.uint8), Grid((2,)), np.zeros((1, 1, 1)), "labels", outside)
