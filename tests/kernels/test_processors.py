"""Arithmetic that fast math could undo, on this processor and on one without FMA or wide vectors."""

import os
import subprocess
import sys

import numpy as np
import pytest

import diffeo
from diffeo.kernels.compiler import cpu_function
from diffeo.kernels.exponential import exp_minus
from diffeo.kernels.lanes.values import LANES, read, span, write


@cpu_function
def _exponentials(x, looped, in_lanes):
    """Of a sum, as in the kernels, whose terms fast math would like to mix with those of the exponential."""
    for k in range(len(looped)):
        looped[k] = exp_minus(x[0, k] + x[1, k])
    for k in range(0, len(looped), LANES):
        item = span(k, len(looped) - k)
        write(in_lanes, (item,), exp_minus(read(x, (0, item)) + read(x, (1, item))))


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, 44), (np.float64, 300)])
def test_the_exponential_is_right_to_a_few_roundings(dtype, largest):
    x = np.append(np.linspace(-largest, largest, 9001), np.linspace(0, 2, 1002)).astype(dtype)
    found = np.empty((2, len(x)), dtype)
    _exponentials(np.stack([x / 2, x / 2]), *found)
    errors = np.abs(found / np.exp(-x.astype(float)) - 1)
    assert (errors < np.finfo(dtype).eps * (4 + np.abs(x))).all()


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_slope_whose_square_is_denormal_stops_no_flow(ndim):
    space, slopes = diffeo.CPAB((3,) * ndim, boundary="free"), 10 ** np.arange(-26, -15, 0.5)
    shift, vertices = 0.25 * np.eye(ndim)[0], space.tessellation.vertices
    params = (shift + np.multiply.outer(slopes, vertices)).reshape(len(slopes), -1).astype(np.float32)
    points = np.full((1, ndim), 0.4, np.float32)
    np.testing.assert_allclose(space.exp(params)(points) - shift, 0.4, atol=1e-6)


GAUSSIAN = """
import diffeo, numpy as np
for dtype in (np.float32, np.float64):
    points = np.array([[0], [0.3], [0.5], [0.6], [0.8], [1]], dtype)
    print(*diffeo.LDDMM([[0.0]], 1.0).velocity(np.ones((1, 1), dtype), points).ravel())
"""


def test_the_gaussian_kernel_without_fma():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    lines = subprocess.check_output([sys.executable, "-c", GAUSSIAN], env=environment, text=True).splitlines()
    expected = np.exp(-np.square([0, 0.3, 0.5, 0.6, 0.8, 1]))
    for found, tolerance in zip(np.loadtxt(lines), (1e-6, 1e-14), strict=True):
        np.testing.assert_allclose(found, expected, rtol=tolerance)
