import pickle

import numpy as np
import pytest

import diffeo

CONSTRAINED = [
    {"cells": (3, 4), "bounds": [(0, 2), (1, 2)], "volume_preserving": True},
    {"cells": (3, 3), "boundary": "free", "volume_preserving": True},
    {"cells": (4, 3), "boundary": "fixed", "volume_preserving": True},
    {"cells": (2, 1, 2), "volume_preserving": True},
    {"cells": (2, 2), "boundary": "free", "volume_preserving": True, "tessellation": "boxes"},
    {"cells": (2, 3), "basis": "orthonormal"},
    {"cells": (2, 2, 2), "boundary": "fixed"},
]


def test_field_is_each_cells_affine_map(space, rng):
    params, mesh = rng.normal(size=space.dim), space.tessellation
    points = np.einsum(
        "cv,cvk->ck",
        rng.dirichlet(np.ones(space.ndim + 1), len(mesh.simplices)),
        mesh.vertices[mesh.simplices],
    )
    matrices = space.matrices(params)
    expected = np.einsum("cij,cj->ci", matrices[..., :-1], points) + matrices[..., -1]
    np.testing.assert_allclose(space.velocity(params, points), expected, atol=1e-12)
    np.testing.assert_allclose(space.from_matrices(matrices), params, atol=1e-9)


def test_free_parameters_are_vertex_velocities(rng):
    space = diffeo.CPAB((2, 3, 2), boundary="free", tessellation="twenty-four")
    params = rng.normal(size=space.dim)
    np.testing.assert_allclose(space.vertex_velocities(params).ravel(), params, atol=1e-14)


def test_field_is_clamped_outside(space, scatter, rng):
    params, points = rng.normal(size=space.dim), scatter(space, 50, rng, beyond=2)
    nearest = points.clip(*space.bounds.T)
    np.testing.assert_allclose(space.velocity(params, points), space.velocity(params, nearest), atol=1e-13)


def test_field_adjoint(space, scatter, rng):
    params, points = rng.normal(size=(2, space.dim)), scatter(space, 40, rng, beyond=0.2)[None]
    forces = rng.normal(size=(2, 40, space.ndim))
    work = (space.field(params, points) * forces).sum(axis=(1, 2))
    np.testing.assert_allclose((space.field_adjoint(forces, points) * params).sum(axis=1), work)


def check_refinement(space, points, rng):
    params = rng.normal(size=(2, space.dim))
    finer, refined = space.refine(params)
    assert finer.cells == tuple(2 * n for n in space.cells)
    np.testing.assert_allclose(finer.velocity(refined, points), space.velocity(params, points), atol=1e-11)
    assert space.refine(params[0].astype(np.float32))[1].dtype == np.float32


def test_refinement_is_exact(space, scatter, rng):
    check_refinement(space, scatter(space, 300, rng, beyond=0.2), rng)


@pytest.mark.parametrize("options", CONSTRAINED)
def test_constrained_spaces_refine_and_project(options, scatter, rng):
    space = diffeo.CPAB(**options)
    points, params = scatter(space, 600, rng), rng.normal(size=space.dim)
    check_refinement(space, points, rng)
    np.testing.assert_allclose(space.project(points, space.velocity(params, points)), params, atol=1e-9)


@pytest.mark.parametrize("count", [3, 400])
def test_projection_is_the_shortest_least_squares_fit(space, count, scatter, rng):
    points, velocities = scatter(space, count, rng), rng.normal(size=(count, space.ndim))
    design = space.velocity(np.eye(space.dim), points).reshape(space.dim, -1).T
    expected = np.linalg.lstsq(design, velocities.ravel(), rcond=1e-9)[0]
    np.testing.assert_allclose(space.project(points, velocities), expected, atol=1e-7, rtol=1e-7)


def test_projection_of_batches_and_in_a_large_space(scatter, rng):
    space = diffeo.CPAB((20, 20))
    params, points = rng.normal(size=(2, space.dim)), np.stack([scatter(space, 9000, rng) for _ in range(2)])
    np.testing.assert_allclose(space.project(points, space.velocity(params, points)), params, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{"cells": 5}, {"cells": (3, 2), "volume_preserving": True}, {"cells": (2, 2, 2)}]
)
def test_orthonormal_basis(options, rng):
    space = diffeo.CPAB(**options, basis="orthonormal")
    columns = space.matrices(np.eye(space.dim)).reshape(space.dim, -1)
    np.testing.assert_allclose(columns @ columns.T, np.eye(space.dim), atol=1e-12)
    broken = rng.normal(size=space.matrices(np.zeros(space.dim)).shape)
    np.testing.assert_allclose(space.from_matrices(broken), columns @ broken.ravel(), atol=1e-11)


def test_spaces_survive_files_and_pickling(space, scatter, rng, tmp_path):
    space = space.replace(amplitude=0.03, tolerance=1e-6).draft()
    warp, points = space.exp(space.sample(1)[0]), scatter(space, 5, rng)
    diffeo.write(tmp_path / "warp.diffeo", warp)
    for copy in diffeo.read(tmp_path / "warp.diffeo"), pickle.loads(pickle.dumps(warp)):
        assert np.array_equal(copy(points), warp(points))
        assert copy.space.energy(copy.params) == space.energy(warp.params)


def test_covering():
    image = diffeo.Image(np.zeros((11, 21)), diffeo.Grid((11, 21), spacing=2, origin=5))
    space = diffeo.CPAB.covering(image, boundary="fixed")
    assert (space.cells, space.boundary, space.bounds.tolist()) == ((8, 8), "fixed", [[5, 25], [5, 45]])
    flat = diffeo.Shape([[0.0, 1.0], [4.0, 1.0]])
    low, high = diffeo.CPAB.covering([flat, flat], cells=(3, 2)).bounds.T
    assert ((low < flat.points) & (flat.points < high)).all()


def test_spaces_for_data():
    signal = diffeo.CPAB.for_data([diffeo.Image(np.zeros(101))], 10.0)
    assert (signal.cells, signal.boundary, signal.bounds.tolist()) == ((10,), "sliding", [[0, 100]])
    volume = diffeo.CPAB.for_data([diffeo.Image(np.zeros((17, 20, 9)))], 4.0)
    assert (volume.cells, volume.boundary, volume.scale) == ((4, 5, 2), "free", pytest.approx(4))


def test_projecting_fewer_velocities_than_a_dense_basis_has_parameters(rng):
    space, points = diffeo.CPAB((14, 13), basis="orthonormal"), rng.random((200, 2))
    velocities = space.velocity(space.sample(1)[0], points)
    np.testing.assert_allclose(
        space.velocity(space.project(points, velocities), points), velocities, atol=1e-6
    )
