"""How stiff a space's prior is, in a unit that all spaces share."""

import numpy as np

from diffeo.data.grid import Grid
from diffeo.spaces.space import Space

_SAMPLES_A_SIDE, _SAMPLES_A_SCALE = 13, 2.5


def stiffness(space: Space, dtype: np.dtype) -> float:
    """The prior's energy for each unit of ∫|∇v|², measured on a bump of the space's finest size."""
    centre, ndim, step = space.bounds.mean(axis=1), space.ndim, space.scale / _SAMPLES_A_SCALE
    if space.geometry is not None:
        centre = space.geometry[np.linalg.norm(space.geometry - centre, axis=1).argmin()]
    nearby = Grid((_SAMPLES_A_SIDE,) * ndim, spacing=step, origin=centre - _SAMPLES_A_SIDE // 2 * step)
    points = nearby.points(dtype)[None]
    bell = np.exp(-np.sum(((nearby.points() - centre) / space.scale) ** 2, axis=1))
    bump = space.field_adjoint(np.outer(space.scale * bell, np.ones(ndim)).astype(dtype)[None], points)
    velocities = space.field(bump, points).reshape(*nearby.shape, ndim).astype(float)
    squares = sum(np.sum(np.diff(velocities, axis=axis) ** 2) for axis in range(ndim))
    return float(space.energy(bump[0]) / (squares * step ** (ndim - 2)))
