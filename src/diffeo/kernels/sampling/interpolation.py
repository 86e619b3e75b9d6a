"""Reading images between their samples, and the adjoints of that. `placement` describes the last arguments.

Images are `(rows or 1, channels, size)`. `len(taps)` is 2 for linear interpolation, and 4 for cubic
B-splines, whose coefficients have a margin of one sample all round.
"""

from typing import Any

import numpy as np

from diffeo.kernels.compiler import portable
from diffeo.kernels.cubic import spline_weights
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import read_point, write_point
from diffeo.kernels.lanes.tables import FOUR, TWO, Four, read_run
from diffeo.kernels.lanes.values import in_lanes, read, write
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.sampling.placement import Place, in_world, index_along, layout_of, place_of, start_of
from diffeo.kernels.vectors import Vector, like, load_point


@portable
def _blend(a: Any, b: Any, t: Any) -> Any:
    """Exact where both are the same."""
    return a + t * (b - a)


@portable
def _linear_plane(image: Array, place: Place, layout: Any, shift: int, ndim: int) -> Vector:
    """A value and its slopes along the last two axes."""
    (cell, t, _), (strides, last) = place, layout
    a, b, _, _ = read_run(image, cell, strides, last, shift, TWO)
    near = _blend(a, b, t[2])
    if ndim == 1:
        return near, like(near, 0), b - a
    c, d, _, _ = read_run(image, cell, strides, last, shift + strides[1], TWO)
    far = _blend(c, d, t[2])
    return _blend(near, far, t[1]), far - near, _blend(b - a, d - c, t[1])


@portable
def linear(image: Array, place: Place, shape: Any) -> tuple[Any, Vector]:
    """A value, and its slopes by the shares."""
    layout, t = layout_of(shape, 2), place[1][0]
    near = _linear_plane(image, place, layout, 0, len(shape))
    if len(shape) < 3:
        return near[0], (t, near[1], near[2])
    far = _linear_plane(image, place, layout, layout[0][0], 3)
    return _blend(near[0], far[0], t), (
        far[0] - near[0],
        _blend(near[1], far[1], t),
        _blend(near[2], far[2], t),
    )


@portable
def weights(t: Any, taps: int) -> Four:
    """Of the neighbours along an axis. An axis that the image lacks has one tap."""
    if taps < 4:
        return like(t, 1) - t, t, like(t, 0), like(t, 0)
    return spline_weights(t, 0)


@portable
def _weighted(a: Four, b: Four) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]


@portable
def _cubic(image: Array, place: Place, shape: Any) -> tuple[Any, Vector]:
    (cell, t, _), (strides, last) = place, layout_of(shape, 4)
    planes, lines = 4 if len(shape) > 2 else 1, 4 if len(shape) > 1 else 1
    weights0, weights1, weights2 = weights(t[0], planes), weights(t[1], lines), weights(t[2], 4)
    slopes0, slopes1, slopes2 = spline_weights(t[0], 1), spline_weights(t[1], 1), spline_weights(t[2], 1)
    value = along0 = along1 = along2 = zero = like(t[2], 0)
    for i in range(planes):
        plane = plane1 = plane2 = zero
        for j in range(lines):
            run = read_run(image, cell, strides, last, i * strides[0] + j * strides[1], FOUR)
            line = _weighted(run, weights2)
            plane, plane1 = plane + weights1[j] * line, plane1 + slopes1[j] * line
            plane2 += weights1[j] * _weighted(run, slopes2)
        value, along0 = value + weights0[i] * plane, along0 + slopes0[i] * plane
        along1, along2 = along1 + weights0[i] * plane1, along2 + weights0[i] * plane2
    return value, (along0, along1, along2)


@in_lanes
@Kernel
def sample(
    row: int,
    item: Any,
    out: Array,
    slopes: Array,
    images: Array,
    taps: Any,
    points: Array,
    frame: Any,
    shape: Any,
    knots: Any,
) -> None:
    """`slopes` is `(rows, channels · ndim, n)`, by world coordinates, or empty if they are not wanted."""
    ndim, own = len(shape), min(row, len(images) - 1)
    place = place_of(read_point(points, min(row, len(points) - 1), item, shape), frame, shape, knots)
    for channel in range(images.shape[1]):
        if len(taps) == 2:
            value, along = linear(images[own, channel], place, shape)
        else:
            value, along = _cubic(images[own, channel], place, shape)
        write(out, (row, channel, item), value)
        if len(slopes) > 0:
            gradient = in_world(along, place, frame, ndim)
            for axis in range(ndim):
                write(slopes, (row, channel * ndim + axis, item), gradient[axis])


