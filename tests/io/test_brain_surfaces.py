"""FreeSurfer and GIFTI surfaces lie where their volume does, and come back as they were."""

import struct

import nibabel
import numpy as np
import pytest
from nibabel import freesurfer, gifti
from scipy.spatial.transform import Rotation

import diffeo
from diffeo.errors import InputError
from diffeo.io.folders import names_of
from diffeo.spaces.affine import Pose

VOXELS = np.array([[1.0, 2, 3], [5, 2, 3], [1, 7, 3], [2, 2, 8]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]], np.int32)
FLIP, SHIFT = np.array([-1, -1, 1]), np.array([1.0, 2, 4])
WARP = Pose(nibabel.affines.from_matvec(np.eye(3), SHIFT))

# An oblique volume, and the same voxels in its scanner's RAS and in its surface RAS.
AFFINE = nibabel.affines.from_matvec(
    Rotation.from_rotvec([0.3, -1, 0.5]).as_matrix() * [1, 2, 3], [9, -20, 31]
)
VOLUME = nibabel.MGHImage(np.zeros((8, 10, 12), np.uint8), AFFINE).header
IN_SCANNER = nibabel.affines.apply_affine(AFFINE, VOXELS)
IN_SURFACE = nibabel.affines.apply_affine(VOLUME.get_vox2ras_tkr(), VOXELS)
TO_SCANNER = AFFINE @ np.linalg.inv(VOLUME.get_vox2ras_tkr())
GEOMETRY = dict(zip("XYZC", [*VOLUME["Mdc"], VOLUME["Pxyz_c"]], strict=True))
VOLGEOM = {
    f"VolGeom{key}_{axis}": str(row[k]) for key, row in GEOMETRY.items() for k, axis in enumerate("RAS")
}


def write_surface(path, points=IN_SURFACE, valid="1  # volume info valid"):
    info = {"head": [2, 0, 20], "valid": valid, "filename": "../mri/filled.mgz"}
    info |= {"volume": [8, 10, 12], "voxelsize": [1, 2, 3]}
    freesurfer.write_geometry(
        path, points, FACES, "by me", info | {f"{k.lower()}ras": v for k, v in GEOMETRY.items()}
    )


@pytest.mark.parametrize("name", ["lh.white", "lh.pial.T1", "rh.sphere.reg", "rh.orig.nofix"])
def test_a_freesurfer_surface_lies_in_its_volume_and_keeps_its_footer(tmp_path, name):
    path, moved = tmp_path / name, tmp_path / "moved" / name
    write_surface(path)
    path.write_bytes(path.read_bytes() + struct.pack(">iq", 3, 10) + b"mris_make\0")
    shape = diffeo.read(path)
    np.testing.assert_allclose(shape.points, FLIP * IN_SCANNER, atol=1e-5)
    assert (shape.name, shape.frame) == (name, "lps")
    diffeo.write(moved, WARP.apply(shape))
    points = nibabel.affines.apply_affine(TO_SCANNER, freesurfer.read_geometry(moved)[0])
    np.testing.assert_allclose(points, IN_SCANNER + FLIP * SHIFT, atol=1e-5)
    old, new = path.read_bytes(), moved.read_bytes()
    assert (new[:18], new[18 + 48 :]) == (old[:18], old[18 + 48 :])


def test_surfaces_in_the_scanners_world_are_not_moved_again(tmp_path):
    write_surface(tmp_path / "a.white", IN_SCANNER, valid="0  # volume info invalid")
    write_surface(flagged := tmp_path / "b.white", IN_SCANNER)
    flagged.write_bytes(
        flagged.read_bytes().replace(struct.pack(">3i", 2, 0, 20), struct.pack(">3i", 2, 1, 20))
    )
    freesurfer.write_geometry(tmp_path / "c.white", IN_SCANNER, FACES, "by me")
    diffeo.write(tmp_path / "d.white", diffeo.Shape(FLIP * IN_SCANNER, FACES))
    np.testing.assert_allclose(diffeo.read_many(tmp_path), [FLIP * IN_SCANNER] * 4, atol=1e-5)
    points, _, info = freesurfer.read_geometry(tmp_path / "d.white", read_metadata=True)
    np.testing.assert_allclose(points + info["cras"], IN_SCANNER, atol=1e-5)


