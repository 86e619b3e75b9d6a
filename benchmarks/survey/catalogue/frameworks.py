"""PyTorch and JAX, against the same call through NumPy."""

import math
from importlib import import_module

import numpy as np

import diffeo
from survey import inputs
from survey.cases import case
from survey.catalogue.warps import CHANNELS, SAMPLES, cpab_rival, points_of
from survey.references import floor, passes

_BATCH = 3


def _as_call(s, function, params, data, wrt):
    """`function(params, data)` in the case's framework, with the gradients for the arguments `wrt`."""
    return (_in_torch if s.interface == "torch" else _in_jax)(function, params, data, wrt)


def _in_torch(function, params, data, wrt):
    import torch

    data = torch.tensor(data, requires_grad=1 in wrt)

    def call():
        arguments = torch.from_numpy(params()).requires_grad_(0 in wrt), data
        result = function(*arguments)
        if wrt:
            torch.autograd.grad(result, [arguments[k] for k in wrt], result.detach())

    return call


def _in_jax(function, params, data, wrt):
    import jax

    jax.config.update("jax_enable_x64", True)

    def half_square(*arguments):
        return (function(*arguments) ** 2).sum() / 2

    compiled, data = jax.jit(jax.grad(half_square, wrt) if wrt else function), jax.numpy.asarray(data)
    jax.block_until_ready(compiled(params(), data))
    return lambda: jax.block_until_ready(compiled(params(), data))


def _layer(s):
    return getattr(import_module(f"diffeo.{s.interface}"), s.feature.split(".")[1])


@case("torch.flow", "forward", "gradient", interface="torch")
@case("jax.flow", "forward", "gradient", interface="jax")
def flow(s):
    space, points, layer = inputs.space(s), points_of(s), _layer(s)
    params, wrt = inputs.params(s, space), (0, 1) * (s.variant == "gradient")

    def through_numpy():
        warp = space.exp(params())
        return warp.vjp(points)[1](points) if wrt else warp(points)

    call = _as_call(s, lambda *arrays: layer(space, *arrays), params, points, wrt)
    return call, floor("the same through NumPy", through_numpy)


@case("torch.warp_images", "forward", "gradient", interface="torch")
@case("torch.warp_images", "many channels", "both gradients", interface="torch", dtype="float32")
@case("jax.warp_images", "forward", "gradient", interface="jax", dtype="float32")
@case("jax.warp_images", "forward", "both gradients", interface="jax", dtype="float64", size="usual")
def warp_images(s):
    """A batch, each with a warp of its own. "gradient" is for the parameters; "many channels" has both."""
    space, layer, channels = inputs.space(s), _layer(s), CHANNELS if s.variant == "many channels" else 1
    images = inputs.noise((_BATCH, channels, *inputs.image_sides(s, SAMPLES // _BATCH)), s.dtype)
    wrt = {"forward": (), "gradient": (0,)}.get(s.variant, (0, 1))
    call = _as_call(s, lambda *arrays: layer(space, *arrays), inputs.params(s, space, _BATCH), images, wrt)
    against = cpab_rival(s, "images gradient", images.shape) if s.variant == "gradient" else None
    return call, against or _grid_sample(images, wrt)


def _grid_sample(images, wrt):
    """What the peers do once they have flowed their grid."""
    import torch

    images = images.reshape(*images.shape[:2], 1, -1) if images.ndim == 3 else images
    shape = images.shape[2:]
    places = 2 * inputs.bent(inputs.grid(shape).points(), 0)[:, ::-1] - 1
    places = np.tile(places.astype(images.dtype), (len(images), 1)).reshape(len(images), *shape, -1)

    def sample(places, images):
        return torch.nn.functional.grid_sample(images, places, padding_mode="border", align_corners=True)

    return floor("grid_sample, given the flow", _in_torch(sample, lambda: places, images, wrt))


@case("torch.energy", "gradient", interface="torch", ndim=2)
@case("jax.energy", "gradient", interface="jax", ndim=2)
def energy(s):
    space, layer = inputs.space(s), _layer(s)
    params = inputs.params(s, space, s.count(1, 101))
    call = _as_call(s, lambda params, _: layer(space, params), params, np.zeros(1), (0,))
    return call, floor("the same through NumPy", lambda: space.energy(params()))


@case(("torch.SpatialTransformer", "torch.RandomWarp"), interface="torch", dtype="float32")
def modules(s):
    import torch

    space, shape = inputs.space(s), inputs.image_sides(s, SAMPLES // _BATCH)
    images = torch.tensor(inputs.noise((_BATCH, 3, *shape), s.dtype))
    if s.feature == "torch.SpatialTransformer":
        module, params = diffeo.torch.SpatialTransformer(space), inputs.params(s, space, _BATCH)
        call = _in_torch(lambda params, images: module(images, params), params, images.numpy(), (0,))
        return call, _grid_sample(images.numpy(), (0,))
    module, keypoints = diffeo.torch.RandomWarp(space, rng=0), torch.ones(_BATCH, 5, s.ndim)
    labels = torch.tensor(9 * inputs.scene(shape, 0)).long().expand(_BATCH, *shape)
    return lambda: module(images, labels, keypoints), passes(4, _BATCH * math.prod(shape), s.ndim)
