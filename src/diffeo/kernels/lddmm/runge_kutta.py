"""The classical Runge-Kutta scheme of order 4, and its exact adjoint, on stored states.

State 4s is where step s starts, and states 4s + 1 to 4s + 3 are its stages. The rate at each state gives the
next one, so a kernel needs no other memory, and the adjoint finds all that it needs.

After its last state, a geodesic stores the *middle* of each step, from the scheme's continuous extension.
"""

from collections.abc import Callable
from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes.values import LANES, read, span, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.lddmm.states import load_items
from diffeo.kernels.vectors import Vector, add, add_scaled, like, subtract


@portable
def rate_weight(state: int, time: Any, steps: int) -> Any:
    """The factor of the rate at `state` in the next state."""
    sixths = 3 if state & 3 < 2 else 6 if state & 3 == 2 else 1
    return time * like(time, sixths) / like(time, 6 * steps)


@portable
def _share(stage: int) -> Any:
    """The weight of a stage's state in the state that ends its step."""
    return -1 / 3 if stage == 0 else 2 / 3 if stage == 2 else 1 / 3


@portable
def middle_share(stage: int) -> Any:
    """The weight in a step's middle of its stages 1 to 3, and of its end, which counts as 4."""
    return 0.5 if stage < 3 else 0.25 if stage == 3 else -0.25


@portable
def advanced(states: Array, row: int, state: int, first: int, item: Any, change: Vector, ndim: int) -> Vector:
    """The state after `state`, for the components from `first` on. `change` is the weighted rate."""
    start = state & ~3
    origin = load_items(states, row, start, first, item, ndim)
    if state & 3 == 3:
        for stage in range(1, 4):
            offset = subtract(load_items(states, row, start + stage, first, item, ndim), origin)
            change = add_scaled(change, like(origin[0], _share(stage)), offset)
    return add(origin, change)


@portable
def store_middle(states: Array, row: int, step: int, item: Any) -> None:
    """Once `step` has ended. Of 5s + 1 states, the last s are middles."""
    middle = states.shape[1] - states.shape[1] // 5 + step
    for component in range(states.shape[2]):
        total = like(read(states, (row, middle, component, item)), 0)
        for stage in range(1, 5):
            total += like(total, middle_share(stage)) * read(states, (row, 4 * step + stage, component, item))
        write(states, (row, middle, component, item), total)


@portable
def retreated(
    cotangents: Array, row: int, state: int, first: int, item: Any, pull: Vector, ndim: int
) -> Vector:
    """The cotangent of `state`: `pull`, which came through its rate, plus its share of later states."""
    start = state & ~3
    end = load_items(cotangents, row, start + 4, first, item, ndim)
    total = add_scaled(pull, like(end[0], _share(state & 3)), end)
    if state == start:
        for stage in range(start + 1, start + 4):
            total = add(total, load_items(cotangents, row, stage, first, item, ndim))
    return total


def stage_by_stage(body: Callable[..., None], variant: Callable[..., Any]) -> Kernel:
    """The kernel of `body(row, item, states, first, last, ...)`, which does evaluations `first` to `last`.

    The CPU finishes each evaluation for a whole piece, in lanes, before it starts the next.
    `variant` is the function that the body closes over. Its name keeps the variants' caches apart.
    """
    body.__name__ = body.__qualname__ = f"{body.__name__}_{variant.__name__.strip('_')}"

    def loop(row: int, start: int, stop: int, states: Array, first: int, last: int, *args: Any) -> None:
        for evaluation in range(first, last):
            for item in range(start, stop, LANES):
                body(row, span(item, stop - item), states, evaluation, evaluation + 1, *args)

    loop.__qualname__ = f"{body.__name__}_loop"
    kernel = Kernel(body)
    kernel.cpu_loop(loop)
    return kernel
