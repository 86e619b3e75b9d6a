import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from diffeo import Grid, Image, Shape, register
from diffeo.tasks.poses.find import find_pose


def matrix_of(linear, shift):
    return np.block([[np.asarray(linear), np.array(shift)[:, None]], [np.zeros(len(shift)), 1]])


def worst_error(found, expected, points):
    return np.abs(Shape(points).transformed(found - expected).points).max()


@pytest.mark.parametrize("degrees", [10, 70, 200])
@pytest.mark.parametrize(
    ("align", "stretch"), [("rigid", (1, 1)), ("similarity", (3, 3)), ("affine", (1.1, 0.9))]
)
def test_pictures_at_any_angle(texture, align, stretch, degrees):
    moving = Image(texture(64, 72))
    turn = Rotation.from_euler("z", degrees, degrees=True).as_matrix()[:2, :2]
    pose = matrix_of(turn * stretch, [3000.0, -700.0])
    found = find_pose(moving, moving.transformed(pose), align)
    assert worst_error(found, pose, moving.grid.points()) < 0.1 * stretch[0]


def test_a_volume_alone_under_a_rigid_map(texture):
    moving = Image(texture(30, 34, 32), Grid((30, 34, 32), spacing=(2, 1.5, 1)))
    pose = matrix_of(Rotation.from_rotvec([0.2, -0.1, 1.5]).as_matrix(), [100.0, -250.0, 40.0])
    result = register(moving, moving.transformed(pose), "rigid")
    np.testing.assert_allclose(
        result.warp(moving.grid.points()), Shape(moving.grid.points()).transformed(pose), atol=0.05
    )


def test_unordered_points_at_any_angle(rng):
    points = rng.exponential([3, 2, 1], (600, 3))
    pose = matrix_of(0.2 * Rotation.from_rotvec([2.0, -1.0, 0.5]).as_matrix(), [100.0, -250.0, 40.0])
    found = find_pose(Shape(points), Shape(rng.permutation(points)[:580]).transformed(pose), "similarity")
    assert worst_error(found, pose, points) < 0.03


def test_a_symmetric_shape_is_not_turned():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    ellipse = np.stack([2 * np.cos(angles), np.sin(angles)], axis=1)
    found = find_pose(Shape(ellipse), Shape(ellipse[::2] * [1, 1.1] + 5), "rigid")
    np.testing.assert_allclose(found, matrix_of(np.eye(2), [5, 5]), atol=0.03)
