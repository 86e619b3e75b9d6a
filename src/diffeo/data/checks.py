"""Checks of users' arguments, shared by every layer."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from diffeo.errors import InputError
from diffeo.kernels.devices import Array, on_gpu

_SINGLE: np.dtype = np.dtype(np.float32)
_DOUBLE: np.dtype = np.dtype(np.float64)


def numeric_array(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, on the device where it is."""
    try:
        array = value if on_gpu(value) else np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, but holds {array.dtype}.")
    return array


def finite_array(value: Any, name: str) -> Array:
    array = numeric_array(value, name)
    if others := array.size - int(np.count_nonzero(np.isfinite(array))):  # Much quicker than `all`.
        raise InputError(f"{name} holds {others} NaN or infinite values.")
    return array


def float_type(*arrays: Array) -> np.dtype:
    """float32 if every floating array among `arrays` fits in it, else float64."""
    found = _DOUBLE
    for array in arrays:
        if array.dtype.kind == "f":
            if array.dtype.itemsize > _SINGLE.itemsize:
                return _DOUBLE
            found = _SINGLE
    return found


def number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, (float, Real)) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, but is {value!r}.")
    return float(value)


def positive(value: Any, name: str) -> float:
    if number(value, name) <= 0:
        raise InputError(f"{name} must be positive, but is {value}.")
    return float(value)


def count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, but is {value!r}.")
    return int(value)


def one_of(value: Any, choices: Collection[str], name: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}. Use one of: {', '.join(choices)}.")
    return value


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a seed of 0 or more, or a NumPy Generator, but is {rng!r}.") from error
