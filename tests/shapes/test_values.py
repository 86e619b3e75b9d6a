"""Values stay on their points and cells, and a template takes none from a subject."""

import logging

import numpy as np
import pytest
import pyvista

import diffeo
from diffeo.errors import InputError
from diffeo.spaces.affine import Pose


def ellipsoid(stretch, resolution=8, gap=None):
    sphere = pyvista.Sphere(theta_resolution=resolution, phi_resolution=7)
    points = np.array(sphere.points, float) * [stretch, 1, 0.7]
    if gap is not None:
        points[gap] = np.nan
    values = {"point_data": {"number": np.arange(len(points))}, "field_data": {"patient": "Ann"}}
    return diffeo.Shape(points, sphere.regular_faces, **values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"point_data": {"p": [1, 2]}}, r"point_data\['p'\] has 2 rows, for 3 points"),
        ({"cell_data": {"p": [1, 2]}}, "2 rows, for 1 cells"),
        ({"point_data": {"p": [1j] * 3}}, "real numbers or text"),
        ({"field_data": {"p": [[1], [2, 3]]}}, "not an array"),
        ({"point_data": np.ones(3)}, "must be a dict"),
    ],
)
def test_values_that_do_not_fit_are_refused(values, cause):
    with pytest.raises(InputError, match=cause):
        diffeo.Shape(np.eye(3), [[0, 1, 2]], **values)


@pytest.mark.parametrize("name", ["a.vtp", "a.diffeo"])
def test_values_added_by_hand_are_checked_when_written(tmp_path, name):
    shape = diffeo.Shape(np.eye(3))
    shape.point_data["p"] = [1, 2]
    with pytest.raises(InputError, match="2 rows"):
        diffeo.write(tmp_path / name, shape)


def test_other_points_or_cells_drop_the_values_of_the_old():
    shape = diffeo.Shape(np.eye(3), [[0, 1, 2]], point_data={"p": [1, 2, 3]}, cell_data={"c": [4]})
    kept = [
        shape.replace(points=2 * np.eye(3)),
        shape.replace(cells=[[0, 1]]),
        shape.replace(points=np.eye(4, 3)),
    ]
    assert [[*each.point_data, *each.cell_data] for each in kept] == [["p", "c"], ["p"], []]


def test_each_of_a_batch_has_its_own_normals_and_dicts(rng):
    space, normals = diffeo.CPAB((2, 2)), np.tile([0.0, 2, 0], (4, 1))
    points, params = rng.random((4, 2)), space.sample(2)
    points[0] = np.nan
    first, second = space.exp(params).apply(diffeo.Shape(points, point_data={"Normals": normals}))
    x, y = space.exp(params[1]).jacobian(points[1:])[:, :, 0].T
    np.testing.assert_allclose(
        second.point_data["Normals"][1:], (2 * np.array([-y, x, 0 * x]) / np.hypot(x, y)).T
    )
    first.field_data["mine"] = np.ones(1)
    assert second.field_data == {}


def test_a_mirror_leaves_normals_on_their_side():
    shape = diffeo.Shape(np.eye(3), point_data={"normals": np.eye(3)})
    moved = Pose(np.diag([-1.0, 1, 1, 1])).apply(shape)
    np.testing.assert_array_equal(moved.point_data["normals"], moved.points)


def test_a_mesh_with_a_missing_vertex_is_registered_without_its_cells(caplog):
    moving, fixed = ellipsoid(1.0, gap=0), ellipsoid(1.2, 16)
    with caplog.at_level(logging.INFO, "diffeo"):
        result = diffeo.register(moving, fixed, iterations=5)
    assert "NaN at 1 of its vertices, so 8 of its 80 cells are left out" in caplog.text
    assert result.warped.present.tolist() == moving.present.tolist()
    np.testing.assert_array_equal(result.warped.point_data["number"], moving.point_data["number"])
    assert np.abs(result.warped.bounds[:2] - fixed.bounds[:2]).max() < 0.05


@pytest.mark.parametrize("resolutions", [(8, 8, 8), (8, 9, 10)])
def test_a_template_is_whole_and_holds_no_subjects_values(resolutions):
    subjects = [ellipsoid(1 + 0.1 * k, resolution, gap=0) for k, resolution in enumerate(resolutions)]
    atlas = diffeo.build_atlas(subjects, iterations=3, sparsity=0)
    template = atlas.template
    assert template.present.all() and atlas.ignored.tolist() == [1, 1, 1]
    assert (template.point_data, template.field_data, template.header) == ({}, {}, {})
    edges = template.points[template.cells] - template.points[np.roll(template.cells, 1, axis=1)]
    assert np.linalg.norm(edges, axis=2).max() < 0.6
