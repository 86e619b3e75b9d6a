"""The triangle or tetrahedron that holds a point, by arithmetic alone.

Positions are in cell units: the box runs from 0 to `counts`. Vertices are numbered corners first, then box
centres, then the centres of the faces across each axis, each lattice in array order. Their numbers are kept
in floats, which hold them exactly and vectorise with the rest.
"""

from typing import Any, TypeAlias

import numpy as np

from diffeo.kernels.columns import Four
from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.vectors import Vector, add, add_scaled, dot, like, load, scale, subtract

CROSSED, KUHN, FIVE, TWENTY_FOUR = range(4)
# Where each vector starts in `frame`, the array that describes the box, and then its scalars.
LOW, HIGH, COUNTS, SIDES, PER_SIDE, CLOSED, MARGIN, REACH = 0, 3, 6, 9, 12, 15, 16, 17

Matrix: TypeAlias = tuple[Vector, Vector, Vector]
# Vertex numbers, barycentric weights, and the gradients of all weights but the first.
# A triangle ignores the last of each.
Simplex: TypeAlias = tuple[Four, Four, Matrix]

_FAR = 1e15


@portable
def times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@portable
def clip(x: Any, low: Any, high: Any) -> Any:
    """NaN becomes `low`, so an index made from the result is always in range."""
    x = x if x > low else low
    return x if x < high else high


@portable
def indicator(example: Any, condition: bool) -> Any:
    return like(example, 1) if condition else like(example, 0)


@portable
def _in_cells(x: Any, frame: Array, axis: int) -> Any:
    count, high = frame[COUNTS + axis], frame[HIGH + axis]
    below = min((x - frame[LOW + axis]) * frame[PER_SIDE + axis], count)
    above = count + (x - high) * frame[PER_SIDE + axis]  # Exact on the boundary, which may repel.
    return clip(below if x < high else above, like(x, -_FAR), like(x, _FAR))


@portable
def to_cells(x: Vector, frame: Array) -> Vector:
    return _in_cells(x[0], frame, 0), _in_cells(x[1], frame, 1), _in_cells(x[2], frame, 2)


@portable
def _in_world(u: Any, x: Any, frame: Array, axis: int) -> Any:
    moved = x + (u - _in_cells(x, frame, axis)) * frame[SIDES + axis]
    kept = min(max(moved, min(x, frame[LOW + axis])), max(x, frame[HIGH + axis]))
    return kept if frame[CLOSED] > 0 else moved


@portable
def to_world(u: Vector, x: Vector, frame: Array) -> Vector:
    """Where the point that started at `x` in the world is. Rounding never takes it out of a closed box."""
    return _in_world(u[0], x[0], frame, 0), _in_world(u[1], x[1], frame, 1), _in_world(u[2], x[2], frame, 2)


@portable
def _ravel(index: Vector, shape: Vector, ndim: int) -> Any:
    flat = index[0] * shape[1] + index[1]
    return flat * shape[2] + index[2] if ndim > 2 else flat


@portable
def _ones(example: Any) -> Vector:
    return like(example, 1), like(example, 1), like(example, 1)


@portable
def _ranked_axes(f: Vector) -> Matrix:
    """Unit vectors along the axes of the largest, the middle and the smallest component."""
    x = f[0]
    xy, yz, xz = f[0] >= f[1], f[1] >= f[2], f[0] >= f[2]
    top = indicator(x, xy & xz), indicator(x, yz & (not xy)), indicator(x, not (xz | yz))
    low = indicator(x, not (xy | xz)), indicator(x, xy & (not yz)), indicator(x, xz & yz)
    return top, subtract(subtract(_ones(x), top), low), low


@portable
def _kuhn(box: Vector, f: Vector, counts: Vector) -> Simplex:
    top, middle, low = _ranked_axes(f)
    a, b, c = max(f[0], f[1], f[2]), max(min(f[0], f[1]), min(max(f[0], f[1]), f[2])), min(f[0], f[1], f[2])
    ones = _ones(a)
    shape = add(counts, ones)
    first = _ravel(box, shape, 3)
    last = first + _ravel(ones, shape, 3)
    numbers = first, first + _ravel(top, shape, 3), last - _ravel(low, shape, 3), last
    return numbers, (ones[0] - a, a - b, b - c, c), (subtract(top, middle), subtract(middle, low), low)


