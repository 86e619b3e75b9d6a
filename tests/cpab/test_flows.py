import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import diffeo


def test_exact_flow_matches_scipy(space, scatter, rough, solved, rng):
    params, points = rough(space, 0.5, rng), scatter(space, 3, rng, beyond=0.15)
    expected = [solved(space, params, point) for point in points]
    np.testing.assert_allclose(
        space.replace(tolerance=1e-10).exp(params)(points), expected, atol=2e-10, rtol=0
    )


def test_affine_field_gives_the_matrix_exponential(rng):
    space = diffeo.CPAB((5, 4, 3), [(-4, 4)] * 3, "free", tolerance=1e-10)
    generator, vertices = np.vstack([0.4 * rng.normal(size=(3, 4)), np.zeros(4)]), space.tessellation.vertices
    warp = space.exp(space.project(vertices, vertices @ generator[:3, :3].T + generator[:3, 3]))
    points, matrix = rng.uniform(-1, 1, (50, 3)), expm(generator)
    np.testing.assert_allclose(warp(points), points @ matrix[:3, :3].T + matrix[:3, 3], atol=1e-11)
    np.testing.assert_allclose(warp.jacobian(points), np.broadcast_to(matrix[:3, :3], (50, 3, 3)), atol=1e-11)


@pytest.mark.parametrize("slope", [0.0, 1e-16, 1e-12, 1e-6, 0.05, 0.07, 0.8, -3.0])
def test_closed_form_is_stable_as_the_slope_vanishes(slope):
    space = diffeo.CPAB(40, [(0, 10)], "free")
    warp, x = space.exp(1.3 + slope * np.linspace(0, 10, 41)), np.array([[0.2], [0.25], [0.3]])
    expected = x + (1.3 + slope * x) * (np.expm1(slope) / slope if slope else 1)
    np.testing.assert_allclose(warp(x), expected, rtol=1e-14)


