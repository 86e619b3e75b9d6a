"""Moving points and images through NumPy."""

from functools import cache

import numpy as np

import diffeo
from survey import inputs
from survey.cases import case
from survey.references import HAS_PEERS, passes, peer, rival

POINTS, SAMPLES, CHANNELS, BATCH = 20_011, 40_000, 13, 37
_ORDERS = {"nearest": 0, "linear": 1, "cubic": 3}


def _flow_inputs(s, batch=None):
    space = inputs.space(s, 10 * inputs.CONTROL_POINTS[s.ndim] if s.variant == "fine space" else None)
    speed = inputs.HIGH_SPEED if s.variant == "large deformation" else inputs.SPEED
    return space, inputs.params(s, space, batch, speed)


def points_of(s):
    return inputs.points(s, s.count(5, POINTS))


def cpab_rival(s, job, shape):
    """difw or libcpab, for the plain float32 cases that they finish quickly."""
    is_quick = s.size == "usual" or (s.size, s.ndim) == ("tiny", 1)
    if HAS_PEERS and is_quick and (s.space, s.dtype) == ("cpab", "float32"):
        return _cpab_rival(job, s.ndim, shape)
    return None


@cache
def _cpab_rival(job, ndim, shape):
    name = "difw" if ndim == 1 else "libcpab"
    return peer(
        name, "cpab", job=job, cells=inputs.CELLS[ndim], shape=shape, speed=inputs.SPEED * inputs.CPAB_LENGTH
    )


@case("Warp.__call__")
def call(s):
    (space, params), points = _flow_inputs(s), points_of(s)
    warp = space.exp(params())
    return lambda: warp(points), passes(1, len(points), s.ndim)


@case("Space.exp")
@case("Space.exp", "large deformation", "fine space", dtype="float32")
def exp(s):
    (space, params), points = _flow_inputs(s), points_of(s)
    against = None if s.variant else cpab_rival(s, "flow", points.shape)
    return lambda: space.exp(params())(points), against or passes(1, len(points), s.ndim)


@case("Space.exp", "batch", dtype="float32")
def batch(s):
    (space, params), points = _flow_inputs(s, s.count(2, BATCH)), inputs.points(s, 101)
    return lambda: space.exp(params())(points), passes(1, len(params()) * len(points), s.ndim)


@case(("Warp.inverse", "Warp.at", "Warp.__matmul__", "Warp.jacobian"), dtype="float32")
def derived(s):
    (space, params), points = _flow_inputs(s), points_of(s)
    use, number = {
        "Warp.inverse": (lambda warp: warp.inverse(points), 1),
        "Warp.at": (lambda warp: warp.at(-0.6)(points), 1),
        "Warp.__matmul__": (lambda warp: (warp @ warp)(points), 2),
        "Warp.jacobian": (lambda warp: warp.jacobian(points), 1 + s.ndim),
    }[s.feature]
    return lambda: use(space.exp(params())), passes(number, len(points), s.ndim)


@case("Warp.vjp")
@case("Warp.vjp", "large deformation", "fine space", dtype="float32")
def vjp(s):
    (space, params), points = _flow_inputs(s), points_of(s)
    against = None if s.variant else cpab_rival(s, "flow gradient", points.shape)
    return lambda: space.exp(params()).vjp(points)[1](points), against or passes(2, len(points), s.ndim)


@case("Warp.jacobian_map", dtype="float32")
def jacobian_map(s):
    (space, params), grid = _flow_inputs(s), inputs.grid(inputs.image_sides(s, SAMPLES))
    return lambda: space.exp(params()).jacobian_map(grid), passes(1 + s.ndim, grid.size, s.ndim)


@case("Warp.apply", "linear")
@case("Warp.apply", "large deformation", "many channels", dtype="float32")
@case("Warp.apply", "cubic", "nearest", "labels", space="cpab", dtype="float32")
def apply(s):
    (space, params), shape = _flow_inputs(s), inputs.image_sides(s, SAMPLES)
    channels = CHANNELS if s.variant == "many channels" else 1
    if s.variant == "labels":
        image = diffeo.Image((9 * inputs.scene(shape, 0)).astype(np.uint8), inputs.grid(shape))
    else:
        image = diffeo.Image(inputs.noise((*shape, channels), s.dtype), inputs.grid(shape), channel_axis=-1)
    kind = s.variant if s.variant in (*_ORDERS, "labels") else "linear"
    against = cpab_rival(s, "images", (1, 1, *shape)) if s.variant == "linear" else None
    against = against or passes(channels, image.grid.size, s.ndim)
    return lambda: space.exp(params()).apply(image, interpolation=kind), against


@case("StagedCPAB", space="cpab", dtype="float32")
def staged(s):
    space, points = diffeo.StagedCPAB(inputs.space(s), 3), points_of(s)
    params = (0.3 * space.sample(1)[0]).astype(s.dtype)
    return lambda: space.exp(params)(points), passes(3, len(points), s.ndim)


@case("Affine", *_ORDERS, space=None)
def affine(s):
    from scipy.ndimage import affine_transform

    image = diffeo.Image(inputs.noise(inputs.image_sides(s, SAMPLES), s.dtype))
    space = diffeo.Affine.covering(image)
    params = (0.1 * space.sample(1)[0]).astype(s.dtype)
    matrix, order = space.matrix(-params), _ORDERS[s.variant]
    against = rival(
        "affine_transform", lambda: affine_transform(image.array, matrix, order=order, mode="nearest")
    )
    return lambda: space.exp(params).apply(image, interpolation=s.variant), against


@case("FieldWarp", "apply", "invert", space=None)
def field(s):
    from scipy.ndimage import map_coordinates

    shape = inputs.image_sides(s, SAMPLES)
    image, positions = diffeo.Image(inputs.noise(shape, s.dtype)), inputs.grid(shape).points()
    moves = ((inputs.bent(positions, 0) - positions) * shape).astype(s.dtype).reshape(*shape, s.ndim)
    warp = diffeo.FieldWarp(diffeo.Image(moves, channel_axis=-1))
    if s.variant == "invert":
        return lambda: warp.apply(image), passes(10 * s.ndim, len(positions), s.ndim)

    def through_scipy():
        origins = np.indices(shape, s.dtype) + np.moveaxis(moves, -1, 0)
        return map_coordinates(image.array, origins, order=1, mode="nearest")

    return lambda: warp.inverse.apply(image), rival("map_coordinates", through_scipy)
