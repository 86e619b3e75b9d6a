import numpy as np
import pytest

import diffeo


@pytest.fixture(scope="session", params=["cpab", "lddmm"])
def space(request):
    """A plane warp of the unit box."""
    if request.param == "cpab":
        return diffeo.CPAB((2, 3))
    return diffeo.LDDMM(diffeo.Grid.spanning([(0, 1)] * 2, (3, 3)).points(), 0.5)


@pytest.fixture
def params(space):
    return 0.5 * space.sample(3, rng=1)


@pytest.fixture
def points(rng):
    return rng.uniform(0.1, 0.9, (5, 2))


@pytest.fixture
def images(rng):
    return rng.random((3, 2, 6, 7))


@pytest.fixture
def applied(space):
    """The reference for `warp_images`: `Warp.apply`, one image at a time."""

    def applied(params, images, grid=None, **options):
        grid = grid or diffeo.Grid.spanning(space.bounds, images.shape[2:])
        pairs = zip(params, images, strict=True)
        return np.stack(
            [space.exp(p).apply(diffeo.Image(i, grid, 0), **options).channels() for p, i in pairs]
        )

    return applied
