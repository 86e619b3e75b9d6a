"""The data terms of one level, and their weights against the prior."""

import math

from diffeo.data.image import Image
from diffeo.kernels.devices import Array, namespace
from diffeo.losses import Loss, WeightedSum
from diffeo.spaces.space import Space
from diffeo.tasks.choices import sample_spacing
from diffeo.tasks.matching import Term, matching
from diffeo.tasks.matching.coverage import sample_weights
from diffeo.tasks.matching.pairs import Pair
from diffeo.tasks.matching.stiffness import stiffness
from diffeo.tasks.registration.schedule import Level

# When an image is balanced against the warp: the weight of ∫|∇v|², and that of strained cells beside it.
_ROUGHNESS = 0.3
_RIGIDITY = 15.0
# The lattice that is flowed has a node every so many samples, but from one to three for each detail.
_STRIDE, _MOST_NODES_A_DETAIL = 2.0, 3.0
_LEAST_TO_THIN = 5000  # Samples. Smaller grids are flowed whole.


def loss_for(loss: Loss, pair: Pair) -> Loss:
    return loss.part_for(pair.moving) if isinstance(loss, WeightedSum) else loss


def level_term(
    pair: Pair, loss: Loss, level: Level, space: Space, params: Array, variance: float | None, balance: bool
) -> Term:
    """The data term of a posed pair, at a level that begins from `params`.

    With `balance`, an image weighs the same against the warp's roughness in every space and at every
    resolution. Otherwise the term is the loss over twice the noise variance.
    """
    xp, dtype, loss = namespace(params), params.dtype, loss_for(loss, pair)
    own_variance = loss.noise_variance([pair.moving, pair.fixed])
    factor = 0.5 / (variance or own_variance)
    if not isinstance(pair.moving, Image):
        wide = loss.blurred(level.blur)
        slack = max(wide.noise_variance([pair.moving, pair.fixed]) / own_variance, level.blur**2)
        return Term(matching(pair.moving, [pair.fixed], wide, None, dtype, xp), factor / slack)
    small = pair.shrunk(level.spacing, level.spacing)
    weights = sample_weights(small, space.exp(params[0]), dtype)
    grid, rigidity = small.fixed.grid, 0.0
    detail = space.scale / sample_spacing(small.fixed)
    stride = (
        max(1.0, min(detail, _STRIDE), detail / _MOST_NODES_A_DETAIL) if grid.size > _LEAST_TO_THIN else 1.0
    )
    if balance:
        factor *= level.trust / _ROUGHNESS
        rigidity = _RIGIDITY * stride**grid.ndim / factor
        factor *= stiffness(space, dtype) * float(math.prod(grid.spacing))
    return Term(matching(small.moving, [small.fixed], loss, weights, dtype, xp, stride, rigidity), factor)
