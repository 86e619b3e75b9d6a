"""A warp between two images as one geodesic between their arrays, which is all that Deformetrica knows."""

import logging

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.spaces.lddmm import LDDMM
from diffeo.spaces.warp import Exponential, Warp
from diffeo.tasks.registration.register import register

_MOST_CONTROL_POINTS = 10_000  # A fit of more takes minutes.
_LARGEST_ERROR = 0.25  # In samples, on average.
_REMEDY = "Put both images on one grid of cubic voxels, and register them with --align none."

_log = logging.getLogger(__name__)


def index_geodesic(warp: Warp, source: Grid, destination: Grid, kernel_width: float) -> Exponential:
    """The geodesic that does what `warp` does, from the indices of `source` to those of `destination`."""
    width, last = kernel_width / source.spacing.prod() ** (1 / source.ndim), np.array(source.shape) - 1

    def lattice(spacing: float, margin: float) -> Grid:
        bounds = np.stack([np.full(source.ndim, -margin), last + margin], axis=1)
        return Grid.spanning(bounds, np.ceil((last + 2 * margin) / spacing).astype(int) + 1)

    if (nodes := lattice(width, width / 2)).size > _MOST_CONTROL_POINTS:
        raise InputError(f"The warp has a pose, and is too large to be fitted with momenta alone. {_REMEDY}")
    starts = lattice(width / 2, 0).points()
    ends = destination.to_index(warp(source.to_world(starts)))
    fit = register(
        Shape(starts), Shape(ends), LDDMM(nodes.points(), width), loss="landmarks", noise_variance=1e-3
    )
    error = np.linalg.norm(fit.warp(starts) - ends, axis=1).mean()
    if error > _LARGEST_ERROR:
        raise InputError(f"The warp has a pose, which momenta alone miss by {error:.2g} samples. {_REMEDY}")
    _log.info("The momenta were fitted anew to include the pose, and miss the warp by %.2g samples.", error)
    return Exponential(fit.space, fit.params)