@portable
def _from_centre(f: Vector) -> tuple[Vector, Vector]:
    """The offset from the box's centre, and its signs."""
    half, one = like(f[0], 0.5), like(f[0], 1)
    signs = one if f[0] >= half else -one, one if f[1] >= half else -one, one if f[2] >= half else -one
    return (f[0] - half, f[1] - half, f[2] - half), signs


@portable
def _edge_ends(box: Vector, outward: Vector, along: Vector, shape: Vector, ndim: int) -> tuple[Any, Any]:
    """The corners at the end and the start of the edge that lies `outward` of the box's centre."""
    start = add_scaled(box, like(box[0], 0.5), subtract(add(_ones(box[0]), outward), along))
    return _ravel(add(start, along), shape, ndim), _ravel(start, shape, ndim)


@portable
def _crossed(box: Vector, f: Vector, counts: Vector) -> Simplex:
    offset, signs = _from_centre(f)
    zero, one = like(f[0], 0), like(f[0], 1)
    wide = indicator(one, abs(offset[0]) >= abs(offset[1]))
    out, along = times((wide, one - wide, zero), signs), (one - wide, wide, zero)
    a, b = dot(offset, out, 2), dot(offset, along, 2)
    shape = add(counts, _ones(a))
    end, start = _edge_ends(box, out, along, shape, 2)
    numbers = shape[0] * shape[1] + _ravel(box, counts, 2), end, start, zero
    return numbers, (one - a - a, a + b, a - b, zero), (add(out, along), subtract(out, along), along)


@portable
def _twenty_four(box: Vector, f: Vector, counts: Vector) -> Simplex:
    offset, signs = _from_centre(f)
    top, middle, along = _ranked_axes(times(offset, signs))
    out, side = times(top, signs), times(middle, signs)
    a, b, c = dot(offset, out, 3), dot(offset, side, 3), dot(offset, along, 3)
    two, shape = like(a, 2), add(counts, _ones(a))
    corners, boxes = shape[0] * shape[1] * shape[2], counts[0] * counts[1] * counts[2]
    earlier = (top[1] + top[2]) * (boxes + counts[1] * counts[2]) + top[2] * (boxes + counts[0] * counts[2])
    face = _ravel(add_scaled(box, like(a, 0.5), add(top, out)), add(counts, top), 3)
    end, start = _edge_ends(box, add(out, side), along, shape, 3)
    numbers = corners + _ravel(box, counts, 3), corners + boxes + earlier + face, end, start
    slopes = scale(two, subtract(out, side)), add(side, along), subtract(side, along)
    return numbers, (like(a, 1) - two * a, two * (a - b), b + c, b - c), slopes


@portable
def _five_vertex(box: Vector, corner: Vector, cut: Any, weight: Any, shape: Vector) -> tuple[Any, Any]:
    """A vertex of the central tetrahedron, or the one opposite if `cut` is 1; and its weight."""
    place = add_scaled(corner, cut, subtract(subtract(_ones(cut), corner), corner))
    return _ravel(add(box, place), shape, 3), -weight if cut > 0 else weight