@portable
def _interleaved_plane(image: Array, at: int, step: int, line: int, t: Vector) -> Any:
    a, b = like(t[2], image[np.uintp(at)]), like(t[2], image[np.uintp(at + step)])
    c, d = like(a, image[np.uintp(at + line)]), like(a, image[np.uintp(at + line + step)])
    return _blend(_blend(a, b, t[2]), _blend(c, d, t[2]), t[1])


@Kernel
def sample_interleaved(
    row: int,
    item: int,
    out: Array,
    images: Array,
    colours: Any,
    points: Array,
    frame: Any,
    shape: Any,
    knots: Any,
) -> None:
    """Linear, with the channels last, for flat images of any type.

    `len(colours)` makes the number of channels a constant. It is 0 if they are enough to fill vectors.
    """
    place = place_of(load_point(points, row, item, len(shape)), frame, shape, knots)
    layout, channels = layout_of(shape, 2), len(colours) or out.shape[2]
    image, start, t = images[min(row, len(images) - 1)], start_of(place, layout) * channels, place[1]
    plane, line, pixel = layout[0][0] * channels, layout[0][1] * channels, out[row, np.uintp(item)]
    for channel in range(channels):
        value = _interleaved_plane(image, start + channel, channels, line, t)
        if len(shape) > 2:
            value = _blend(value, _interleaved_plane(image, start + channel + plane, channels, line, t), t[0])
        pixel[channel] = value


@in_lanes
@Kernel
def chain_slopes(row: int, item: Any, out: Array, slopes: Array, cotangent: Array, shape: Any) -> None:
    """The gradient for the points, `(rows, n, ndim)`."""
    ndim, own = len(shape), min(row, slopes.shape[0] - 1)
    x = y = z = like(read(cotangent, (row, 0, item)), 0)
    for channel in range(cotangent.shape[1]):
        weight = read(cotangent, (row, channel, item))
        x += weight * read(slopes, (own, channel * ndim, item))
        if ndim > 1:
            y += weight * read(slopes, (own, channel * ndim + 1, item))
        if ndim > 2:
            z += weight * read(slopes, (own, channel * ndim + 2, item))
    write_point(out, row, item, shape, (x, y, z))


@SumKernel
def splat(
    row: int,
    item: int,
    sums: Array,
    cotangent: Array,
    taps: Any,
    points: Array,
    frame: Any,
    shape: Any,
    knots: Any,
) -> None:
    """The transpose of `sample`."""
    width, layout = len(taps), layout_of(shape, len(taps))
    place = place_of(load_point(points, row, item, len(shape)), frame, shape, knots)
    planes, lines, t = width if len(shape) > 2 else 1, width if len(shape) > 1 else 1, place[1]
    first, second, third = weights(t[0], planes), weights(t[1], lines), weights(t[2], width)
    strides, start = layout[0], start_of(place, layout)
    size = layout[1] + (width - 1) * (strides[0] + strides[1] + 1) + 1
    for channel in range(cotangent.shape[1]):
        for i in range(planes):
            plane = cotangent[row, channel, item] * first[i]
            for j in range(lines):
                line = channel * size + start + i * strides[0] + j * strides[1]
                for k in range(width):
                    accumulate(sums, np.uintp(line + k), plane * second[j] * third[k])


@Kernel
def flag_outside(
    row: int, item: int, out: Array, lengths: Any, points: Array, frame: Any, shape: Any, knots: Any
) -> None:
    """`lengths` is the grid's own shape, in which an axis may have a single sample."""
    point, inside = load_point(points, row, item, len(shape)), True
    for axis in range(len(shape)):
        index = index_along(point, frame, shape, knots, axis)[0]
        inside &= (index >= like(index, -0.5)) & (index < like(index, lengths[axis] - 0.5))
    out[row, item] = not inside
