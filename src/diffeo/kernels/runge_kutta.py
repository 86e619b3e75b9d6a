"""The classical Runge-Kutta scheme of order 4, and its exact adjoint, on stored states.

State 4s is where step s starts, and states 4s + 1 to 4s + 3 are its stages. The rate at each state gives the
next one, so a kernel needs no other memory, and the adjoint finds all that it needs.
"""

from typing import Any

from diffeo.kernels.compiler import portable
from diffeo.kernels.devices import Array
from diffeo.kernels.lanes import LANES, read, span, write
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import Vector, like


@portable
def rate_weight(state: int, time: Any, steps: int) -> Any:
    """The factor of the rate at `state` in the next state."""
    sixths = 3 if state & 3 < 2 else 6 if state & 3 == 2 else 1
    return time * like(time, sixths) / like(time, 6 * steps)


@portable
def advance(states: Array, row: int, state: int, first: int, item: Any, change: Vector, ndim: int) -> None:
    """Write the state after `state`, for the components from `first` on. `change` is the weighted rate."""
    start = state & ~3
    for axis in range(ndim):
        k = first + axis
        origin, step = read(states, (row, start, k, item)), change[axis]
        if state & 3 == 3:
            middle = read(states, (row, start + 2, k, item)) - origin
            outer = (read(states, (row, start + 1, k, item)) - origin) + (
                read(states, (row, state, k, item)) - origin
            )
            step += (outer + middle + middle) * like(origin, 1 / 3)
        write(states, (row, state + 1, k, item), origin + step)


@portable
def retreat(cotangents: Array, row: int, state: int, first: int, item: Any, pull: Vector, ndim: int) -> None:
    """Write the cotangent of `state`: `pull`, which came through its rate, plus its share of later states."""
    start = state & ~3
    thirds = -1 if state == start else 2 if state & 3 == 2 else 1
    for axis in range(ndim):
        k = first + axis
        end = read(cotangents, (row, start + 4, k, item))
        total = pull[axis] + end * like(end, thirds / 3)
        if state == start:
            for stage in range(start + 1, start + 4):
                total += read(cotangents, (row, stage, k, item))
        write(cotangents, (row, state, k, item), total)


def stage_by_stage(kernel: Kernel) -> Kernel:
    """Decorates a kernel `body(row, item, states, first, last, ...)` that does evaluations `first` to `last`.

    The CPU finishes each evaluation for a whole piece, in lanes, before it starts the next.
    """
    body = kernel.body

    @kernel.cpu_loop
    def loop(row: int, start: int, stop: int, states: Array, first: int, last: int, *args: Any) -> None:
        for evaluation in range(first, last):
            for item in range(start, stop, LANES):
                body(row, span(item, stop - item), states, evaluation, evaluation + 1, *args)

    return kernel
