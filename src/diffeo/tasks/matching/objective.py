"""What tasks minimise or sample: weighted mismatches plus the prior's energy, a row for each warp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from diffeo.kernels.devices import Array
from diffeo.spaces.space import Space
from diffeo.tasks.matching.mismatch import Matching


class Term(NamedTuple):
    """A mismatch, and the factor that makes it a negative log-likelihood."""

    match: Matching
    factor: float


class Evaluation(NamedTuple):
    """`(batch,)` float64 values, the first term's plain `losses`, and a row of each gradient asked for."""

    values: Array
    losses: Array
    d_params: Array = None
    d_geometry: Array = None
    d_template: Array = None


def evaluate(
    space: Space,
    params: Array,
    terms: Sequence[Term],
    *,
    template: Array | None = None,
    steps: np.ndarray | None = None,
    gradient: bool = True,
    geometry: bool = False,
    template_gradient: bool = False,
) -> Evaluation:
    """Σ factor · mismatch + energy. The options are those of a `Matching`."""
    pull = space.precision(params)
    values = (params * pull).reshape(len(params), -1).sum(axis=1, dtype=np.float64)
    d_params = pull + pull if gradient else None
    d_geometry = space.energy_geometry_gradient(params) if geometry else None
    d_template, losses = None, []
    for match, factor in terms:
        found = match(
            space,
            params,
            template=template,
            steps=steps,
            gradient=gradient,
            geometry=geometry,
            template_gradient=template_gradient,
        )
        losses.append(found.values)
        values += factor * found.values
        if gradient:
            d_params += factor * found.d_params
        if geometry:
            d_geometry = d_geometry + factor * found.d_geometry
        if template_gradient:
            d_template = factor * found.d_template + (0 if d_template is None else d_template)
    return Evaluation(values, losses[0], d_params, d_geometry, d_template)
