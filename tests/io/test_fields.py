import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import diffeo
from diffeo.errors import InputError
from diffeo.spaces.affine import Pose


def scan(rng, shape, turn, spacing):
    """A smooth image on an oblique, anisotropic, flipped grid around the origin."""
    ndim = len(shape)
    affine = np.eye(ndim + 1)
    rotation = Rotation.from_rotvec(turn if ndim == 3 else [0, 0, turn[2]]).as_matrix()
    affine[:-1, :-1] = rotation[:ndim, :ndim] * spacing[:ndim]
    affine[:-1, -1] = -affine[:-1, :-1] @ np.array(shape) / 2
    values = gaussian_filter(rng.normal(size=shape), 1.5)
    return diffeo.Image((values / values.std()).astype(np.float32), diffeo.Grid(shape, affine, frame="lps"))


@pytest.fixture(params=[2, 3])
def pair(request, rng):
    ndim = request.param
    moving = scan(rng, (30, 34, 26)[:ndim], [0.3, -0.2, 0.5], [1.2, -1.0, 1.6])
    fixed = scan(rng, (22, 18, 14)[:ndim], [-0.1, 0.4, -0.3], [-1.1, 1.5, 2.0])
    space = diffeo.LDDMM(rng.uniform(-8, 8, (5, ndim)), kernel_width=9.0, tolerance=1e-3)
    pose = np.eye(ndim + 1)
    pose[:-1] += rng.normal(0, 0.05, (ndim, ndim + 1))
    warp = Pose(pose) @ space.exp(rng.normal(0, 1.5, space.shape).astype(np.float32))
    return moving, fixed, warp.between(moving.grid, fixed.grid)


def resampled_by_itk(folder, moving, fixed, transform):
    for name, image in (("moving", moving), ("fixed", fixed)):
        diffeo.write(folder / f"{name}.nrrd", image)
    images = [sitk.ReadImage(str(folder / f"{name}.nrrd")) for name in ("moving", "fixed")]
    return sitk.GetArrayFromImage(sitk.Resample(*images, transform, sitk.sitkLinear)).T


def assert_same_image(found, expected):
    """Rounding may put a sample on the other side of the image's edge."""
    assert np.mean(np.abs(np.asarray(found) - np.asarray(expected)) > 2e-3) < 1e-3


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_itk_reproduces_both_directions(tmp_path, pair, suffix):
    moving, fixed, warp = pair
    for source, target, direction in ((moving, fixed, warp), (fixed, moving, warp.inverse)):
        path = tmp_path / f"field{suffix}"
        diffeo.export_itk(path, direction, reference=target)
        transform = sitk.DisplacementFieldTransform(sitk.ReadImage(str(path)))
        assert_same_image(
            resampled_by_itk(tmp_path, source, target, transform), direction.apply(source, outside=0)
        )
        assert_same_image(
            diffeo.import_itk(path).apply(source, outside=0), direction.apply(source, outside=0)
        )


def test_fields_carry_the_marks_that_ants_and_slicer_need(tmp_path, pair):
    _, fixed, warp = pair
    for name in ("a.nii", "a.nrrd"):
        diffeo.export_itk(tmp_path / name, warp)
        assert isinstance(diffeo.read(tmp_path / name), diffeo.Warp)
    header = nibabel.load(tmp_path / "a.nii").header
    assert (header.get_data_shape(), header["intent_code"]) == (
        (*(*fixed.grid.shape, 1)[:3], 1, fixed.ndim),
        1007,
    )
    assert b"intent_code:=1006" in (tmp_path / "a.nrrd").read_bytes()


