"""Deformetrica's files mean the same warp in its world of array indices."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import diffeo
from diffeo.errors import InputError
from diffeo.io import deformetrica
from diffeo.spaces.affine import Pose

TURNED = [[0, -2, 0, 30], [1.2, 0, 1.6, -9], [-1.6, 0, 1.2, 4], [0, 0, 0, 1]]


def shot(points, control_points, momenta, width):
    """The geodesic equations, by SciPy."""

    def rates(_, state):
        c, a, x = np.split(state.reshape(-1, points.shape[1]), [len(momenta), 2 * len(momenta)])
        among, across = (np.exp(-((p[:, None] - c) ** 2).sum(axis=2) / width**2) for p in (c, x))
        force = 2 / width**2 * ((among * (a @ a.T))[..., None] * (c[:, None] - c)).sum(axis=1)
        return np.vstack([among @ a, force, across @ a]).ravel()

    end = solve_ivp(rates, (0, 1), np.vstack([control_points, momenta, points]).ravel(), rtol=1e-9, atol=1e-9)
    return end.y[:, -1].reshape(-1, points.shape[1])[2 * len(momenta) :]


def exported(run):
    width = float(run("momenta warp.diffeo -o out").out.split("width is ")[1].split()[0])
    return np.loadtxt("out/ControlPoints.txt"), np.loadtxt("out/Momenta.txt", skiprows=1), width


@pytest.mark.parametrize(
    "grid", [diffeo.Grid.picture((12, 16)), diffeo.Grid((8, 9, 10), TURNED, frame="lps")]
)
def test_there_and_back(run, rng, grid):
    indices = rng.uniform(0, 7, (20, grid.ndim))
    space = diffeo.LDDMM(grid.to_world(indices[:4]), 5.0, tolerance=1e-6)
    warp = space.exp(rng.normal(0, 2, space.shape)).between(grid, grid)
    diffeo.write("warp.diffeo", warp)
    theirs = shot(indices, *exported(run))
    np.testing.assert_allclose(theirs, grid.to_index(warp(grid.to_world(indices))), atol=1e-4)
    np.testing.assert_allclose(
        deformetrica.read_control_points("out/ControlPoints.txt", grid), space.control_points
    )
    np.testing.assert_allclose(deformetrica.read_momenta("out/Momenta.txt", grid)[0], warp.params)


@pytest.mark.parametrize("spacing", [1, (1, 1.2)])
def test_a_pose_becomes_part_of_the_momenta(run, rng, spacing):
    source, destination = diffeo.Grid((20, 24), spacing=spacing), diffeo.Grid((20, 24), origin=100)
    pose = Pose(np.array([[1.05, 0.05, 101], [0, 0.9, 100.5], [0, 0, 1]]))
    warp = (pose @ diffeo.LDDMM([[9.0, 12.0]], 6.0).exp([[1.5, -1.0]])).between(source, destination)
    diffeo.write("warp.diffeo", warp)
    indices = rng.uniform(0, 19, (50, 2))
    expected = destination.to_index(warp(source.to_world(indices)))
    np.testing.assert_allclose(shot(indices, *exported(run)), expected, atol=0.15)


def test_what_the_files_cannot_hold_is_refused(run):
    warp, grid = diffeo.LDDMM([[1.0, 2.0]], 2.0).exp([[1.0, 0.0]]), diffeo.Grid((20, 20))
    half_turn = Pose(np.array([[-1.0, 0, 19], [0, -1, 19], [0, 0, 1]]))
    diffeo.write("turned.diffeo", (half_turn @ warp).between(grid, grid))
    assert "--align none" in run("momenta turned.diffeo -o out", 1).err
    diffeo.write("inverse.diffeo", warp.inverse)
    assert "inverse" in run("momenta inverse.diffeo -o out", 1).err
    with pytest.raises(InputError, match="cubic voxels"):
        deformetrica.write_momenta("m.txt", warp.params, diffeo.Grid((5, 5), spacing=(1, 3)))
