"""Products with the kernel matrix, exact to rounding, in memory linear in the number of points."""

import math

import numpy as np

from diffeo.kernels.devices import Array, namespace
from diffeo.kernels.lddmm.gaussian_sums import sum_field
from diffeo.spaces.lddmm.layout import PAIR_NANOSECONDS, Layout, interleaved
from diffeo.spaces.lddmm.tiles import boxes_around


def summed(layout: Layout, targets: Array, sources: Array, reach: float | None = None) -> Array:
    """`sum_field`'s `(rows, 2 * ndim + 1, n)` results. `reach` is a squared distance past which K is 0."""
    xp, (rows, _, components, count), reaches = namespace(sources), targets.shape, None
    if layout.culls:
        reaches = xp.full(rows, reach or -math.log(np.finfo(sources.dtype).eps), sources.dtype)
    boxes = boxes_around(sources, layout.ndim, reaches)
    sums = xp.empty((rows, 1, components + 1, count), sources.dtype)
    cost = PAIR_NANOSECONDS * sources.shape[3] * layout.neighbours / layout.count
    sum_field(rows, count, sums, targets, sources, boxes, layout.axes, cost=cost)
    return sums[:, 0]


def _point_states(layout: Layout, points: Array, rows: int) -> Array:
    states = namespace(points).zeros((rows, 1, 2 * layout.ndim, points.shape[1]), points.dtype)
    offsets = points.transpose(0, 2, 1) - layout.constant("origin", points)[:, None]
    states[:, 0, : layout.ndim] = offsets * (1 / layout.width)
    return states


def field(layout: Layout, momenta: Array, points: Array) -> Array:
    """K(points, control points) times `momenta`."""
    sums = summed(layout, _point_states(layout, points, len(momenta)), layout.states(momenta))
    return interleaved(sums[:, : layout.ndim], layout.width)


def field_adjoint(layout: Layout, forces: Array, points: Array) -> Array:
    """K(control points, points) times `forces`."""
    sources = _point_states(layout, points, len(forces))
    sources[:, 0, layout.ndim :] = forces.transpose(0, 2, 1)
    targets = layout.states(namespace(forces).zeros((len(forces), *layout.points.shape), forces.dtype))
    return layout.restored(summed(layout, targets, sources)[:, : layout.ndim])


def _own_sums(layout: Layout, momenta: Array) -> Array:
    states = layout.states(momenta)
    return summed(layout, states, states)


def gram_product(layout: Layout, momenta: Array, factor: float = 1.0) -> Array:
    """K(control points, control points) times `momenta`, times `factor`."""
    if layout.separable:
        return factor * layout.separable.product(momenta)
    return layout.restored(_own_sums(layout, momenta)[:, : layout.ndim], factor * layout.width)


def gram_gradient(layout: Layout, momenta: Array, factor: float) -> Array:
    """The gradient of αᵀKα for the control points, times `factor`."""
    return layout.restored(_own_sums(layout, momenta)[:, layout.ndim : -1], 2 * factor * layout.width)


def kernel_matrix(layout: Layout, points: np.ndarray) -> np.ndarray:
    """The table K(points, control points), for sizes at which dense linear algebra is the faster."""
    exponent = np.zeros((len(points), layout.count))
    for axis in range(layout.ndim):
        exponent -= np.square(np.subtract.outer(points[:, axis], layout.points[:, axis]) / layout.width)
    return np.exp(np.maximum(exponent, -200, out=exponent), out=exponent)
