import numpy as np
import pytest

import diffeo


@pytest.fixture
def picture():
    """A colour ramp, wider than high, with one white spot at (x, y) = (30, 24)."""
    y, x = np.mgrid[:80, :120]
    values = np.stack([x, y, np.full_like(x, 40)], axis=-1).astype(np.uint8)
    values[np.hypot(x - 30, y - 24) < 2.5] = 255
    return diffeo.Image.picture(values).replace(name="<b>ramp</b>")


@pytest.fixture(scope="session")
def atlas():
    """Of ellipses that differ in width."""
    y, x = np.mgrid[-1:1:20j, -1:1:20j]
    ellipses = [np.exp(-(((x / width) ** 2 + (y / 0.5) ** 2) ** 2)) for width in (0.35, 0.45, 0.55, 0.65)]
    return diffeo.build_atlas([diffeo.Image.picture(e) for e in ellipses], sparsity=0, iterations=15)
