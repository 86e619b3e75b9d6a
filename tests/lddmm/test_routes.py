"""Each fast route against SciPy, against finite differences, and against itself in another batch."""

import tracemalloc

import numpy as np
import pytest

import diffeo
from diffeo.spaces.lddmm import carriers, coarse, geodesic, transport
from diffeo.spaces.space import flow_points

OBLIQUE = diffeo.Grid((150, 131), [[0.08, -0.06, 48], [0.06, 0.08, 39], [0, 0, 1]])
UNEVEN = diffeo.Grid.from_axes(40 + 12 * np.linspace(0, 1, 120) ** 1.5, np.linspace(40, 52, 110))
# For each route: control points, dimensions, the cube's side, the points, and the steps it must go through.
ROUTES = {
    "direct": (20, 2, 4, 50, {"DirectGeodesic", "DirectCarrier"}),
    "culled": (400, 2, 60, 100, {"DirectGeodesic", "DirectCarrier"}),
    "many points, direct": (12, 2, 3, 20_000, {"DirectGeodesic", "DirectCarrier"}),
    "own points": (60, 2, 5, None, {"DirectGeodesic"}),
    "mesh": (100, 2, 6, 3000, {"DirectGeodesic", "MeshCarrier"}),
    "mesh geodesic": (700, 2, 4, 2000, {"MeshGeodesic", "MeshCarrier"}),
    "oblique grid": (25, 2, 5, OBLIQUE, {"_interpolated"}),
    "uneven grid": (25, 2, 5, UNEVEN, {"_interpolated"}),
    "line": (100, 1, 50, diffeo.Grid((6000,), spacing=0.02, origin=40.0), {"MeshCarrier"}),
    "volume": (1300, 3, 2, 3000, {"MeshGeodesic", "MeshCarrier"}),
}
PLANAR = [name for name, route in ROUTES.items() if route[1] == 2]


@pytest.fixture
def visited(monkeypatch):
    """The names of the routes' parts that have run."""
    names = set()

    def watch(owner, attribute, name):
        original = getattr(owner, attribute)
        monkeypatch.setattr(owner, attribute, lambda *args: names.add(name) or original(*args))

    for kind in (
        geodesic.DirectGeodesic,
        geodesic.MeshGeodesic,
        carriers.DirectCarrier,
        carriers.MeshCarrier,
    ):
        watch(kind, "__init__", kind.__name__)
    watch(coarse, "_interpolated", "_interpolated")
    return names


@pytest.fixture
def case(scattered, around):
    def make(name, dtype):
        count, ndim, side, points, _ = ROUTES[name]
        space = scattered(count, ndim, side)
        if isinstance(points, diffeo.Grid):
            return space, points
        return space, (around(space, points, dtype) if points else space.control_points.astype(dtype))[None]

    return make


