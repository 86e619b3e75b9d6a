import numpy as np
import pytest

import diffeo

# Free, sliding and fixed boundaries; then the same with volume preservation.
DIMENSIONS = [
    ("crossed", (1, 1), (10, 2, 2, 7, 0, 0)),
    ("crossed", (2, 2), (26, 14, 10, 14, 3, 0)),
    ("crossed", (4, 4), (82, 62, 50, 34, 15, 4)),
    ("crossed", (8, 8), (290, 254, 226, 98, 63, 36)),
    ("crossed", (16, 16), (1090, 1022, 962, 322, 255, 196)),
    ("crossed", (1, 5), (34, 18, 10, 19, 4, 0)),
    ("crossed", (5, 3), (78, 58, 46, 33, 14, 3)),
    ("five", (1, 1, 1), (24, 0, 0, 19, 0, 0)),
    ("five", (2, 2, 2), (81, 27, 3, 45, 3, 0)),
    ("five", (3, 3, 3), (192, 96, 24, 85, 11, 0)),
    ("five", (4, 4, 4), (375, 225, 81, 135, 20, 0)),
    ("five", (8, 8, 8), (2187, 1701, 1029, 459, 90, 0)),
    ("kuhn", (2, 2, 2), (81, 27, 3, 45, 3, 0)),
    ("kuhn", (4, 4, 4), (375, 225, 81, 135, 15, 0)),
    ("twenty-four", (1, 1, 1), (45, 15, 3, 27, 0, 0)),
    ("twenty-four", (2, 2, 2), (213, 135, 63, 93, 21, 0)),
    ("twenty-four", (3, 3, 3), (597, 447, 267, 219, 78, 9)),
    ("twenty-four", (4, 4, 4), (1287, 1041, 705, 423, 189, 48)),
    ("boxes", (9, 9), (38, 16, 0, 21, 0, 0)),
    ("boxes", (2, 3, 1, 4, 2), (65, 7, 0, 57, 0, 0)),
    ("intervals", (6,), (7, 5, 5, 1, 0, 0)),
]
CONSTRAINTS = [(boundary, volume) for volume in (False, True) for boundary in ("free", "sliding", "fixed")]


@pytest.mark.parametrize(("name", "cells", "dimensions"), DIMENSIONS)
def test_dimensions_and_constraints(name, cells, dimensions, rng):
    bounds = [(k, 2 * k + 1.5) for k in range(len(cells))]
    for (boundary, volume), dimension in zip(CONSTRAINTS, dimensions, strict=True):
        if dimension == 0:
            with pytest.raises(diffeo.DiffeoError, match="leave no dimensions"):
                diffeo.CPAB(cells, bounds, boundary, volume, name)
            continue
        space = diffeo.CPAB(cells, bounds, boundary, volume, name)
        assert space.dim == dimension
        params, vertices = rng.normal(size=dimension), space.tessellation.vertices
        velocities = space.vertex_velocities(params)
        on_face = (vertices == space.bounds[:, 0]) | (vertices == space.bounds[:, 1])
        held = {"free": on_face & False, "sliding": on_face, "fixed": on_face.any(axis=1)}[boundary]
        assert np.abs(velocities[held]).max(initial=0) < 1e-13
        if volume:
            assert np.abs(np.trace(space.matrices(params), axis1=1, axis2=2)).max() < 1e-9
        if dimension < 100:
            fields = space.vertex_velocities(np.eye(dimension)).reshape(dimension, -1)
            assert np.linalg.matrix_rank(fields) == dimension


def test_default_tessellations():
    spaces = [diffeo.CPAB((2,) * ndim) for ndim in range(1, 5)] + [
        diffeo.CPAB((2, 2, 2), volume_preserving=True)
    ]
    assert [s.tessellation.name for s in spaces] == ["intervals", "crossed", "kuhn", "boxes", "twenty-four"]


@pytest.mark.parametrize(
    ("name", "ndim", "count"), [("crossed", 2, 4), ("kuhn", 3, 6), ("five", 3, 5), ("twenty-four", 3, 24)]
)
def test_simplices_fill_the_box_and_share_whole_faces(name, ndim, count):
    mesh = diffeo.CPAB((3, 2, 4)[:ndim], tessellation=name).tessellation
    corners = mesh.vertices[mesh.simplices]
    volumes = np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / (2 if ndim == 2 else 6)
    assert len(volumes) == count * np.prod(mesh.cells)
    assert volumes.sum() == pytest.approx(1)
    faces = np.concatenate([np.delete(np.sort(mesh.simplices), k, axis=1) for k in range(ndim + 1)])
    faces, owners = np.unique(faces, axis=0, return_counts=True)
    outer = np.isin(mesh.vertices[faces].mean(axis=1), (0, 1)).any(axis=1)
    assert np.array_equal(owners, np.where(outer, 1, 2))
    assert len(mesh.adjacent_cells()) == np.count_nonzero(~outer)


def test_edges():
    assert diffeo.CPAB(3).tessellation.edges().shape == (3, 2, 1)
    assert diffeo.CPAB((2, 3)).tessellation.edges().shape == (17 + 24, 2, 2)
    assert diffeo.CPAB((2, 3), tessellation="boxes").tessellation.edges().shape == (17, 2, 2)


def test_curls_are_local():
    space = diffeo.CPAB((6, 6), boundary="fixed", volume_preserving=True)
    moving = np.abs(space.vertex_velocities(np.eye(space.dim))).max(axis=2) > 1e-12
    assert (moving.sum(axis=1) == 8).all()


def test_dense_basis_does_not_depend_on_pivots():
    """Other bounds scale the constraints' rounding differently, and so break the pivots' ties differently."""
    fields = []
    for side in (1.0, 0.7):
        space = diffeo.CPAB((3, 3, 2), [(0.1, 0.1 + side)] * 3, volume_preserving=True)
        fields.append(space.vertex_velocities(np.eye(space.dim)))
    np.testing.assert_allclose(*fields, atol=1e-9)
