"""Reading images between their samples, and the adjoints of that.

Images are `(rows or 1, channels, size)`. `frame` is the flat 4×3 map from the world to indices: the origin,
then a row for each array axis. `len(taps)` is 2 for linear interpolation and 4 for cubic B-splines.
Beyond its border an image repeats its edge.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.launch import Kernel, SumKernel, accumulate
from diffeo.kernels.vectors import Vector, add_scaled, dot, like, load_point, scale, store_point, subtract


@portable
def _frame_rows(frame: Any) -> tuple[Vector, Vector, Vector]:
    return (frame[3], frame[4], frame[5]), (frame[6], frame[7], frame[8]), (frame[9], frame[10], frame[11])


@portable
def _to_index(points: Array, row: int, item: int, frame: Any, ndim: int) -> Vector:
    offset = subtract(load_point(points, row, item, ndim), (frame[0], frame[1], frame[2]))
    first, second, third = _frame_rows(frame)
    return dot(first, offset, ndim), dot(second, offset, ndim), dot(third, offset, ndim)


@portable
def _mirrored(index: int, last: int) -> int:
    return max(0, min(abs(index), 2 * last - abs(index)))


@portable
def _axis_stencil(position: Any, length: int, stride: int, taps: int) -> Any:
    """Four offsets, weights and slopes along one axis, of which the first `taps` count."""
    zero, one = like(position, 0), like(position, 1)
    last = length - 1
    clamped = position if position > zero else zero  # Written so that NaN lands inside.
    clamped = clamped if clamped < like(position, last) else like(position, last)
    cell = max(0, min(int(clamped), last - 1))
    t = clamped - like(position, cell)
    s = one - t
    inside = one if clamped == position else zero
    if taps == 2:
        offsets = cell * stride, min(cell + 1, last) * stride, 0, 0
        return offsets, (s, t, zero, zero), (-inside, inside, zero, zero)
    sixth, half, two_thirds = like(t, 1 / 6), like(t, 0.5), like(t, 2 / 3)
    before, after = _mirrored(cell - 1, last), _mirrored(cell + 2, last)
    offsets = before * stride, cell * stride, min(cell + 1, last) * stride, after * stride
    weights = (
        sixth * s * s * s,
        two_thirds - t * t * (one - half * t),
        two_thirds - s * s * (one - half * s),
        sixth * t * t * t,
    )
    half *= inside
    three, four = like(t, 3), like(t, 4)
    return (
        offsets,
        weights,
        (-half * s * s, half * t * (three * t - four), half * s * (four - three * s), half * t * t),
    )


@portable
def _stencil(points: Array, row: int, item: int, frame: Any, shape: Any, taps: int) -> Any:
    """The stencils of three axes. An axis that the image lacks has one tap, of weight 1."""
    ndim = len(shape)
    index = _to_index(points, row, item, frame, ndim)
    zero, one = like(index[0], 0), like(index[0], 1)
    second = third = (0, 0, 0, 0), (one, zero, zero, zero), (zero, zero, zero, zero)
    stride = 1
    if ndim > 2:
        third = _axis_stencil(index[2], shape[ndim - 1], 1, taps)
        stride = shape[ndim - 1]
    if ndim > 1:
        second = _axis_stencil(index[1], shape[min(1, ndim - 1)], stride, taps)
        stride *= shape[min(1, ndim - 1)]
    return _axis_stencil(index[0], shape[0], stride, taps), second, third


@portable
def _read(images: Array, row: int, channel: int, stencil: Any, ndim: int, taps: int) -> tuple[Any, Vector]:
    """A value, and its gradient along the array axes."""
    (offsets0, weights0, slopes0), (offsets1, weights1, slopes1), (offsets2, weights2, slopes2) = stencil
    row = min(row, images.shape[0] - 1)
    value = along0 = along1 = along2 = zero = like(weights0[0], 0)
    for i in range(taps):
        plane = plane1 = plane2 = zero
        for j in range(taps if ndim > 1 else 1):
            line = line2 = zero
            for k in range(taps if ndim > 2 else 1):
                sample = images[row, channel, max(0, offsets0[i] + offsets1[j] + offsets2[k])]
                line += weights2[k] * sample
                line2 += slopes2[k] * sample
            plane += weights1[j] * line
            plane1 += slopes1[j] * line
            plane2 += weights1[j] * line2
        value += weights0[i] * plane
        along0 += slopes0[i] * plane
        along1 += weights0[i] * plane1
        along2 += weights0[i] * plane2
    return value, (along0, along1, along2)


@Kernel
def sample(
    row: int, item: int, out: Array, images: Array, points: Array, frame: Any, shape: Any, taps: Any
) -> None:
    stencil = _stencil(points, row, item, frame, shape, len(taps))
    for channel in range(images.shape[1]):
        out[row, channel, item] = _read(images, row, channel, stencil, len(shape), len(taps))[0]


@Kernel
def points_gradient(
    row: int,
    item: int,
    out: Array,
    images: Array,
    cotangent: Array,
    points: Array,
    frame: Any,
    shape: Any,
    taps: Any,
) -> None:
    ndim = len(shape)
    stencil = _stencil(points, row, item, frame, shape, len(taps))
    zero = like(frame[0], 0)
    total = zero, zero, zero
    for channel in range(images.shape[1]):
        slope = _read(images, row, channel, stencil, ndim, len(taps))[1]
        total = add_scaled(total, cotangent[row, channel, item], slope)
    first, second, third = _frame_rows(frame)
    world = scale(total[0], first)
    if ndim > 1:
        world = add_scaled(world, total[1], second)
    if ndim > 2:
        world = add_scaled(world, total[2], third)
    store_point(out, row, item, world, ndim)


@SumKernel
def splat(
    row: int, item: int, sums: Array, cotangent: Array, points: Array, frame: Any, shape: Any, taps: Any
) -> None:
    """The transpose of `sample`."""
    ndim, width = len(shape), len(taps)
    first, second, third = _stencil(points, row, item, frame, shape, width)
    size = 1
    for length in shape:
        size *= length
    for channel in range(cotangent.shape[1]):
        for i in range(width):
            plane = cotangent[row, channel, item] * first[1][i]
            for j in range(width if ndim > 1 else 1):
                start = channel * size + first[0][i] + second[0][j]
                for k in range(width if ndim > 2 else 1):
                    accumulate(sums, max(0, start + third[0][k]), plane * second[1][j] * third[1][k])


@portable
def _corner(stencil: Any, corner: int) -> tuple[int, Any]:
    """The offset and linear weight of one of a cell's corners."""
    first, second, third = stencil
    i, j, k = corner & 1, corner >> 1 & 1, corner >> 2 & 1
    return first[0][i] + second[0][j] + third[0][k], first[1][i] * second[1][j] * third[1][k]


