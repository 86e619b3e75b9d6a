"""Linear interpolation with its slopes, in lanes. The arguments are as in `interpolation`.

The last axis of `shape` must have two samples or more.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lane_access import floor, read_point, write_point
from diffeo.kernels.lane_choices import where
from diffeo.kernels.lane_tables import TWO, read_run
from diffeo.kernels.lanes import in_lanes, read, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import Vector, dot, like, subtract


@portable
def _locate(offset: Vector, frame: Any, shape: Any, axis: int) -> tuple[Any, Any, Any]:
    """Along one axis: the cell, the place in it, and 1 inside the image. A negative axis is one it lacks."""
    zero = like(offset[0], 0)
    if axis < 0:
        return zero, zero, zero
    position = dot(offset, (frame[3 * axis + 3], frame[3 * axis + 4], frame[3 * axis + 5]), len(shape))
    clamped = min(max(position, zero), like(zero, shape[axis] - 1))  # In this order NaN lands inside.
    cell = min(floor(clamped), like(zero, max(shape[axis] - 2, 0)))
    return cell, clamped - cell, where(clamped == position, like(zero, 1), zero)


@portable
def _blend(a: Any, b: Any, t: Any) -> Any:
    return a + t * (b - a)


@portable
def _read_plane(images: Array, place: Any, shift: int, step: int, t: Vector, ndim: int) -> Vector:
    """A value and its slopes along the last two axes."""
    row, channel, cell, strides, last = place
    a, b, _, _ = read_run(images[row, channel], cell, strides, last, shift, TWO)
    near = _blend(a, b, t[2])
    if ndim == 1:
        return near, like(near, 0), b - a
    c, d, _, _ = read_run(images[row, channel], cell, strides, last, shift + step, TWO)
    far = _blend(c, d, t[2])
    return _blend(near, far, t[1]), far - near, _blend(b - a, d - c, t[1])


@in_lanes
@Kernel
def sample_linear(
    row: int, item: Any, out: Array, slopes: Array, images: Array, points: Array, frame: Any, shape: Any
) -> None:
    """`slopes` is `(rows, channels · ndim, n)`, by world coordinates, or empty if they are not wanted."""
    ndim = len(shape)
    point = read_point(points, min(row, points.shape[0] - 1), item, shape)
    offset = subtract(point, (like(point[0], frame[0]), like(point[0], frame[1]), like(point[0], frame[2])))
    cell0, t0, inside0 = _locate(offset, frame, shape, ndim - 3)
    cell1, t1, inside1 = _locate(offset, frame, shape, ndim - 2)
    cell2, t2, inside2 = _locate(offset, frame, shape, ndim - 1)
    lines, width = shape[max(ndim - 2, 0)], shape[ndim - 1]
    line_step = width if ndim > 1 and lines > 1 else 0
    plane_step = lines * width if ndim > 2 and shape[0] > 1 else 0
    # float32 cannot count the cells of a very long axis, so the offsets are limited as integers too.
    last = images.shape[2] - 2 - line_step - plane_step
    for channel in range(images.shape[1]):
        place = (
            min(row, images.shape[0] - 1),
            channel,
            (cell0, cell1, cell2),
            (plane_step, line_step, 1),
            last,
        )
        value, along1, along2 = _read_plane(images, place, 0, line_step, (t0, t1, t2), ndim)
        along0 = t0
        if ndim > 2:
            far = _read_plane(images, place, plane_step, line_step, (t0, t1, t2), ndim)
            along0, value = far[0] - value, _blend(value, far[0], t0)
            along1, along2 = _blend(along1, far[1], t0), _blend(along2, far[2], t0)
        write(out, (row, channel, item), value)
        if slopes.shape[0] > 0:
            for axis in range(ndim):
                slope = inside2 * along2 * frame[3 * ndim + axis]
                if ndim > 1:
                    slope += inside1 * along1 * frame[3 * ndim - 3 + axis]
                if ndim > 2:
                    slope += inside0 * along0 * frame[3 + axis]
                write(slopes, (row, channel * ndim + axis, item), slope)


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
