"""Checks of parameters and points, either of which may have a leading batch axis."""

from typing import Any

from diffeo.data import checks
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, namespace


def checked_params(params: Any, shape: tuple[int, ...]) -> Array:
    array = checks.finite_array(params, "params")
    if array.shape != shape and (array.shape[1:] != shape or len(array) == 0):
        raise InputError(f"params has shape {array.shape}. This space takes {shape}, or a batch of those.")
    return array


def checked_points(points: Any, ndim: int, name: str = "points") -> Array:
    array = checks.finite_array(points, name)
    if array.ndim not in (2, 3) or array.shape[-1] != ndim:
        raise InputError(f"{name} has shape {array.shape}. Pass (n, {ndim}), or a batch of those.")
    return array


def common_rows(params: Array, points: Array) -> Array:
    """`params` with a row for each of the points' rows, if those are more."""
    return namespace(params).repeat(params, len(points), axis=0) if len(points) > len(params) else params


def batch_size(*arrays: tuple[Array, int]) -> int | None:
    """The length of the shared batch axis, given each array and the number of axes it has without one."""
    return common_batch(*(len(array) if array.ndim > axes else None for array, axes in arrays))


def common_batch(*sizes: int | None) -> int | None:
    found = {size for size in sizes if size is not None}
    if len(found) > 1:
        raise InputError(f"The batch sizes {sorted(found)} differ. Make them equal, or leave the axis out.")
    return found.pop() if found else None
