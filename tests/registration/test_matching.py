import numpy as np
import pytest

import diffeo
from diffeo import losses
from diffeo.errors import LimitError
from diffeo.tasks.matching import Term, descend, evaluate, matching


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


@pytest.mark.parametrize("shape", [(30,), (12, 14), (9, 10, 8)])
def test_the_objectives_gradient_with_strained_cells(texture, shape):
    moving, fixed = (diffeo.Image(texture(*shape, seed=seed)) for seed in range(2))
    space = diffeo.Affine.covering(moving)
    free, firm = (
        [Term(matching(moving, [fixed], losses.SSD(), dtype=np.float64, stride=2, rigidity=weight), 3.0)]
        for weight in (0.0, 1.0)
    )
    params, step = 4 * space.sample(6), 1e-7 * space.sample(6, rng=1)
    found, plain = evaluate(space, params, firm), evaluate(space, params, free)
    ahead, behind = (evaluate(space, params + s * step, firm, gradient=False).values for s in (1, -1))
    np.testing.assert_allclose((ahead - behind) / 2, (found.d_params * step).sum(axis=1), rtol=1e-4)
    np.testing.assert_allclose(plain.values, 3 * plain.losses + space.energy(params))
    assert (found.values > plain.values).any()


def test_a_trial_past_the_step_limit_is_rejected_for_its_row_alone(texture):
    class Limited(diffeo.Affine):
        def steps(self, params, time=1.0):
            if np.abs(params).max() > 1.5:
                raise LimitError("Too far.")
            return super().steps(params, time)

        def flow(self, params, points, **options):
            self.steps(params)
            return super().flow(params, points, **options)

    values = texture(30, 32)
    moving, fixed = diffeo.Image(values), [diffeo.Image(np.roll(values, k, axis=0)) for k in (1, 3)]
    options = {"iterations": 12, "tolerance": 1e-6, "first_step": 0.2}
    together, alone = (
        descend(
            Limited(moving.bounds),
            np.zeros((len(targets), 6), np.float32),
            [Term(matching(moving, targets, losses.SSD()), 100.0)],
            **options,
        )[1]
        for targets in (fixed, fixed[:1])
    )
    np.testing.assert_array_equal(together[0], alone[0])
    assert 1 < np.abs(together[1]).max() <= 1.5