@pytest.mark.parametrize("name", ROUTES)
def test_holds_the_tolerance(case, rough, reference, visited, name):
    space, points = case(name, np.float32)
    momenta, inverse = rough(space, 0.7)[None], name not in ("own points", "volume", "uneven grid")
    moved = space.flow(momenta, points, inverse=inverse).moved[0]
    assert visited >= ROUTES[name][-1]
    some = slice(None, None, 1 + len(moved) // 700)
    expected = reference(space, momenta[0], flow_points(points, momenta)[0, some], 1.0, inverse, 1e-5)[0]
    assert np.linalg.norm(moved[some] - expected, axis=1).max() < space.tolerance * space.kernel_width


def directional_derivatives(space, momenta, points, inverse, rng, step):
    """Pairs of derivatives along a random direction: from the pullback, and by central differences."""
    options = {"inverse": inverse, "steps": space.steps(momenta), "time": 0.9}
    moved, pullback = space.flow(momenta, points, record=True, **options)
    weights = rng.standard_normal(moved.shape).astype(moved.dtype)
    found = pullback(weights, points=True, geometry=True)
    variations = {
        "params": lambda change: space.flow(momenta + change, points, **options),
        "geometry": lambda change: space.with_geometry(space.geometry + change[0]).flow(
            momenta, points, **options
        ),
        "points": lambda change: space.flow(momenta, points + change, **options),
    }
    for name, vary in list(variations.items())[: 2 if isinstance(points, diffeo.Grid) else 3]:
        gradient = getattr(found, name)
        # Mostly along the gradient, so that the derivative is not small by chance.
        direction = gradient / gradient.std() + rng.standard_normal(gradient.shape).astype(moved.dtype)
        difference = vary(step * direction).moved - vary(-step * direction).moved
        yield np.sum(gradient * direction), np.sum(weights * difference, dtype=float) / (2 * step)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("name", PLANAR)
def test_gradients_match_finite_differences(case, rough, rng, name, inverse):
    space, points = case(name, np.float64)
    momenta = rough(space, 0.7, np.float64)[None]
    for found, expected in directional_derivatives(space, momenta, points, inverse, rng, 1e-7):
        assert found == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("name", ["line", "volume"])
def test_gradients_in_other_dimensions(case, rough, rng, name):
    space, points = case(name, np.float32)
    step = 1e-3 if name == "line" else 3e-4
    for found, expected in directional_derivatives(
        space.draft(), rough(space, 0.5)[None], points, True, rng, step
    ):
        assert found == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("draft", [False, True])
@pytest.mark.parametrize("name", PLANAR)
def test_a_row_depends_on_neither_batch_nor_threads(case, rough, rng, monkeypatch, name, draft):
    space, points = case(name, np.float32)
    space = space.draft() if draft else space
    momenta = np.stack([rough(space, speed) for speed in (1.4, 0.1, 0.8, 0.2)])
    weights = rng.standard_normal((4, *flow_points(points, momenta).shape[1:]), np.float32)

    def results(rows, threads):
        monkeypatch.setenv("DIFFEO_NUM_THREADS", str(threads))
        moved, pullback = space.flow(momenta[rows], points, inverse=draft, record=draft)
        gradients = pullback(weights[rows], geometry=True)
        return moved, gradients.params, gradients.geometry

    together = results(slice(None), 3)
    for row in range(4):
        for whole, alone in zip(together, results(slice(row, row + 1), 1 + row % 2), strict=True):
            np.testing.assert_array_equal(whole[row], alone[0])


@pytest.mark.parametrize("name", ["direct", "mesh"])
def test_legs_give_the_same_result_as_one_trail(case, rough, monkeypatch, name):
    space, points = case(name, np.float32)
    momenta = np.stack([rough(space, 1.5), rough(space, 0.9)])

    def results():
        moved, pullback = space.draft().flow(momenta, points, inverse=True, steps=np.array([3, 2]))
        return moved, *pullback(np.cos(moved), points=True, geometry=True)

    expected = results()
    monkeypatch.setattr(transport, "_FLOATS_PER_LEG", 1)
    for found, whole in zip(results(), expected, strict=True):
        np.testing.assert_allclose(found, whole, atol=1e-5 * abs(whole).max())


def test_each_row_may_have_points_of_its_own(case, rough, around):
    space, _ = case("culled", np.float32)
    momenta, points = (
        np.stack([rough(space, 0.6), rough(space, 0.9)]),
        np.stack([around(space, 90), around(space, 90)]),
    )

    def results(rows):
        moved, pullback = space.exp(momenta[rows]).vjp(points[rows])
        return moved, space.velocity(momenta[rows], points[rows]), *pullback(np.cos(moved))

    for together, alone in zip(results(slice(None)), results(1), strict=True):
        np.testing.assert_array_equal(together[1], alone)


def test_a_row_that_blows_up_leaves_the_others_alone(case, rough):
    space, points = case("mesh", np.float32)
    momenta, draft = np.stack([rough(space, 0.5), rough(space, 1e6)]), space.draft()
    with np.errstate(all="ignore"):
        together = draft.flow(momenta, points, steps=np.array([1, 1])).moved
    np.testing.assert_array_equal(together[0], draft.flow(momenta[:1], points, steps=np.array([1])).moved[0])


def test_memory_has_no_table_of_pixels_and_control_points(rough):
    grid = diffeo.Grid((400, 400))
    space = diffeo.LDDMM.covering(grid, 10.0)
    momenta = rough(space, 0.8)[None]
    for _ in range(2):  # The first pass compiles.
        tracemalloc.start()
        moved, pullback = space.flow(momenta, grid, inverse=True, record=True)
        pullback(moved, geometry=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 300 * grid.size
