from itertools import product

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import diffeo

LAYOUTS = {
    "intervals": {"cells": 7, "bounds": [(-2, 3)]},
    "uneven": {"knots": [-1.0, -0.9, 0.0, 0.1, 0.15, 2.0]},
    "crossed": {"cells": (4, 3), "bounds": [(-1, 1), (2, 3.5)]},
    "kuhn": {"cells": (3, 2, 4), "bounds": [(0, 1), (-1, 0), (5, 7)]},
    "five": {"cells": (2, 3, 3), "tessellation": "five"},
    "twenty-four": {"cells": (2, 1, 3), "tessellation": "twenty-four"},
    "rectangles": {"cells": (3, 2), "bounds": [(0, 3), (0, 1)], "tessellation": "boxes"},
    "boxes": {"cells": (2, 3, 2, 2)},
}


@pytest.fixture(params=product(LAYOUTS, ("sliding", "free")), ids="-".join)
def space(request):
    layout, boundary = request.param
    return diffeo.CPAB(**LAYOUTS[layout], boundary=boundary)


@pytest.fixture(scope="session")
def scatter():
    def scatter(space, count, rng, beyond=0.0):
        """Random points in the box, or up to a share `beyond` of it outside."""
        low, high = space.bounds.T
        return low + (high - low) * rng.uniform(-beyond, 1 + beyond, (count, space.ndim))

    return scatter


@pytest.fixture(scope="session")
def rough():
    def rough(space, speed, rng):
        """Independent velocities, the largest of which is `speed` times the box's shortest side."""
        params = rng.normal(size=space.dim)
        return params * speed * np.ptp(space.bounds, axis=1).min() / np.abs(params).max()

    return rough


@pytest.fixture(scope="session")
def solved():
    def solved(space, params, point, time=1.0):
        """SciPy's path of one point. Its error estimate misses kinks unless its steps are short."""

        def field(_, x):
            return space.field(params[None], x[None, None].copy())[0, 0]

        return solve_ivp(field, (0, time), point, rtol=3e-13, atol=1e-14, max_step=0.02).y[:, -1]

    return solved
