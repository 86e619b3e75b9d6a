"""A strict stand-in for CuPy, on NumPy's memory, so that the GPU's glue can be run without a GPU.

Like CuPy, it refuses host arrays as operands and silent copies to the host, and gives 0-d arrays for scalars.
"""

from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.ndimage

_FROM_HOST = ("array", "asarray")


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    __module__ = "cupy"
    device = SimpleNamespace(id=0)
    data = SimpleNamespace(ptr=0)

    def __init__(self, memory):
        self.memory = memory

    def get(self):
        return self.memory.copy()

    def __array__(self, *args, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        if "where" in options:
            raise TypeError("CuPy's ufuncs have no `where`.")
        return on_device(getattr(ufunc, method))(*args, **options)

    def __array_function__(self, function, types, args, options):
        return on_device(function)(*args, **options)

    def __getattr__(self, name):
        if name.startswith("__") or name in ("memory", "ctypes"):
            raise AttributeError(name)
        found = getattr(self.memory, name)
        if name in ("item", "tolist", "tobytes"):
            return found
        return on_device(found) if callable(found) else _wrapped(found)

    def __getitem__(self, index):
        return _wrapped(self.memory[unwrapped(index, strict=False)])

    def __setitem__(self, index, value):
        self.memory[unwrapped(index, strict=False)] = unwrapped(value)

    def __iter__(self):
        return map(_wrapped, self.memory)

    def __reduce__(self):
        return _wrapped, (self.memory,)


for _name in ("len", "bool", "int", "float", "format"):
    setattr(ndarray, f"__{_name}__", lambda self, *a, name=f"__{_name}__": getattr(self.memory, name)(*a))


def unwrapped(value, strict=True):
    if isinstance(value, ndarray):
        return value.memory
    if type(value) in (tuple, list):
        return type(value)(unwrapped(item, strict) for item in value)
    if strict and isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with CuPy's.")
    return value


def _wrapped(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    if isinstance(value, tuple | list):
        return tuple(map(_wrapped, value))
    return value


def on_device(function):
    strict = function.__name__ not in _FROM_HOST

    def call(*args, **options):
        if not strict and isinstance(args[0], np.ndarray):
            args = args[0].copy(order="K"), *args[1:]
        options = {name: unwrapped(value, strict) for name, value in options.items()}
        return _wrapped(function(*unwrapped(args, strict), **options))

    return call


def _module(name, original):
    def attribute(name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(original, name)
        if isinstance(found, ModuleType):
            return _module(name, found)
        return on_device(found) if callable(found) and not isinstance(found, type) else found

    module = ModuleType(name)
    module.__getattr__ = attribute
    return module


cupy = _module("cupy", np)
cupy.ndarray = ndarray
cupy.cuda = SimpleNamespace(is_available=lambda: True, get_current_stream=lambda: SimpleNamespace(ptr=0))
MODULES = {"cupy": cupy, "cupyx.scipy.ndimage": _module("ndimage", scipy.ndimage)}