@Kernel
def nearest_offset(row: int, item: int, out: Array, points: Array, frame: Any, shape: Any) -> None:
    first, second, third = _stencil(points, row, item, frame, shape, 2)
    offset = 0
    for offsets, weights, _ in (first, second, third):
        offset += offsets[1] if weights[1] >= weights[0] else offsets[0]
    out[row, item] = offset


@Kernel
def majority_offset(
    row: int, item: int, out: Array, labels: Array, points: Array, frame: Any, shape: Any
) -> None:
    """The offset of a neighbour whose label has the greatest linear weight."""
    stencil = _stencil(points, row, item, frame, shape, 2)
    corners = 1 << len(shape)
    image = min(row, labels.shape[0] - 1)
    best = like(frame[0], -1)
    for candidate in range(corners):
        offset, share = _corner(stencil, candidate)
        for other in range(candidate + 1, corners):
            other_offset, weight = _corner(stencil, other)
            if labels[image, other_offset] == labels[image, offset]:
                share += weight
        if share > best:
            best = share
            out[row, item] = offset
        if best > 0.5:
            break


@Kernel
def is_outside(row: int, item: int, out: Array, points: Array, frame: Any, shape: Any) -> None:
    index = _to_index(points, row, item, frame, len(shape))
    inside = True
    for axis in range(len(shape)):
        inside &= -0.5 <= index[axis] < shape[axis] - 0.5
    out[row, item] = not inside
