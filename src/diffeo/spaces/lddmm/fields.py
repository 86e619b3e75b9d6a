"""Products with the kernel matrix, exact to rounding, in memory linear in the number of points."""

import math

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.gaussian_sums import sum_field
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, Layout, boxes_around, interleaved


def summed(layout: Layout, targets: Array, sources: Array, reach: float | None = None) -> Array:
    """`sum_field`'s `(rows, 2 * ndim, n)` results. `targets` is overwritten."""
    reaches = None
    if layout.culls:
        reach = reach or -math.log(np.finfo(sources.dtype).eps)
        reaches = namespace(sources).full(len(sources), reach, sources.dtype)
    boxes = boxes_around(sources, layout.ndim, reaches)
    cost = PAIR_NANOSECONDS * sources.shape[3] * layout.neighbours / layout.count
    sum_field(len(targets), targets.shape[3], targets, sources, boxes, layout.axes, cost=cost)
    return targets[:, 0]


def _point_states(layout: Layout, points: Array, rows: int) -> Array:
    states = namespace(points).zeros((rows, 1, 2 * layout.ndim, points.shape[1]), points.dtype)
    states[:, 0, : layout.ndim] = layout.placed(points)
    return states


def field(layout: Layout, momenta: Array, points: Array) -> Array:
    """K(points, control points) times `momenta`."""
    sums = summed(layout, _point_states(layout, points, len(momenta)), layout.states(momenta))
    return interleaved(sums[:, : layout.ndim])


def field_adjoint(layout: Layout, forces: Array, points: Array) -> Array:
    """K(control points, points) times `forces`."""
    sources = _point_states(layout, points, len(forces))
    sources[:, 0, layout.ndim :] = forces.transpose(0, 2, 1)
    targets = layout.states(namespace(forces).zeros((len(forces), *layout.points.shape), forces.dtype))
    return layout.restored(summed(layout, targets, sources)[:, : layout.ndim])


def own_sums(layout: Layout, momenta: Array) -> Array:
    """v and the gradient of α · v at the control points, in the kernels' layout."""
    sources = layout.states(momenta)
    return summed(layout, sources.copy(), sources)


def gram_product(layout: Layout, momenta: Array) -> Array:
    """K(control points, control points) times `momenta`."""
    if layout.separable:
        return layout.separable.product(momenta)
    return layout.restored(own_sums(layout, momenta)[:, : layout.ndim])


def kernel_matrix(layout: Layout, points: np.ndarray) -> np.ndarray:
    """The table K(points, control points), for sizes at which dense linear algebra is the faster."""
    exponent = np.zeros((len(points), layout.count))
    for axis in range(layout.ndim):
        exponent -= np.square(np.subtract.outer(points[:, axis], layout.points[:, axis]) / layout.width)
    return np.exp(np.maximum(exponent, -200, out=exponent), out=exponent)
