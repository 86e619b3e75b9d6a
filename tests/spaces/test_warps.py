import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from scipy.linalg import expm

import diffeo
from diffeo.spaces import warp as warps
from diffeo.spaces.affine import Pose


def field_of(space, grid):
    points = grid.points()
    moves = space.exp(space.sample(1)[0])(points) - points
    return diffeo.FieldWarp(diffeo.Image(moves.reshape(*grid.shape, -1), grid, channel_axis=-1))


@pytest.mark.parametrize("cells", [(5,), (3, 4), (2, 3, 2)])
def test_a_jacobian_map_holds_the_determinants_in_every_slab(cells, monkeypatch):
    monkeypatch.setattr(warps, "_POINTS_AT_ONCE", 20)
    space, ndim = diffeo.CPAB(cells, boundary="free"), len(cells)
    grid, flow = diffeo.Grid.spanning([(-0.13, 1.07)] * ndim, (9, 6, 5)[:ndim]), space.exp(space.sample(1)[0])
    pose = Pose(np.diag([*[-1.2, 0.9, 1.1][:ndim], 1]))
    for warp in flow, flow.at(7.0), (pose @ flow).inverse, space.draft().exp(flow.params) @ flow:
        expected = np.linalg.det(warp.jacobian(grid.points()))
        np.testing.assert_allclose(warp.jacobian_map(grid).array.ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize(("ndim", "power"), [(1, 1.0), (2, 1.0), (2, 1.3), (3, 1.0)])
def test_a_field_is_read_linearly_and_has_an_inverse(ndim, power, rng):
    axes = [np.linspace(0, 1, n) ** power for n in (17, 14, 12)[:ndim]]
    warp = field_of(diffeo.CPAB((3,) * ndim), diffeo.Grid.from_axes(*axes))
    points = rng.uniform(-0.2, 1.2, (100, ndim))
    moves = RegularGridInterpolator(axes, warp.displacements.array)(points.clip(0, 1))
    np.testing.assert_allclose(warp(points), points + moves, atol=1e-14)
    np.testing.assert_allclose(warp(warp.inverse(points)), points, atol=1e-5)
    steps = [(warp(points + h) - warp(points - h)) / 2e-8 for h in 1e-8 * np.eye(ndim)]
    np.testing.assert_allclose(warp.jacobian(points), np.stack(steps, axis=2), atol=1e-6)
    products = warp.inverse.jacobian(points) @ warp.jacobian(warp.inverse(points))
    np.testing.assert_allclose(products - np.eye(ndim), 0, atol=1e-12)


def test_a_field_after_a_batch_has_a_gradient_for_each_row(rng):
    space, points = diffeo.CPAB((3, 3)), rng.random((5, 2))
    field, params = field_of(space, diffeo.Grid.spanning(space.bounds, (9, 9))), space.sample(2)
    found = (space.exp(params) @ field).jacobian(points)
    np.testing.assert_array_equal(found[1], (space.exp(params[1]) @ field).jacobian(points))


@pytest.mark.parametrize("size", [1e-3, 1.0, 30.0])
def test_an_affine_warp_far_from_the_origin_is_the_exponential_of_its_field(size):
    space = diffeo.Affine([(1e9, 1e9 + 100), (-50, 50)])
    params, centre = size * space.sample(1)[0], np.array([1e9 + 50, 0])
    offsets = np.array([[0.0, 0], [32, 0], [0, 32]])
    near = diffeo.Affine([(-50, 50)] * 2).velocity(params, offsets)
    logarithm = np.vstack([np.column_stack([(near[1:] - near[0]).T / 32, near[0]]), np.zeros(3)])
    expected = np.column_stack([offsets, np.ones(3)]) @ expm(logarithm)[:2].T
    found = space.exp(params)(centre + offsets) - centre
    np.testing.assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("interpolation", ["linear", "cubic", "labels"])
@pytest.mark.parametrize("uneven", [False, True])
def test_slabs_and_the_layout_of_channels_do_not_change_an_image(interpolation, uneven, monkeypatch, rng):
    colours = rng.integers(0, 256, (13, 11, 3), np.uint8)
    grid = diffeo.Grid.from_axes(np.arange(13) ** 1.1, range(11)) if uneven else diffeo.Grid.picture((13, 11))
    space = diffeo.CPAB.covering(grid, 2, boundary="free")
    warp, planes = space.exp(space.sample(2)), np.ascontiguousarray(colours.transpose(2, 0, 1))
    expected = warp.apply(diffeo.Image(planes, grid, 0), None, interpolation, 7)
    monkeypatch.setattr(warps, "_POINTS_AT_ONCE", 60)
    found = warp.apply(diffeo.Image(colours, grid, -1), None, interpolation, 7)
    for mine, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(mine.channels(), theirs.array, atol=1e-3)
