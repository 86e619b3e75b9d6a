import numpy as np
import pytest

import diffeo
from diffeo import losses
from diffeo.tasks.matching import matching


@pytest.mark.parametrize("stride", [1, 3])
def test_gradients_for_parameters_and_template(texture, rng, stride):
    moving, *fixed = (diffeo.Image(texture(20, 23, seed=seed)) for seed in range(3))
    space = diffeo.Affine.covering(moving)
    match = matching(moving, fixed, losses.SSD(), dtype=np.float64, stride=stride)
    params, template = 0.2 * space.sample(2), moving.channels(np.float64)
    found = match(space, params, template_gradient=True)
    step, change = 1e-7 * space.sample(2, rng=1), 1e-7 * rng.random(template.shape)
    ahead, behind = (
        match(space, params + s * step, template=template + s * change, gradient=False) for s in (1, -1)
    )
    expected = (found.d_params * step).sum(axis=1) + (found.d_template * change).sum(axis=(1, 2, 3))
    np.testing.assert_allclose((ahead.values - behind.values) / 2, expected, rtol=1e-5)
    squares = (space.exp(params).apply(template[0], outside="edge") - [image.array for image in fixed]) ** 2
    np.testing.assert_allclose(found.values, squares.sum(axis=(1, 2)), rtol=1e-10)
