"""Cells and values pass from one mesh format to any other that can hold them."""

import numpy as np
import pytest
import pyvista

import diffeo


def test_a_volume_counts_by_its_boundary_and_converts_to_it(tmp_path, caplog):
    grid = pyvista.ImageData(dimensions=(3, 3, 3)).to_tetrahedra()
    grid.cell_data["number"] = np.arange(grid.n_cells)
    grid.save(tmp_path / "a.vtu")
    shape = diffeo.read(tmp_path / "a.vtu")
    assert abs(np.linalg.det(shape.points[shape.cells]).sum()) / 6 == pytest.approx(8)
    diffeo.write(tmp_path / "a.vtp", shape)
    surface, tetrahedra = pyvista.read(tmp_path / "a.vtp"), grid.cells.reshape(-1, 5)[:, 1:]
    for face, number in zip(surface.regular_faces, surface.cell_data["number"], strict=True):
        assert {*face} < {*tetrahedra[number]}
    assert "the surface alone" in caplog.text


def test_cell_values_follow_their_cells_into_another_order(tmp_path):
    grid = pyvista.UnstructuredGrid([3, 0, 1, 2, 1, 2, 2, 0, 1], [5, 1, 3], np.eye(3))
    grid.cell_data["size"] = [3, 1, 2]
    grid.save(tmp_path / "a.vtu")
    diffeo.write(tmp_path / "a.vtp", diffeo.read(tmp_path / "a.vtu"))
    mesh = pyvista.read(tmp_path / "a.vtp")
    assert mesh.cell_data["size"].tolist() == [cell.n_points for cell in mesh.cell] == [1, 2, 3]


def test_a_concave_polygon_is_split_inside_its_outline(tmp_path):
    outline = [(2, 1), (1, 1), (1, 2), (2, 2), (2, 3), (0, 3), (0, 0), (2, 0)]
    (tmp_path / "c.obj").write_text("".join(f"v {x} 5 {y}\n" for x, y in outline) + "f 1 2 3 4 5 6 7 8")
    shape = diffeo.read(tmp_path / "c.obj")
    a, b, c = np.moveaxis(shape.points[shape.cells], 1, 0)
    assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == 5


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".vtu", ".ply", ".gii", ".diffeo"])
def test_values_can_be_written_on_a_mesh(tmp_path, rng, suffix):
    sphere, path = pyvista.Sphere(), tmp_path / f"map{suffix}"
    count = sphere.n_points
    values = {
        "p": rng.random(count),
        "k": np.arange(count),
        "on": rng.random(count) < 0.5,
        "d": rng.random((count, 3)),
    }
    diffeo.write(path, diffeo.Shape(sphere.points, sphere.regular_faces, point_data=values))
    back = diffeo.read(path)
    for name, array in values.items():
        np.testing.assert_allclose(back.point_data[name], array, rtol=1e-7 if suffix == ".gii" else 0)
    if suffix in (".vtk", ".vtp", ".vtu", ".ply"):
        np.testing.assert_array_equal(pyvista.read(path).points, sphere.points)
        assert suffix == ".ply" or pyvista.read(path).active_scalars_name == "p"


def test_colours_and_texture_pass_between_formats(tmp_path, rng):
    mesh = pyvista.Plane(i_resolution=2, j_resolution=1)
    colours = mesh["RGB"] = rng.integers(0, 256, (6, 3), np.uint8)
    mesh.save(path := tmp_path / "a.vtp")
    for suffix in ".obj", ".off", ".ply":
        diffeo.write(path.with_suffix(suffix), diffeo.read(path))
        path = path.with_suffix(suffix)
    back = pyvista.read(path)
    np.testing.assert_array_equal(back["RGB"], colours)
    np.testing.assert_array_equal(back.active_texture_coordinates, mesh.active_texture_coordinates)
    np.testing.assert_array_equal(back.faces, mesh.faces)


@pytest.mark.parametrize("suffix", [".stl", ".obj", ".off", ".white", ".csv"])
def test_values_that_a_format_cannot_hold_are_named(tmp_path, caplog, suffix):
    cells = None if suffix == ".csv" else [[0, 1, 2]]
    diffeo.write(tmp_path / f"a{suffix}", diffeo.Shape(np.eye(3), cells, point_data={"thickness": [1, 2, 3]}))
    assert f"a{suffix} cannot hold the values thickness" in caplog.text
