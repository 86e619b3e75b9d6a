import numpy as np
import pytest

import diffeo
from diffeo.losses.varifold import Current, Varifold


def torus(around, across, noise=0.0, seed=0):
    u, v = np.meshgrid(*(np.arange(n) * 2 * np.pi / n for n in (around, across)), indexing="ij")
    ring = 2 + 0.8 * np.cos(v)
    points = np.stack([ring * np.cos(u), ring * np.sin(u), 0.8 * np.sin(v)], axis=-1).reshape(-1, 3)
    a = np.arange(around * across).reshape(around, across)
    b, c, d = np.roll(a, -1, 0), np.roll(a, (-1, -1), (0, 1)), np.roll(a, -1, 1)
    cells = np.concatenate([np.stack(corners, axis=-1).reshape(-1, 3) for corners in ((a, b, c), (a, c, d))])
    return diffeo.Shape(points + noise * np.random.default_rng(seed).normal(size=points.shape), cells)


def loop(n, ndim=2, noise=0.0, seed=0):
    angle = np.arange(n) * 2 * np.pi / n
    points = np.stack([2 * np.cos(angle), np.sin(angle), 0.5 * np.sin(2 * angle)], axis=1)[:, :ndim]
    cells = np.stack([np.arange(n), np.roll(np.arange(n), -1)], axis=1)
    return diffeo.Shape(points + noise * np.random.default_rng(seed).normal(size=points.shape), cells)


def cloud(shape):
    return diffeo.Shape(shape.points)


def stretched(shape):
    return shape.replace(points=shape.points * [1.15, 0.9, 1.2][: shape.ndim] + 0.1)


def product(first, second, loss):
    """The textbook double sum."""

    def elements(shape):
        if shape.cells is None:
            return shape.points, np.full((len(shape.points), 1), 1 / len(shape.points))
        corners = shape.points[shape.cells]
        edges = corners[:, 1:] - corners[:, :1]
        return corners.mean(axis=1), edges[:, 0] if edges.shape[1] == 1 else np.cross(
            edges[:, 0], edges[:, 1]
        ) / 2

    (x, v), (y, w) = elements(first), elements(second)
    kernel, dots = np.exp(-((x[:, None] - y) ** 2).sum(axis=2) / loss.width**2), v @ w.T
    if isinstance(loss, Varifold):
        dots = dots**2 / np.outer(np.linalg.norm(v, axis=1), np.linalg.norm(w, axis=1))
    return (kernel * dots).sum()


def evaluate(loss, moving, fixed, points=None):
    compare = loss.bind(moving, [fixed], None, np.float64, np)
    values, gradient = compare((moving.points if points is None else points)[None])
    return values[0], gradient[0]


SMALL = {
    "surface": (torus(12, 8, 0.05), torus(14, 7, 0.05, seed=1)),
    "plane curve": (loop(30, 2, 0.02), loop(200, 2)),
    "space curve": (loop(30, 3, 0.02), loop(25, 3)),
    "cloud": (cloud(torus(20, 8, 0.05)), cloud(torus(9, 9))),
}
LARGE = {
    "surface": (torus(40, 20, 0.01), torus(36, 24)),
    "plane curve": (loop(1500), loop(1200)),
    "cloud": (cloud(torus(50, 30)), cloud(torus(40, 40))),
}
CASES = [(*pair, 1e-5) for pair in SMALL.values()] + [(*pair, 3e-3) for pair in LARGE.values()]
NAMES = [*SMALL, *(f"large {name}" for name in LARGE)]


@pytest.mark.parametrize("loss", [Varifold(0.9), Current(0.9)], ids=["varifold", "current"])
@pytest.mark.parametrize(("moving", "fixed", "tolerance"), CASES, ids=NAMES)
def test_value_and_gradient(loss, moving, fixed, tolerance, rng):
    fixed = stretched(fixed)
    value, gradient = evaluate(loss, moving, fixed)
    expected = product(moving, moving, loss) - 2 * product(moving, fixed, loss) + product(fixed, fixed, loss)
    assert value == pytest.approx(expected, rel=tolerance)

    step = 1e-7 * rng.normal(size=moving.points.shape)
    ahead, behind = (evaluate(loss, moving, fixed, moving.points + sign * step)[0] for sign in (1, -1))
    assert (gradient * step).sum() == pytest.approx((ahead - behind) / 2, rel=1e-3)


def test_a_narrow_kernel_skips_only_pairs_that_do_not_count():
    moving, fixed, loss = torus(40, 20, 0.01), torus(36, 24), Varifold(0.1)
    expected = product(moving, moving, loss) - 2 * product(moving, fixed, loss) + product(fixed, fixed, loss)
    assert evaluate(loss, moving, fixed)[0] == pytest.approx(expected, rel=1e-5)


def test_only_a_current_sees_orientation():
    shape = torus(12, 8)
    flipped = shape.replace(cells=shape.cells[:, ::-1])
    assert evaluate(Varifold(1.0), shape, flipped)[0] == pytest.approx(0, abs=1e-9)
    assert evaluate(Current(1.0), shape, flipped)[0] == pytest.approx(4 * product(shape, shape, Current(1.0)))


@pytest.mark.parametrize("pair", [SMALL["surface"], LARGE["surface"]], ids=["pairs", "lattice"])
def test_a_row_does_not_depend_on_its_batch(pair):
    moving, fixed = pair
    rows = np.array([moving.points + shift for shift in (0.0, 0.7, -0.2)], np.float32)
    together = Varifold(0.9).bind(moving, [fixed], None, np.float32, np)(rows)
    alone = Varifold(0.9).bind(moving, [fixed], None, np.float32, np)(rows[2:])
    assert together[0][2] == alone[0][0]
    assert np.array_equal(together[1][2], alone[1][0])


@pytest.mark.parametrize("name", SMALL)
def test_the_data_term_does_not_depend_on_the_units(name):
    def data_term(unit):
        shapes = [shape.replace(points=shape.points * unit) for shape in SMALL[name]]
        loss = Varifold().scaled_to(shapes)
        return evaluate(loss, *shapes)[0] / loss.noise_variance(shapes)

    assert data_term(1000.0) == pytest.approx(data_term(1.0), rel=1e-4)


def test_missing_points_and_flat_triangles_are_left_out():
    moving, fixed = SMALL["surface"]
    holed = fixed.replace(points=np.where(np.arange(len(fixed.points))[:, None] == 5, np.nan, fixed.points))
    without = fixed.replace(cells=fixed.cells[(fixed.cells != 5).all(axis=1)])
    with_flat = moving.replace(cells=np.vstack([moving.cells, [[3, 3, 4]]]))
    found, expected = evaluate(Varifold(1.0), with_flat, holed), evaluate(Varifold(1.0), moving, without)
    assert found[0] == pytest.approx(expected[0])
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)


def test_a_trial_that_is_not_finite_is_rejected():
    moving, fixed = SMALL["surface"]
    assert evaluate(Varifold(1.0), moving, fixed, moving.points * np.nan)[0] == np.inf


def test_unlike_shapes_are_refused():
    with pytest.raises(diffeo.DiffeoError, match="curve cannot be compared with a surface"):
        evaluate(Varifold(), loop(10, 3), torus(6, 6))
    with pytest.raises(diffeo.DiffeoError, match="dimensions"):
        evaluate(Varifold(), loop(10, 2), loop(10, 3))
    with pytest.raises(diffeo.DiffeoError, match="width must be positive"):
        Varifold(0)
