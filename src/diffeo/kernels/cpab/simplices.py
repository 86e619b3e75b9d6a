"""The triangle or tetrahedron that holds a point, by arithmetic alone.

Positions are in cell units: the box runs from 0 to `counts`. Vertices are numbered corners first, then box
centres, then the centres of the faces across each axis, each lattice in array order. Their numbers are kept
in floats, which hold them exactly and vectorise with the rest.

`kinds` repeats the tessellation's code once for each axis, so its length is the dimension.
"""

from typing import Any, TypeAlias

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.access import floor
from diffeo.kernels.lanes.choices import clip, where
from diffeo.kernels.lanes.tables import Four, add_to_row, read_row
from diffeo.kernels.vectors import Vector, add, add_scaled, dot, like, scale, subtract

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
def setting(example: Any, frame: Array, start: int) -> Vector:
    return like(example, frame[start]), like(example, frame[start + 1]), like(example, frame[start + 2])


@portable
def _in_cells(x: Any, frame: Array, axis: int) -> Any:
    count, high = like(x, frame[COUNTS + axis]), like(x, frame[HIGH + axis])
    below = min((x - frame[LOW + axis]) * frame[PER_SIDE + axis], count)
    above = count + (x - high) * frame[PER_SIDE + axis]  # Exact on the boundary, which may repel.
    return clip(where(x < high, below, above), like(x, -_FAR), like(x, _FAR))


@portable
def to_cells(x: Vector, frame: Array) -> Vector:
    return _in_cells(x[0], frame, 0), _in_cells(x[1], frame, 1), _in_cells(x[2], frame, 2)


@portable
def _in_world(shift: Any, x: Any, frame: Array, axis: int) -> Any:
    moved = x + shift * frame[SIDES + axis]
    kept = min(max(x, frame[HIGH + axis]), max(min(x, frame[LOW + axis]), moved))
    return where(frame[CLOSED] > 0, kept, moved)


@portable
def to_world(shift: Vector, x: Vector, frame: Array) -> Vector:
    """`x` moved by a `shift` in cell units. Rounding never takes it out of a closed box."""
    return (
        _in_world(shift[0], x[0], frame, 0),
        _in_world(shift[1], x[1], frame, 1),
        _in_world(shift[2], x[2], frame, 2),
    )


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
    (x, y, z), zero, one = f, like(f[0], 0), like(f[0], 1)
    xy, yz, xz = where(x >= y, one, zero), where(y >= z, one, zero), where(x >= z, one, zero)
    x_first, y_first, y_last, z_last = xy * xz, yz - xy * yz, xy - xy * yz, xz * yz
    top, low = (x_first, y_first, one - x_first - y_first), (one - y_last - z_last, y_last, z_last)
    return top, subtract(subtract(_ones(x), top), low), low


@portable
def _kuhn(box: Vector, f: Vector, counts: Vector) -> Simplex:
    top, middle, low = _ranked_axes(f)
    larger, smaller = max(f[0], f[1]), min(f[0], f[1])
    a, b, c = max(larger, f[2]), max(smaller, min(larger, f[2])), min(smaller, f[2])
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
    signs = where(f[0] >= half, one, -one), where(f[1] >= half, one, -one), where(f[2] >= half, one, -one)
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
    wide = where(abs(offset[0]) >= abs(offset[1]), one, zero)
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
    return _ravel(add(box, place), shape, 3), weight - (cut + cut) * weight


@portable
def _five(box: Vector, f: Vector, counts: Vector) -> Simplex:
    """Mirrored in odd boxes. A point beyond a face of the central tetrahedron swaps the opposite vertex."""
    zero, half, one, two = like(f[0], 0), like(f[0], 0.5), like(f[0], 1), like(f[0], 2)
    halves = floor(half * box[0]), floor(half * box[1]), floor(half * box[2])
    odd = add_scaled(box, -two, halves)
    flip = add_scaled(_ones(one), -two, odd)
    x, y, z = add(odd, times(flip, f))
    w1, w2, w3 = half * (y + z - x), half * (x + z - y), half * (x + y - z)
    w0 = one - w1 - w2 - w3
    g = scale(half, flip)
    g1, g2, g3 = (-g[0], g[1], g[2]), (g[0], -g[1], g[2]), (g[0], g[1], -g[2])
    c0 = where(w0 < zero, one, zero)
    c1 = where(w1 < zero, one, zero) * (one - c0)
    c2 = where(w2 < zero, one, zero) * (one - c0 - c1)
    c3 = where(w3 < zero, one, zero) * (one - c0 - c1 - c2)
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
    box = floor(clip(clamped, like(u, 0), count - like(u, 1)))
    return box, clamped - box, where(clamped == u, like(u, 1), like(u, 0))


@portable
def locate(u: Vector, counts: Vector, kinds: tuple[int, ...]) -> Simplex:
    """The simplex at `u`. Outside the box it is that of the nearest point, flat along the clamped axes."""
    x, y, z = _along_axis(u[0], counts[0]), _along_axis(u[1], counts[1]), _along_axis(u[2], counts[2])
    box, f, free = (x[0], y[0], z[0]), (x[1], y[1], z[1]), (x[2], y[2], z[2])
    if len(kinds) == 2:
        numbers, weights, g = _crossed(box, f, counts)
    elif kinds[0] == KUHN:
        numbers, weights, g = _kuhn(box, f, counts)
    elif kinds[0] == FIVE:
        numbers, weights, g = _five(box, f, counts)
    else:
        numbers, weights, g = _twenty_four(box, f, counts)
    return numbers, weights, (times(g[0], free), times(g[1], free), times(g[2], free))


@portable
def gather(values: Array, numbers: Four, kinds: tuple[int, ...]) -> Four:
    """The velocities at a simplex's vertices."""
    a, b, c = (
        read_row(values, numbers[0], kinds),
        read_row(values, numbers[1], kinds),
        read_row(values, numbers[2], kinds),
    )
    d = read_row(values, numbers[3], kinds) if len(kinds) > 2 else a
    return (a[0], a[1], a[2]), (b[0], b[1], b[2]), (c[0], c[1], c[2]), (d[0], d[1], d[2])


@portable
def scatter(sums: Array, numbers: Four, vectors: Four, kinds: tuple[int, ...]) -> None:
    """The transpose of `gather`."""
    add_to_row(sums, numbers[0], kinds, vectors[0])
    add_to_row(sums, numbers[1], kinds, vectors[1])
    add_to_row(sums, numbers[2], kinds, vectors[2])
    if len(kinds) > 2:
        add_to_row(sums, numbers[3], kinds, vectors[3])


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