@portable
def _five(box: Vector, f: Vector, counts: Vector) -> Simplex:
    """Mirrored in odd boxes. A point beyond a face of the central tetrahedron swaps the opposite vertex."""
    zero, half, one, two = like(f[0], 0), like(f[0], 0.5), like(f[0], 1), like(f[0], 2)
    halves = np.floor(half * box[0]), np.floor(half * box[1]), np.floor(half * box[2])
    odd = add_scaled(box, -two, halves)
    flip = add_scaled(_ones(one), -two, odd)
    x, y, z = add(odd, times(flip, f))
    w1, w2, w3 = half * (y + z - x), half * (x + z - y), half * (x + y - z)
    w0 = one - w1 - w2 - w3
    g = scale(half, flip)
    g1, g2, g3 = (-g[0], g[1], g[2]), (g[0], -g[1], g[2]), (g[0], g[1], -g[2])
    c0 = indicator(one, w0 < zero)
    c1 = indicator(one, w1 < zero) * (one - c0)
    c2 = indicator(one, w2 < zero) * (one - c0 - c1)
    c3 = indicator(one, w3 < zero) * (one - c0 - c1 - c2)
    beyond = c0 * w0 + c1 * w1 + c2 * w2 + c3 * w3
    tilt = add_scaled(add_scaled(add_scaled(scale(-c0, g), c1, g1), c2, g2), c3, g3)
    shape, even = add(counts, _ones(one)), add(odd, flip)
    n0, w0 = _five_vertex(box, odd, c0, w0 + beyond, shape)
    n1, w1 = _five_vertex(box, (odd[0], even[1], even[2]), c1, w1 + beyond, shape)
    n2, w2 = _five_vertex(box, (even[0], odd[1], even[2]), c2, w2 + beyond, shape)
    n3, w3 = _five_vertex(box, (even[0], even[1], odd[2]), c3, w3 + beyond, shape)
    g1, g2 = scale(one - two * c1, add(g1, tilt)), scale(one - two * c2, add(g2, tilt))
    return (n0, n1, n2, n3), (w0, w1, w2, w3), (g1, g2, scale(one - two * c3, add(g3, tilt)))


@portable
def _along_axis(u: Any, count: Any) -> tuple[Any, Any, Any]:
    """The box, the position in it, and 0 where the field is clamped along this axis, else 1."""
    clamped = clip(u, like(u, 0), count)
    box = np.floor(clip(clamped, like(u, 0), count - like(u, 1)))
    return box, clamped - box, indicator(u, clamped == u)


@portable
def locate(kind: int, u: Vector, counts: Vector, ndim: int) -> Simplex:
    """The simplex at `u`. Outside the box it is that of the nearest point, flat along the clamped axes."""
    x, y, z = _along_axis(u[0], counts[0]), _along_axis(u[1], counts[1]), _along_axis(u[2], counts[2])
    box, f, free = (x[0], y[0], z[0]), (x[1], y[1], z[1]), (x[2], y[2], z[2])
    if ndim == 2:
        numbers, weights, g = _crossed(box, f, counts)
    elif kind == KUHN:
        numbers, weights, g = _kuhn(box, f, counts)
    elif kind == FIVE:
        numbers, weights, g = _five(box, f, counts)
    else:
        numbers, weights, g = _twenty_four(box, f, counts)
    return numbers, weights, (times(g[0], free), times(g[1], free), times(g[2], free))


@portable
def offsets_of(numbers: Four, ndim: int) -> Four:
    """Where the vertices' velocities start in a flat array."""
    first, second = np.int32(numbers[0]) * ndim, np.int32(numbers[1]) * ndim
    third, fourth = np.int32(numbers[2]) * ndim, np.int32(numbers[3]) * ndim
    return np.uint32(first), np.uint32(second), np.uint32(third), np.uint32(fourth)


@portable
def gather(values: Array, offsets: Four, ndim: int) -> Four:
    first, second = load(values, offsets[0], ndim), load(values, offsets[1], ndim)
    return (
        first,
        second,
        load(values, offsets[2], ndim),
        load(values, offsets[3], ndim) if ndim > 2 else first,
    )


@portable
def blend(weights: Four, vectors: Four, ndim: int) -> Vector:
    total = add_scaled(
        add_scaled(scale(weights[0], vectors[0]), weights[1], vectors[1]), weights[2], vectors[2]
    )
    return add_scaled(total, weights[3], vectors[3]) if ndim > 2 else total


@portable
def combine(weights: Vector, rows: Matrix, ndim: int) -> Vector:
    """The transpose of `rows` times `weights`."""
    total = add_scaled(scale(weights[0], rows[0]), weights[1], rows[1])
    return add_scaled(total, weights[2], rows[2]) if ndim > 2 else total


@portable
def multiply(rows: Matrix, v: Vector, ndim: int) -> Vector:
    return dot(rows[0], v, ndim), dot(rows[1], v, ndim), dot(rows[2], v, ndim)


@portable
def edges_of(vectors: Four) -> Matrix:
    """Each vertex's vector less the first's."""
    return (
        subtract(vectors[1], vectors[0]),
        subtract(vectors[2], vectors[0]),
        subtract(vectors[3], vectors[0]),
    )