def write_gifti(path, points, system=(), meta=None, others=()):
    vertices = gifti.GiftiDataArray(
        points.astype(np.float32), "pointset", coordsys=gifti.GiftiCoordSystem(*system), meta=meta
    )
    image = gifti.GiftiImage(darrays=[vertices, gifti.GiftiDataArray(FACES, "triangle"), *others])
    image.meta["Subject"] = "s01"
    image.labeltable.labels.append(gifti.GiftiLabel(7, 1.0, 0.5, 0.0, 1.0))
    image.labeltable.labels[0].label = "insula"
    image.to_filename(path)


@pytest.mark.parametrize(
    ("points", "system", "meta"),
    [
        (IN_SURFACE, (0, 3, np.diag([2.0, 2, 2, 1])), VOLGEOM),  # With the way to Talairach's space.
        (IN_SURFACE, (0, 1, TO_SCANNER), VOLGEOM),
        (IN_SCANNER, (1, 0, np.linalg.inv(TO_SCANNER)), VOLGEOM),
        (IN_SCANNER, (3, 3), VOLGEOM),  # Moved by Connectome Workbench, which leaves the notes.
        (IN_SCANNER - [1, 2, 3], (), {"VolGeomC_R": "1", "VolGeomC_A": "2", "VolGeomC_S": "3"}),
        (IN_SCANNER, (), {}),
    ],
)
def test_a_gifti_surface_lies_in_its_volume_and_keeps_its_arrays(tmp_path, points, system, meta):
    depth = gifti.GiftiDataArray(np.float32([1, 2, 3, 4.5]), "shape", meta={"Name": "depth", "unit": "mm"})
    parts = [gifti.GiftiDataArray(np.int32([7, 7, 0, k]), "label") for k in (0, 7)]
    write_gifti(path := tmp_path / "x.surf.gii", points, system, meta, [depth, *parts])
    diffeo.write(tmp_path / "x.diffeo", diffeo.read(path))
    shape = diffeo.read(tmp_path / "x.diffeo")
    np.testing.assert_allclose(shape.points, FLIP * IN_SCANNER, atol=1e-4)
    assert (shape.name, shape.point_data["depth"].tolist()) == ("x", [1, 2, 3, 4.5])
    diffeo.write(moved := tmp_path / "y.surf.gii", WARP.apply(shape))
    np.testing.assert_allclose(diffeo.read(moved).points, shape.points + SHIFT, atol=1e-5)
    old, new = nibabel.load(path), nibabel.load(moved)
    assert (dict(new.meta), new.labeltable.get_labels_as_dict()) == ({"Subject": "s01"}, {7: "insula"})
    assert [(a.intent, a.metadata) for a in new.darrays] == [(a.intent, a.metadata) for a in old.darrays]
    assert new.darrays[0].coordsys.to_xml() == old.darrays[0].coordsys.to_xml()
    for mine, theirs in zip(new.darrays[1:], old.darrays[1:], strict=True):
        np.testing.assert_array_equal(mine.data, theirs.data, strict=True)


def test_a_folder_gives_its_surfaces_distinct_names_and_passes_over_values(tmp_path):
    for name in ("lh.white", "lh.pial", "lh.pial-outer-smoothed"):
        write_surface(tmp_path / name)
    freesurfer.write_morph_data(tmp_path / "lh.thickness", np.ones(4))
    gifti.GiftiImage(darrays=[gifti.GiftiDataArray(np.ones(4, "f4"))]).to_filename(tmp_path / "a.func.gii")
    (tmp_path / "notes.orig").write_text("A backup.")
    names = ["lh.pial", "lh.pial-outer-smoothed", "lh.white"]
    assert (
        [shape.name for shape in diffeo.read_many(tmp_path)]
        == names_of(diffeo.io.list_data(tmp_path))
        == names
    )
    with pytest.raises(InputError, match="values but no surface"):
        diffeo.read(tmp_path / "a.func.gii")


def test_gifti_data_are_not_read_from_other_folders(tmp_path):
    write_gifti(path := tmp_path / "a.gii", IN_SCANNER)
    path.write_bytes(path.read_bytes().replace(b'ExternalFileName=""', b'ExternalFileName="../a.dat"'))
    with pytest.raises(InputError, match="another folder"):
        diffeo.read(path)
