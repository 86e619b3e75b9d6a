"""A mesh file that goes through a warp comes out as the same file with moved points."""

import struct

import numpy as np
import pytest
import pyvista
from vtkmodules.vtkIOGeometry import vtkSTLWriter
from vtkmodules.vtkIOLegacy import vtkPolyDataWriter

import diffeo
from diffeo.errors import InputError
from diffeo.spaces.affine import Pose

MATRIX = np.array([[1.5, 0.4, 0, 1], [0, 0.7, 0.3, -2], [0.2, 0, 1.1, 3], [0, 0, 0, 1]])
FLIP = np.array([-1, -1, 1])
SQUARE = "0 0 0\n1 0 0\n1 1 1\n0 1 0\n"


def mapped(points):
    return np.asarray(points, float) @ MATRIX[:3, :3].T + MATRIX[:3, 3]


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def turned(normals):
    return unit(np.asarray(normals) @ np.linalg.inv(MATRIX[:3, :3]))


def through(path, content=None, warp=None):
    """The file after a warp, by way of a .diffeo file, which must keep all of it too."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    diffeo.write(path.with_name("stored.diffeo"), diffeo.read(path))
    moved = (warp or Pose(MATRIX)).apply(diffeo.read(path.with_name("stored.diffeo")))
    diffeo.write(path.with_name("moved" + path.suffix), moved)
    return path.with_name("moved" + path.suffix)


def lines_of(path, key):
    return [line.split()[1:] for line in path.read_text().splitlines() if line.split()[:1] == [key]]


def block():
    return pyvista.ImageData(dimensions=(3, 3, 3))


def polyhedron():
    faces = [4, 3, 0, 2, 1, 3, 0, 1, 3, 3, 1, 2, 3, 3, 0, 3, 2]
    return pyvista.UnstructuredGrid([len(faces), *faces, 2, 0, 1], [42, 3], np.eye(4, 3)[[3, 0, 1, 2]])


def mixed_polygons():
    points = np.random.default_rng(0).random((8, 3))
    cells = {"verts": [1, 7, 2, 0, 1], "lines": [3, 0, 1, 2], "strips": [5, 0, 1, 2, 3, 4]}
    return pyvista.PolyData(points, [4, 0, 1, 2, 3, 3, 4, 5, 6, 5, 1, 2, 3, 4, 5], **cells)


def mixed_volumes():
    cells = [3, 0, 1, 3, 4, 0, 1, 3, 9, 1, 26, 8, 13, 14, 17, 16, 22, 23, 26, 25, 2, 0, 2]
    return pyvista.UnstructuredGrid(cells, [5, 10, 1, 12, 3], block().points)


def quadratic():
    corners = np.eye(4, 3)[[3, 0, 1, 2]]
    middles = corners[[[0, 1], [1, 2], [0, 2], [0, 3], [1, 3], [2, 3]]].mean(axis=1)
    return pyvista.UnstructuredGrid([10, *range(10)], [24], np.vstack([corners, middles]))


# Each with its suffix, and the triangles or segments that losses see.
MESHES = [
    (mixed_polygons, ".vtk", 9),
    (mixed_polygons, ".vtp", 9),
    (lambda: pyvista.Plane(i_resolution=2, j_resolution=2).cast_to_unstructured_grid(), ".vtk", 8),
    (lambda: block().to_tetrahedra(), ".vtu", 48),
    (lambda: block().cast_to_structured_grid(), ".vtk", 48),
    (lambda: block().cast_to_structured_grid().cast_to_unstructured_grid(), ".vtu", 48),
    (mixed_volumes, ".vtk", 16),
    (mixed_volumes, ".vtu", 16),
    (quadratic, ".vtu", 4),
    (polyhedron, ".vtu", 4),
    (lambda: pyvista.MultipleLines(np.eye(3)), ".vtp", 2),
    (lambda: pyvista.PolyData(np.eye(3)), ".vtk", 0),
]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("make", "suffix", "n_cells"), MESHES)
def test_vtk_files_keep_their_cells_and_arrays(tmp_path, rng, make, suffix, n_cells, binary):
    mesh, path = make(), tmp_path / f"a{suffix}"
    mesh.clear_data()
    for data, count in (mesh.point_data, mesh.n_points), (mesh.cell_data, mesh.n_cells):
        data["small"] = rng.integers(0, 99, count, np.int16)
        data["left side"] = rng.random(count).astype(np.float32)
        data["flow"], data["stress"] = rng.random((count, 3)), rng.random((count, 9))
        data["name"] = np.array([f"n {k}" for k in range(count)])
        data.active_scalars_name, data.active_vectors_name = "left side", "flow"
    mesh.point_data.active_texture_coordinates = rng.random((mesh.n_points, 2))
    mesh.field_data["age"], mesh.field_data["site"] = [41], ["Oslo", "Lund"]
    mesh.point_data.VTKObject.GetArray("flow").SetComponentName(1, "north")
    mesh.save(path, binary=binary)
    before, after = pyvista.read(path), pyvista.read(through(path))
    assert type(after) is type(before)
    np.testing.assert_allclose(after.points, mapped(before.points), atol=1e-6)
    assert after.points.dtype == before.points.dtype
    cells = [[(c.type, c.point_ids, c.n_faces) for c in each.cell] for each in (before, after)]
    assert cells[0] == cells[1]
    for place in ("point_data", "cell_data", "field_data"):
        old, new = getattr(before, place), getattr(after, place)
        assert sorted(old.keys()) == sorted(new.keys())
        for name in old.keys():  # noqa: SIM118
            np.testing.assert_array_equal(new[name], old[name], strict=True)
    for data in after.point_data, after.cell_data:
        assert (data.active_scalars_name, data.active_vectors_name) == ("left side", "flow")
    assert after.point_data.active_texture_coordinates is not None
    assert after.point_data.VTKObject.GetArray("flow").GetComponentName(1) == "north"
    found = diffeo.read(path).cells
    assert (0 if found is None else len(found)) == n_cells


def test_a_legacy_file_keeps_its_title_version_and_colour_table(tmp_path):
    text = f"# vtk DataFile Version 3.0\nleft femur\nASCII\nDATASET POLYDATA\nPOINTS 4 float\n{SQUARE}"
    text += "POINT_DATA 4\nSCALARS a int\nLOOKUP_TABLE t\n0 1 1 0\nLOOKUP_TABLE t 2\n1 0 0 1\n0 0 1 1\n"
    moved = through(tmp_path / "a.vtk", text + "SCALARS b int\nLOOKUP_TABLE default\n5 6 7 8\n")
    assert moved.read_bytes().splitlines()[:2] == [b"# vtk DataFile Version 4.2", b"left femur"]
    mesh = pyvista.read(moved)
    assert mesh["b"].tolist() == [5, 6, 7, 8] and b"VERTICES" not in moved.read_bytes()
    assert mesh.GetPointData().GetScalars().GetLookupTable().GetTableValue(1) == (0, 0, 1, 1)


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".ply", ".obj"])
def test_normals_stay_normal_under_a_warp_that_bends(tmp_path, suffix):
    sphere, space = (
        pyvista.Sphere(radius=0.4, center=(0.5, 0.5, 0.5), theta_resolution=9),
        diffeo.CPAB((2, 2, 2)),
    )
    normals, warp = unit(sphere.points - 0.5), Pose(MATRIX) @ space.exp(space.sample(1)[0])
    points, faces = np.array(sphere.points, float), sphere.regular_faces
    diffeo.write(tmp_path / f"a{suffix}", diffeo.Shape(points, faces, point_data={"Normals": normals}))
    mesh = pyvista.read(through(tmp_path / f"a{suffix}", warp=warp))
    first = unit(np.cross(normals, [0.3, 0.5, 0.8]))
    steps = [warp(points + 1e-7 * t) - warp(points - 1e-7 * t) for t in (first, np.cross(normals, first))]
    nearest = np.linalg.norm(mesh.points[:, None] - warp(points), axis=2).argmin(axis=1)
    np.testing.assert_allclose(mesh.point_data.active_normals, unit(np.cross(*steps))[nearest], atol=1e-4)


def test_cell_normals_are_those_of_the_moved_faces(tmp_path):
    sphere, space = (
        pyvista.Sphere(radius=0.4, center=(0.5, 0.5, 0.5), theta_resolution=9),
        diffeo.CPAB((2, 2, 2)),
    )
    sphere.cell_data["inwards"] = -sphere.face_normals
    sphere.cell_data.active_normals_name = "inwards"
    sphere.save(tmp_path / "a.vtp")
    mesh = pyvista.read(through(tmp_path / "a.vtp", warp=space.exp(space.sample(1)[0])))
    a, b, c = np.moveaxis(np.array(mesh.points, float)[mesh.regular_faces], 1, 0)
    np.testing.assert_allclose(mesh.cell_data["inwards"], -unit(np.cross(b - a, c - a)), atol=1e-6)


def write_in_ras(path, mesh):
    """As Slicer does."""
    note = "3D Slicer output. SPACE=RAS"
    if path.suffix in (".vtk", ".stl"):
        writer = vtkPolyDataWriter() if path.suffix == ".vtk" else vtkSTLWriter()
        writer.SetInputData(mesh), writer.SetHeader(note), writer.SetFileName(str(path))
        writer.SetFileTypeToBinary(), writer.Write()
    elif path.suffix == ".obj":
        rows = [f"v {x} {y} {z}" for x, y, z in mesh.points.tolist()]
        path.write_text(
            "\n".join([f"# {note}", *rows, *(f"f {a} {b} {c}" for a, b, c in mesh.regular_faces + 1)])
        )
    elif path.suffix == ".ply":
        mesh.save(path, recompute_normals=False)
        path.write_bytes(path.read_bytes().replace(b"element", b"comment SPACE=RAS\nelement", 1))
    else:
        mesh.field_data["SPACE"] = ["RAS"]
        (mesh if path.suffix == ".vtp" else mesh.cast_to_unstructured_grid()).save(path)


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".vtu", ".ply", ".stl", ".obj"])
def test_models_in_ras_are_read_into_lps_and_stay_in_ras(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    sphere = pyvista.Sphere(radius=1, center=(10, 20, 30), theta_resolution=8, phi_resolution=5)
    write_in_ras(path, sphere)
    shape = diffeo.read(path)
    np.testing.assert_allclose(shape.points.mean(axis=0), [-10, -20, 30], atol=1e-5)
    if "Normals" in shape.point_data:
        np.testing.assert_allclose(shape.point_data["Normals"], shape.points - [-10, -20, 30], atol=1e-5)
    moved = through(path)
    np.testing.assert_allclose(pyvista.read(moved).center, FLIP * mapped([-10, -20, 30]), atol=1e-4)
    np.testing.assert_allclose(diffeo.read(moved).points, mapped(shape.points), atol=1e-4)
    for other in (".vtk", ".vtp", ".ply", ".stl", ".obj", ".off", ".gii", ".white"):
        for each in shape, shape.bare():
            diffeo.write(tmp_path / f"b{other}", each)
            back = diffeo.read(tmp_path / f"b{other}")
            np.testing.assert_allclose(back.points[back.cells], shape.points[shape.cells], atol=1e-5)
            assert back.frame == ("plain" if other == ".off" else "lps")


PLY = """ply
format {} 1.0
comment TextureFile skin.png
obj_info scanner 7
element camera 1
property float focal
element vertex 5
property uchar red
property uchar green
property uchar blue
property double x
property double y
property double z
property short quality
element face 2
property list uchar uint vertex_index
property list int float texcoord
property int32 part
element edge 1
property int vertex1
property int vertex2
end_header
"""


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("last", [[0, 2, 3], [0, 2, 3, 4]])
def test_a_ply_file_differs_in_its_coordinates_alone(tmp_path, rng, encoding, last):
    def content(points):
        rows = [("f", [35]), *(("3B3dh", [k, 9, 255, *p, -k]) for k, p in enumerate(points.tolist()))]
        for face in [0, 1, 2], last:
            rows.append((f"B{len(face)}Ii{2 * len(face)}fi", [len(face), *face, 2 * len(face)]))
            rows[-1][1].extend([*[0.25, 0.5] * len(face), 7])
        order = ">" if "big" in encoding else "<"
        body = [
            (" ".join(map(str, row)) + "\n").encode()
            if encoding == "ascii"
            else struct.pack(order + form, *row)
            for form, row in [*rows, ("2i", [1, 4])]
        ]
        return PLY.format(encoding).encode() + b"".join(body)

    points, shift = rng.integers(0, 99, (5, 3)) + 0.5, np.eye(4)
    shift[:3, 3] = [1, 2, 4]
    assert through(tmp_path / "a.ply", content(points), Pose(shift)).read_bytes() == content(
        points + shift[:3, 3]
    )
    shape = diffeo.read(tmp_path / "a.ply")
    assert (shape.point_data["RGB"][3].tolist(), shape.cell_data["part"].tolist()) == ([3, 9, 255], [7, 7])


OBJ = """# a box's corner
mtllib skin.mtl
o corner
v 0 0 0 1 0 0.5
v 1 0 0 0 1 0.5
v 1 1 0 0 0 0.5
v 0 1 0 1 1 0.5 # last of the floor
vt 0 0
vt 1 0.5
vn 0 0 1
g floor
usemtl red
s 1
f 1/1/1 2/2/1 3/1/1 -1/-1/-1
v 0 0 1 1 1 1.0
vn 1 0 0
g wall
f 1//2 4//2 -1//-1
l 2 3 5
"""


def test_an_obj_file_keeps_all_but_its_points_and_normals(tmp_path):
    moved = through(tmp_path / "a.obj", OBJ)
    rest = [
        [row for row in text.splitlines() if row[:2] not in ("v ", "vn")] for text in (OBJ, moved.read_text())
    ]
    assert rest[0] == rest[1]
    old, new = (np.array([row[:6] for row in lines_of(p, "v")], float) for p in (tmp_path / "a.obj", moved))
    np.testing.assert_allclose(new, np.hstack([mapped(old[:, :3]), old[:, 3:]]), atol=1e-14)
    np.testing.assert_allclose(np.array(lines_of(moved, "vn"), float), turned([[0, 0, 1], [1, 0, 0]]))
    assert diffeo.read(moved).cells.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]


def test_a_normal_that_points_share_is_split_when_they_turn_apart(tmp_path):
    space = diffeo.CPAB((2, 2, 2), bounds=[(-0.7, 1.6)] * 3)
    warp = space.exp(space.sample(1)[0])
    moved, points = through(tmp_path / "a.obj", OBJ, warp), diffeo.read(tmp_path / "a.obj").points
    normals, inverses = np.array(lines_of(moved, "vn"), float), np.linalg.inv(warp.jacobian(points))
    for face, corners, axis in zip(lines_of(moved, "f"), ([0, 1, 2, 3], [0, 3, 4]), (2, 0), strict=True):
        found = normals[[int(corner.split("/")[2]) - 1 for corner in face]]
        np.testing.assert_allclose(found, unit(inverses[corners, axis]), atol=1e-9)
    assert [corner.split("/")[1] for corner in lines_of(moved, "f")[0]] == ["1", "2", "1", "-1"]


def test_an_off_file_keeps_its_colours_normals_and_polygons(tmp_path):
    vertices = "".join(f"{row} 0 0 1 255 0 {k} 255 0.5 0.25\n" for k, row in enumerate(SQUARE.splitlines()))
    for faces in ["4 0 1 2 3 0.5 0.0 1.0", "3 0 1 2 1.0 1.0 0.0"], ["4 0 1 2 3", "3 0 1 2 9 8 7"]:
        moved = through(tmp_path / "a.off", f"STCNOFF\n# by hand\n4 2 5\n{vertices}" + "\n".join(faces))
        lines = moved.read_text().splitlines()
        assert (lines[:3], lines[7:]) == (["STCNOFF", "# by hand", "4 2 5"], faces)
        assert lines[5].endswith(" 255 0 2 255 0.5 0.25")
        numbers = np.loadtxt(lines[3:7])
        np.testing.assert_allclose(numbers[:, :3], mapped(np.loadtxt(SQUARE.splitlines())))
        np.testing.assert_allclose(numbers[:, 3:6], turned([[0, 0, 1]] * 4))


def test_a_binary_stl_file_keeps_its_title_colours_and_flat_triangles(tmp_path):
    corners = np.loadtxt(SQUARE.splitlines())[[[0, 1, 2], [0, 2, 3], [1, 1, 2]]]
    facets = b"".join(struct.pack("<12fH", 0, 0, 1, *each.ravel(), 900 + k) for k, each in enumerate(corners))
    head = b"solid \xff\x80 COLOR=abcd".ljust(80, b"\0") + struct.pack("<I", 3)
    content = through(tmp_path / "a.stl", head + facets).read_bytes()
    rows, (a, b, c) = (
        np.array([*struct.iter_unpack("<12fH", content[84:])]),
        np.moveaxis(mapped(corners), 1, 0),
    )
    assert (content[:84], rows[:, 12].tolist()) == (head, [900, 901, 902])
    np.testing.assert_allclose(rows[:, 3:12], np.hstack([a, b, c]), atol=1e-6)
    np.testing.assert_allclose(rows[:2, :3], unit(np.cross(b - a, c - a)[:2]), atol=1e-6)


def test_a_text_stl_file_keeps_its_solids(tmp_path):
    facet = "facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 {0}\nvertex 0 1 0\nendloop\nendfacet\n"
    text = f"solid jaw\ncolor 1 0 0\n{facet.format(0)}endsolid jaw\n"
    text += f"SOLID Tooth 1\n{facet.format(2).upper()}ENDSOLID\n"
    moved = through(tmp_path / "a.stl", text.replace("\n", "\r\n"))
    assert lines_of(moved, "solid") == [["jaw"], ["Tooth", "1"]]
    np.testing.assert_allclose(
        pyvista.read(moved).points, mapped([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 0, 2]]), atol=1e-6
    )


@pytest.mark.parametrize("suffix", [".vtk", ".vtp", ".ply", ".stl", ".obj", ".off", ".gii", ".pial"])
def test_a_mesh_with_a_missing_vertex_stays_whole(tmp_path, suffix):
    points, cells = np.loadtxt(SQUARE.splitlines()), [[0, 1, 2], [0, 2, 3]]
    points[3] = np.nan
    diffeo.write(
        tmp_path / f"a{suffix}", diffeo.Shape(points, cells, point_data={"Normals": np.eye(3)[[2] * 4]})
    )
    back = diffeo.read(through(tmp_path / f"a{suffix}"))
    np.testing.assert_allclose(back.points, mapped(points), atol=1e-6)
    assert back.cells.tolist() == cells


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.obj", "v 0 0 0\nv 1 0 0\nf 1 2 3\n", "points 0 to 2, of 2"),
        ("a.obj", "v 0 0 0\nv 1 0", "truncated"),
        ("a.ply", PLY.format("ascii") + "1 2 3", "truncated"),
        ("a.ply", "ply\nelement vertex 1\nproperty real x\nend_header\n", "property real"),
        ("a.stl", "solid\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\n", "truncated"),
        ("a.vtk", f"# vtk DataFile Version 3.0\n\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 4 float\n{SQUARE}"
         "CELLS 1 4\n3 0 1 2\nCELL_TYPES 1\n12\n", "fewer than its 8 points"),
    ],
)  # fmt: skip
def test_damage_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        diffeo.read(tmp_path / name)