def test_a_field_with_an_affine_as_ants_writes_them(tmp_path, pair, rng):
    moving, fixed, warp = pair
    diffeo.export_itk(tmp_path / "1Warp.nii.gz", warp)
    ndim = fixed.ndim
    matrix = np.eye(ndim) + rng.normal(0, 0.1, (ndim, ndim))
    affine = sitk.AffineTransform(matrix.ravel().tolist(), [2.0, -1, 1][:ndim], [5.0, 3, -4][:ndim])
    field = sitk.DisplacementFieldTransform(sitk.ReadImage(str(tmp_path / "1Warp.nii.gz")))
    both = sitk.CompositeTransform([affine, field])
    sitk.WriteTransform(affine, str(tmp_path / "0GenericAffine.mat"))
    sitk.WriteTransform(both, str(tmp_path / "Composite.h5"))
    expected = resampled_by_itk(tmp_path, moving, fixed, both)
    assert_same_image(
        diffeo.import_itk(tmp_path / "1Warp.nii.gz", tmp_path / "0GenericAffine.mat").apply(
            moving, outside=0
        ),
        expected,
    )
    assert_same_image(diffeo.read(tmp_path / "Composite.h5").apply(moving, outside=0), expected)


def test_a_picture_s_field_fits_the_picture_as_itk_reads_it(tmp_path, rng):
    picture = diffeo.Image.picture(rng.integers(0, 256, (9, 14), np.uint8))
    diffeo.write(tmp_path / "a.png", picture)
    diffeo.export_itk(tmp_path / "a.nii", Pose([[1, 0, 2], [0, 1, 1], [0, 0, 1]]), reference=picture)
    moved = sitk.Warp(
        *(sitk.ReadImage(str(tmp_path / name)) for name in ("a.png", "a.nii")), outputSize=(14, 9)
    )
    np.testing.assert_array_equal(sitk.GetArrayFromImage(moved)[1:, 2:], picture.array[:-1, :-2])


def test_an_imported_field_inverts_and_differentiates(tmp_path, pair, rng):
    _, fixed, warp = pair
    diffeo.export_itk(tmp_path / "a.nii", warp)
    diffeo.write(tmp_path / "a.diffeo", diffeo.read(tmp_path / "a.nii"))
    imported, points = diffeo.read(tmp_path / "a.diffeo"), rng.uniform(-4, 4, (50, fixed.ndim))
    np.testing.assert_allclose(imported.inverse(imported(points)), points, atol=2e-4)
    np.testing.assert_allclose(imported(points), warp(points), atol=0.1)
    steps = 1e-6 * np.eye(fixed.ndim)
    slopes = (
        np.stack([imported.inverse(points + h) - imported.inverse(points - h) for h in steps], axis=2) / 2e-6
    )
    np.testing.assert_allclose(imported.inverse.jacobian(points), slopes, atol=1e-6)
    product = imported.jacobian(points) @ imported.inverse.jacobian(imported(points))
    np.testing.assert_allclose(product, np.broadcast_to(np.eye(fixed.ndim), product.shape), atol=1e-3)


def test_a_strong_field_is_inverted():
    x = np.linspace(-1, 1, 201)
    grid = diffeo.Grid.from_axes(x)
    warp = diffeo.FieldWarp(diffeo.Image(np.tanh(3 * x) / np.tanh(3) - x, grid))
    np.testing.assert_allclose(warp.inverse(warp(grid.points())), grid.points(), atol=1e-4)


def test_what_cannot_be_a_field_is_refused(tmp_path):
    shift = Pose(np.eye(3))
    with pytest.raises(InputError, match="reference"):
        diffeo.export_itk(tmp_path / "a.nii", shift)
    with pytest.raises(InputError, match=r"\.nii"):
        diffeo.export_itk(tmp_path / "a.png", shift, np.zeros((5, 5)))
    with pytest.raises(InputError, match="3-dimensional"):
        diffeo.export_itk(tmp_path / "a.nii", shift, np.zeros((5, 5, 5)))
    diffeo.write(tmp_path / "a.nii", np.zeros((5, 5)))
    with pytest.raises(InputError, match="not a warp"):
        diffeo.import_itk(tmp_path / "a.nii")
