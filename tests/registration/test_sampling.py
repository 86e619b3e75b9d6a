import numpy as np
import pytest
from scipy import ndimage

import diffeo
from diffeo.data import pyramid
from diffeo.data.interpolation import Sampler
from diffeo.data.separable import AxisMap


@pytest.mark.parametrize("shape", [(5,), (4, 6), (1, 5), (3, 4, 5), (1, 4, 2), (3, 1, 4)])
def test_linear_values_and_slopes_on_an_oblique_grid(shape, rng):
    ndim = len(shape)
    affine = np.eye(ndim + 1)
    affine[:ndim] += 0.2 * rng.standard_normal((ndim, ndim + 1))
    grid, values = diffeo.Grid(shape, affine), rng.random((2, 2, *shape))
    points, cotangent = 6 * rng.random((2, 37, ndim)) - 1, rng.random((2, 2, 37))

    def reference(points):
        indices = grid.to_index(points).transpose(0, 2, 1)
        pairs = zip(values, indices, strict=True)
        return np.array(
            [[ndimage.map_coordinates(c, at, order=1, mode="nearest") for c in v] for v, at in pairs]
        )

    found, pullback = Sampler(grid).linearize(values, points)
    np.testing.assert_allclose(found, reference(points), atol=1e-12)
    for axis, step in enumerate(1e-7 * np.eye(ndim)):
        slope = ((reference(points + step) - reference(points - step)) * cotangent).sum(axis=1) / 2e-7
        np.testing.assert_allclose(pullback(cotangent)[..., axis], slope, atol=1e-6)


@pytest.mark.parametrize("inner", [1, 2, 3, 4, 37])
def test_an_axis_map_and_its_transpose(inner, rng):
    enlarge, values = AxisMap.linear(5, 12), rng.random((3, 5, inner))
    expected = np.apply_along_axis(lambda line: np.interp(np.linspace(0, 4, 12), range(5), line), 1, values)
    np.testing.assert_allclose(enlarge(values, 1), expected, atol=1e-14)
    cotangent = rng.random(expected.shape)
    assert np.vdot(enlarge.transposed(cotangent, 1), values) == pytest.approx(np.vdot(cotangent, expected))


def test_shrinking_keeps_a_ramp_in_place_and_drops_fine_stripes():
    grid = diffeo.Grid((120, 80), spacing=(0.5, 1.0), origin=(7, -3))
    ramp = (grid.points() @ [2.0, -1.0]).reshape(grid.shape)
    ramp[50, 40] = np.nan
    small = pyramid.shrink(diffeo.Image(ramp + np.arange(120)[:, None] % 2 - 0.5, grid), 3.0)
    assert small.grid.spacing == pytest.approx(3.0, rel=0.03)
    expected = (small.grid.points() @ [2.0, -1.0]).reshape(small.grid.shape)
    np.testing.assert_allclose(small.array[2:-2, 2:-2], expected[2:-2, 2:-2], atol=0.1)


def test_upright_undoes_any_storage_order(rng):
    image = diffeo.Image(rng.random((5, 6, 7)), diffeo.Grid((5, 6, 7), spacing=(1, 2, 3)))
    affine = image.grid.affine @ [[0, 0, -1, 4], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    stored = diffeo.Image(image.array[::-1].transpose(1, 2, 0), diffeo.Grid((6, 7, 5), affine))
    restored = pyramid.upright(stored)
    assert restored.grid == image.grid
    np.testing.assert_array_equal(restored.channels(), image.channels())
