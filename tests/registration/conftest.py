import numpy as np
import pytest
from scipy import ndimage

import diffeo


@pytest.fixture(scope="session")
def texture():
    """Makes smooth noise of a given shape, which fades to a background of zeros."""

    def make(*shape, seed=0):
        noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 2.0)
        radii = np.linalg.norm(diffeo.Grid.spanning([(-1, 1)] * len(shape), shape).points(), axis=1)
        return (np.clip(4 * (0.85 - radii), 0, 1).reshape(shape) * (4 + noise / noise.std()) / 8).astype("f4")

    return make


@pytest.fixture(scope="session")
def bend():
    """From a fixed image's indices to the moving image's: a smooth map written without diffeo."""

    def origins(points, shape, size=0.04):
        phase = 2 * np.pi * points / shape
        return points + size * np.array(shape) * np.sin(np.roll(phase, 1, axis=-1) + 1) * np.sin(phase / 2)

    return origins


@pytest.fixture(scope="session")
def bent(bend):
    """Makes the image that `bend` gives."""

    def make(moving):
        points = bend(diffeo.Grid(moving.shape).points(), moving.shape)
        return ndimage.map_coordinates(moving, points.T, mode="nearest").reshape(moving.shape)

    return make


@pytest.fixture(scope="session")
def error(bend):
    """The mean distance, in samples, from a result's inverse to `bend`, within the texture."""

    def measure(result, where=None):
        grid = result.fixed.grid
        indices = diffeo.Grid(grid.shape).points()
        inside = np.linalg.norm(indices / grid.shape - 0.5, axis=1) < 0.33 if where is None else where.ravel()
        found = result.moving.grid.to_index(result.warp.inverse(grid.points()[inside]))
        return np.linalg.norm(found - bend(indices[inside], grid.shape), axis=1).mean()

    return measure
