"""Arrays of states, `(rows, states, components, items)`: the layout in which LDDMM's kernels vectorise.

The first `ndim` components are a position, and the next `ndim`, if present, a vector carried there.
An item is an index or a `lanes.Span`.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import read, write
from diffeo.kernels.vectors import Vector, like


@portable
def load_items(states: Array, row: int, state: int, first: int, item: Any, ndim: int) -> Vector:
    """The vector in the components from `first` on."""
    x = read(states, (row, state, first, item))
    y = read(states, (row, state, first + 1, item)) if ndim > 1 else like(x, 0)
    return x, y, read(states, (row, state, first + 2, item)) if ndim > 2 else like(x, 0)


@portable
def store_items(states: Array, row: int, state: int, first: int, item: Any, value: Vector, ndim: int) -> None:
    write(states, (row, state, first, item), value[0])
    if ndim > 1:
        write(states, (row, state, first + 1, item), value[1])
    if ndim > 2:
        write(states, (row, state, first + 2, item), value[2])
