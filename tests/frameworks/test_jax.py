from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose, assert_array_equal

import diffeo
from diffeo.jax import energy, flow, warp_images


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def test_flow_and_its_gradients_are_those_of_the_warp(space, params, points, rng):
    params, points = params.astype(np.float32), points.astype(np.float32)
    moved, pullback = space.exp(params).inverse.vjp(points)
    cotangent = rng.normal(size=moved.shape).astype(np.float32)
    found, found_pullback = jax.vjp(jax.jit(partial(flow, space, inverse=True)), params, points)
    assert found.dtype == np.float32
    assert_allclose(found, moved, atol=1e-6)
    for gradient, expected in zip(found_pullback(cotangent), pullback(cotangent), strict=True):
        assert_allclose(gradient, expected, atol=1e-5)


def test_images_and_energy(space, params, images, applied, float64):
    assert_allclose(warp_images(space, params, images), applied(params, images), atol=1e-12)
    labels = (5 * images).astype(np.int32)
    expected = applied(params, labels, interpolation="labels")
    assert_array_equal(warp_images(space, params, labels, interpolation="labels"), expected, strict=True)
    assert_allclose(energy(space, params), space.energy(params), rtol=1e-12)
    check_grads(partial(warp_images, space), (params, images), 1, ["rev"], eps=1e-7)
    check_grads(partial(energy, space), (params,), 1, ["rev"])


def test_vmap_over_either_argument(space, params, points, images, float64):
    clouds = np.stack([points, points**2])
    every_pair = jax.vmap(jax.vmap(partial(flow, space), (0, None)), (None, 0))
    assert_allclose(every_pair(params, clouds), [space.exp(params)(cloud) for cloud in clouds], atol=1e-12)

    def loss(params, images):
        return jnp.square(warp_images(space, params, images)).sum()

    each = jax.jit(jax.vmap(jax.grad(loss), (0, None)))(params, images)
    assert_allclose(each, [jax.grad(loss)(row, images) for row in params], atol=1e-12)
    jacobian = np.asarray(jax.jacrev(flow, 2)(space, params[0], points))
    assert_allclose(jacobian[range(5), :, range(5)], space.exp(params[0]).jacobian(points), atol=1e-12)


def test_other_derivatives_and_bad_input_raise(space, params, points, images):
    def total(params):
        return flow(space, params, points).sum()

    with pytest.raises(TypeError, match="forward-mode"):
        jax.jacfwd(total)(params)
    with pytest.raises(ValueError, match="JVP"):
        jax.jacrev(jax.grad(total))(params)
    with pytest.raises(diffeo.DiffeoError, match="no derivative"):
        jax.grad(lambda p: warp_images(space, p, images, interpolation="nearest").sum())(params)
    with pytest.raises(diffeo.DiffeoError, match="params holds"):
        total(params * np.nan)
    with pytest.raises(Exception, match="params holds"):
        jax.jit(total)(params * np.nan).block_until_ready()
    with pytest.raises(diffeo.DiffeoError, match="batch sizes"):
        warp_images(space, params[:2], images)