def test_a_path_that_only_dips_into_a_cell():
    space = diffeo.CPAB((2, 2), [(-2, 2)] * 2, "free", tolerance=1e-10)
    x, y = space.tessellation.vertices.T
    warp = space.exp(np.stack([np.ones_like(x), 10 * np.maximum(y, 0) - x], axis=1).ravel())
    # Above y = 0 the path is x/10 + 1/100 + c·exp(10x), from x = -√0.0023 on.
    entry = -np.sqrt(0.0023)
    height = 0.015 - (entry / 10 + 0.01) * np.exp(10 * (0.05 - entry))
    np.testing.assert_allclose(warp.at(0.1)([[-0.05, -1e-4]]), [[0.05, height]], atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_default_tolerance_holds(space, dtype, scatter, rough, rng):
    params = rough(space, 0.4, rng).astype(dtype)
    points = np.vstack([scatter(space, 3000, rng, beyond=0.1), space.tessellation.vertices]).astype(dtype)
    moved, exact = space.exp(params)(points), space.replace(tolerance=1e-10).exp(params.astype(float))(points)
    assert moved.dtype == dtype
    assert np.abs(moved - exact).max() < space.tolerance * np.ptp(space.bounds, axis=1).max()


def test_inverse_times_and_composition(space, scatter, rough, rng):
    warp = space.replace(tolerance=1e-10).exp(rough(space, 0.2, rng))
    points = scatter(space, 200, rng, beyond=0.1)
    np.testing.assert_allclose(warp.inverse(warp(points)), points, atol=1e-9)
    np.testing.assert_allclose((warp.at(1.7) @ warp.at(-0.7))(points), warp(points), atol=1e-9)
    assert np.array_equal(warp.at(0)(points), points)
    assert np.array_equal(space.exp(np.zeros(space.dim))(points), points)


@pytest.mark.parametrize("cells", [(4, 3), (2, 3, 2)])
def test_volume_is_preserved_in_the_whole_box(cells, scatter, rng):
    space = diffeo.CPAB(cells, [(0, 2), (0, 1), (1, 2)][: len(cells)], volume_preserving=True)
    points = np.vstack([scatter(space, 2000, rng), space.tessellation.vertices])
    warp = space.exp(2 * space.sample(1)[0])
    assert np.abs(warp(points) - points).max() > 0.05
    np.testing.assert_allclose(np.linalg.det(warp.jacobian(points)), 1, atol=1e-6)


@given(
    cells=st.lists(st.integers(2, 9), min_size=1, max_size=3),
    boundary=st.sampled_from(["sliding", "fixed", "free"]),
    name=st.sampled_from(["kuhn", "five", "twenty-four"]),
    unit=st.sampled_from([1e-6, 0.3, 1e5]),
    speed=st.sampled_from([1e-9, 0.1, 1.0, 4.0]),
    seed=st.integers(0, 1000),
)
def test_any_box_and_any_speed(scatter, cells, boundary, name, unit, speed, seed):
    rng = np.random.default_rng(seed)
    bounds = unit * np.cumsum(rng.uniform([-2, 0.5], [2, 2], (len(cells), 2)), axis=1)
    space = diffeo.CPAB(cells, bounds, boundary, tessellation=name if len(cells) == 3 else "auto")
    params = space.sample(1, rng)[0]
    params *= speed * unit / np.abs(params).max()
    points = np.vstack([scatter(space, 100, rng), space.tessellation.vertices[::3]])
    moved, exact = space.exp(params)(points), space.replace(tolerance=1e-11).exp(params)(points)
    assert np.abs(moved - exact).max() < space.tolerance * np.ptp(bounds, axis=1).max()
    if boundary != "free":
        assert ((bounds[:, 0] <= moved) & (moved <= bounds[:, 1])).all()
        on_face = (points == bounds[:, 0]) | (points == bounds[:, 1])
        held = on_face if boundary == "sliding" else on_face.any(axis=1)
        np.testing.assert_allclose(moved[held], points[held], atol=1e-9 * unit, rtol=0)


@pytest.mark.parametrize("cells", [5, 25, 45, 65, 85, 105])
def test_no_less_accurate_than_a_hundred_modified_euler_steps(cells, rng):
    space = diffeo.CPAB(cells)
    params, points = space.sample(100, rng), rng.uniform(size=(100, 1))
    heun = np.broadcast_to(points, (100, 100, 1))
    for _ in range(100):
        slope = space.velocity(params, heun)
        heun = heun + (slope + space.velocity(params, heun + slope / 100)) / 200
    exact, single = space.exp(params)(points), space.exp(params.astype(np.float32))(points.astype(np.float32))
    assert np.abs(heun - exact).max() < 1e-4
    assert np.abs(single - exact).mean() < np.abs(heun - exact).mean()


def test_fine_line_with_long_paths(rng):
    space = diffeo.CPAB(20_000)
    knots = space.tessellation.vertices[1:-1, 0]
    x = rng.uniform(size=(500, 1))
    logistic = x / (x + (1 - x) * np.exp(-3))
    np.testing.assert_allclose(space.exp(3 * knots * (1 - knots))(x), logistic, atol=1e-7)


@pytest.mark.parametrize("cells", [(4, 4), (3, 3, 3)])
def test_draft_is_of_second_order(cells, scatter, rng):
    space = diffeo.CPAB(cells)
    params, points = space.sample(1), scatter(space, 500, rng)[None]
    exact = space.flow(params, points).moved
    errors = [
        np.abs(space.draft().flow(params, points, steps=np.array([n])).moved - exact).mean() for n in (4, 16)
    ]
    assert errors[0] / errors[1] == pytest.approx(16, rel=0.25)


def test_results_do_not_depend_on_the_batch_or_the_threads(space, scatter, rough, rng, monkeypatch):
    params = np.stack([rough(space, speed, rng) for speed in (0.05, 1.0, 0.2)]).astype(np.float32)
    points = scatter(space, 5003, rng).astype(np.float32)

    def results(rows, threads):
        monkeypatch.setenv("DIFFEO_NUM_THREADS", threads)
        flow = space.flow(rows, points[None], record=threads == "1")
        return (
            flow.moved[-1],
            *(part[-1] for part in flow.pullback(flow.moved, points=True)[:2]),
            space.precision(rows)[-1],
        )

    for alone, together in zip(results(params[2:], "1"), results(params, "2"), strict=True):
        assert np.array_equal(alone, together)


def test_staged_field_is_a_composition(scatter, rng, tmp_path):
    space = diffeo.CPAB((3, 3), tolerance=1e-10)
    staged, points = diffeo.StagedCPAB(space, 3), scatter(space, 30, rng)
    params = staged.sample(1)[0]
    warp, (a, b, c) = staged.exp(params), map(space.exp, params)
    for time, expected in [
        (-0.2, a.at(-0.2)),
        (0.5, b.at(1 / 6) @ a.at(1 / 3)),
        (1.5, c.at(5 / 6) @ b.at(1 / 3) @ a.at(1 / 3)),
    ]:
        np.testing.assert_allclose(warp.at(time)(points), expected(points), atol=1e-10)
        np.testing.assert_allclose(warp.at(time).inverse(expected(points)), points, atol=1e-9)
    finer, refined = staged.refine(params)
    diffeo.write(tmp_path / "warp.diffeo", finer.exp(refined))
    np.testing.assert_allclose(diffeo.read(tmp_path / "warp.diffeo")(points), warp(points), atol=1e-9)
    velocities = staged.velocity(params, space.tessellation.vertices)
    assert staged.energy(staged.project(space.tessellation.vertices, velocities)) == pytest.approx(
        space.energy(params[0])
    )


def test_single_precision_holds_the_tolerance_at_several_box_widths(rng):
    space, points = diffeo.CPAB((6, 6), volume_preserving=True), rng.random((2, 500, 2), np.float32)
    params = space.sample(2, rng)
    params *= [[0.2], [3.0]] / np.abs(space.vertex_velocities(params)).max(axis=(1, 2))[:, None]
    params = params.astype(np.float32)
    moved, pullback = space.exp(params).vjp(points)
    exact, exact_pullback = space.replace(tolerance=1e-10).exp(params.astype(float)).vjp(points)
    assert moved.dtype == np.float32
    assert np.abs(moved - exact).max() < space.tolerance
    np.testing.assert_array_equal(moved[0], space.exp(params[0])(points[0]))
    for found, expected in zip(pullback(points), exact_pullback(points), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
