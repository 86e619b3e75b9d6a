"""Data containers, and what a space does without a flow. Spaces grow by their number of parameters."""

import numpy as np

import diffeo
from survey import inputs
from survey.cases import case
from survey.references import copying, floor, passes, rival

_TINY_NODES, _USUAL_NODES = 8, 200


def _growing_space(s):
    return inputs.space(s, s.count(_TINY_NODES, _USUAL_NODES))


@case("Image", space=None, dtype="float32")
def image(s):
    array = inputs.noise(inputs.image_sides(s, 100_000), s.dtype)
    return lambda: diffeo.Image(array), copying(array.nbytes)


@case("Shape", space=None, ndim=(2, 3), dtype="float32")
def shape(s):
    mesh = inputs.outline(s, s.count(20, 20_000), 0)
    return lambda: diffeo.Shape(mesh.points, mesh.cells), copying(mesh.points.nbytes + mesh.cells.nbytes)


@case("Grid.points", space=None, dtype="float64")
def grid_points(s):
    shape = inputs.image_sides(s, 100_000)
    return lambda: diffeo.Grid(shape, spacing=0.7).points(), floor(
        "np.indices", lambda: np.indices(shape, float)
    )


@case("CPAB", space="cpab", dtype="float64")
@case("LDDMM", space="lddmm", dtype="float64")
def build_and_draw(s):
    space = _growing_space(s)
    state = (space.cells,) if s.space == "cpab" else (space.control_points, space.kernel_width)
    return lambda: type(space)(*state).sample(1), passes(10, space.dim, s.ndim)


@case("CPAB", "volume-preserving", space="cpab", ndim=(2, 3), dtype="float64")
def build_volume_preserving(s):
    cells = inputs.sides(s.count(_TINY_NODES, 30), s.ndim)
    return lambda: diffeo.CPAB(cells, volume_preserving=True).sample(1), passes(100, np.prod(cells), s.ndim)


@case("Space.sample", dtype="float64")
def sample(s):
    space, rng = _growing_space(s), np.random.default_rng(0)
    return lambda: space.sample(7), floor("as many normal draws", lambda: rng.normal(size=(7, space.dim)))


@case("Space.energy")
def energy(s):
    space = _growing_space(s)
    params = inputs.params(s, space, batch=7)
    return lambda: space.energy(params()), passes(1, 7 * space.dim, s.ndim)


@case("Space.refine", dtype="float64")
def refine(s):
    space = _growing_space(s)
    params = inputs.params(s, space, batch=1)
    return lambda: space.refine(params()), passes(10, space.dim * 2**s.ndim, s.ndim)


@case("Space.velocity")
def velocity(s):
    space, points = inputs.space(s), inputs.points(s, s.count(5, 10_007))
    params = inputs.params(s, space)

    def dense_sum():
        centres = space.control_points.astype(s.dtype)
        squares = (points**2).sum(1)[:, None] + (centres**2).sum(1) - 2 * points @ centres.T
        return np.exp(squares / -(space.kernel_width**2)) @ params()

    is_a_sum = s.space == "lddmm" and s.size != "tiny"
    reference = rival("NumPy's dense Gaussian sum", dense_sum) if is_a_sum else passes(1, len(points), s.ndim)
    return lambda: space.velocity(params(), points), reference


@case(("Space.project", "Space.condition"), dtype="float64")
def fit_velocities(s):
    space = _growing_space(s)
    points = inputs.points(s, 3 * space.dim)
    velocities, fit = inputs.bent(points, 0) - points, getattr(space, s.feature.removeprefix("Space."))
    noise = {"noise_variance": 1e-5} if s.feature == "Space.condition" else {}
    return lambda: fit(points, velocities, **noise), passes(100, len(points), s.ndim)
