import numpy as np
import pytest

import diffeo


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cells": (4, 0)}, "cells"),
        ({"cells": (2.5, 2)}, "cells"),
        ({"cells": ()}, "empty"),
        ({"cells": None}, "cells"),
        ({"bounds": [(0, 1)]}, "bounds has shape"),
        ({"bounds": [(0, 1), (1, 1)]}, "no width"),
        ({"bounds": [(0, 1), (0, np.inf)]}, "bounds"),
        ({"boundary": "periodic"}, "boundary"),
        ({"tessellation": "kuhn"}, "3-dimensional"),
        ({"tolerance": 0}, "tolerance"),
        ({"volume_preserving": "no"}, "True or False"),
        ({"knots": [0, 1, 1, 2]}, "no width"),
        ({"knots": [0, 1], "bounds": [(0, 1)]}, "replace cells and bounds"),
        ({"amplitude": np.nan}, "amplitude"),
        ({"cells": (10**5, 10**5)}, "limit is 10,000,000"),
        ({"cells": (200,) * 3, "tessellation": "twenty-four"}, "vertices, and the limit"),
        ({"cells": (16,) * 3, "volume_preserving": True}, "limit is 10,000"),
        ({"cells": (100, 100), "basis": "orthonormal"}, "limit is 10,000"),
    ],
)
def test_bad_spaces(options, message):
    with pytest.raises(diffeo.DiffeoError, match=message):
        diffeo.CPAB(**options)


def test_bad_arguments():
    space, points = diffeo.CPAB((2, 2)), np.zeros((3, 2))
    for call in [
        lambda: space.exp(np.full(space.dim, np.nan)),
        lambda: space.exp(np.zeros(space.dim + 1)),
        lambda: space.exp(np.zeros(space.dim))([[0.0, np.inf]]),
        lambda: space.project(points, np.zeros((4, 2))),
        lambda: space.condition(points, points, -1.0),
        lambda: space.from_matrices(np.zeros((3, 2, 3))),
        lambda: diffeo.CPAB.covering([]),
        lambda: diffeo.StagedCPAB(space, 0),
    ]:
        with pytest.raises(diffeo.DiffeoError):
            call()


@pytest.mark.parametrize("cells", [(4, 4), (2, 2, 2), (2, 2, 2, 2)])
def test_unreasonable_fields(cells, rng):
    space, point = diffeo.CPAB(cells, boundary="free"), np.zeros((1, len(cells)))
    for params in 1e6 * rng.normal(size=space.dim), np.full(space.dim, 1e200):
        with pytest.raises(diffeo.DiffeoError, match="integration steps, and the limit is 10,000"):
            space.exp(params)(point)


def test_far_and_absent_points(space, rough, rng):
    warp = space.exp(rough(space, 0.3, rng))
    far = rng.choice([-1e300, -1e18, 1e18, 1e300], (9, space.ndim))
    moved, pullback = warp.vjp(far)
    np.testing.assert_allclose(moved, far)
    assert all(np.isfinite(part).all() for part in pullback(np.ones_like(far)))
    moved, pullback = warp.vjp(np.empty((0, space.ndim)))
    assert moved.shape == (0, space.ndim)
    assert not pullback(moved)[0].any()


def test_unchecked_nan_stays_in_its_own_point(space, scatter, rough, rng):
    """Layers on a GPU do not stop to check their input."""
    params, points = rough(space, 0.3, rng)[None], scatter(space, 4, rng)[None]
    expected = space.flow(params, points).moved
    points[0, 0] = np.nan
    moved = space.flow(params, points).moved
    assert not np.isfinite(moved[0, 0]).any()
    assert np.array_equal(moved[0, 1:], expected[0, 1:])


@pytest.mark.parametrize("size", [1e12, 1e200, np.inf, np.nan])
def test_a_wild_trial_with_frozen_steps_ends(size, rng):
    space = diffeo.CPAB((4, 4))
    params, points = size * rng.normal(size=(1, space.dim)), rng.uniform(size=(1, 20, 2))
    assert not (np.abs(space.flow(params, points, steps=np.ones(1, int)).moved - 0.5) > 0.5).any()
