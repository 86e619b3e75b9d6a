"""A batch flowed in groups of rows, each of which takes one route and stays in the cache."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.kernels.devices import Array, namespace, on_gpu
from diffeo.kernels.threads import parallel_map, serial_map
from diffeo.spaces.space import Flow, Gradients, Pullback

Groups = list[list[int]]


def grouped(routes: Sequence[Hashable], most_rows: Callable[[Any], int]) -> Groups:
    """The rows of each route, in even groups of at most `most_rows(route)`."""
    groups = []
    for route in dict.fromkeys(routes):
        rows = [row for row, other in enumerate(routes) if other == route]
        count = -(-len(rows) // most_rows(route))
        groups += [rows[len(rows) * k // count : len(rows) * (k + 1) // count] for k in range(count)]
    return groups


def in_groups(
    flow: Callable[[Array, Any, np.ndarray], Flow],
    groups: Groups,
    momenta: Array,
    points: Array | Grid,
    steps: np.ndarray,
    record: bool,
) -> Flow:
    """`flow(momenta, points, steps)`, group by group. Unless `record`, the pullback flows each again."""

    def flow_of(rows: list[int]) -> Flow:
        own_points = points if isinstance(points, Grid) or len(points) == 1 else _taken(points, rows)
        return flow(_taken(momenta, rows), own_points, steps[rows])

    def first_pass(rows: list[int]) -> tuple[Array, Pullback | None]:
        moved, pullback = flow_of(rows)
        return moved, pullback if record else None

    each = serial_map if on_gpu(momenta) else parallel_map
    moved, pullbacks = zip(*each(first_pass, groups), strict=True)

    def pullback(cotangent: Array, **wanted: bool) -> Gradients:
        def part(k: int) -> Gradients:
            return (pullbacks[k] or flow_of(groups[k]).pullback)(_taken(cotangent, groups[k]), **wanted)

        found = each(part, range(len(groups)))
        return Gradients(*(_merged(parts, groups) for parts in zip(*found, strict=True)))

    return Flow(_merged(moved, groups), pullback)


def _taken(array: Array, rows: list[int]) -> Array:
    return array[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] == len(rows) - 1 else array[rows]


def _merged(parts: Sequence[Array], groups: Groups) -> Array:
    if any(part is None for part in parts):
        return None
    joined, order = namespace(parts[0]).concatenate(parts), [row for rows in groups for row in rows]
    return joined if order == sorted(order) else joined[np.argsort(order).tolist()]
