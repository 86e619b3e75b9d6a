"""Objects that turn themselves into JSON and arrays, and back."""

import dataclasses
import math
from typing import Any, ClassVar, Self

import numpy as np

from diffeo.errors import InputError
from diffeo.kernels.devices import on_gpu, to_host

_CLASSES: dict[str, type["Storable"]] = {}


class Storable:
    """Subclass as `class Atlas(Storable, kind="atlas")`. The kind and the state's keys are the file format.

    A dataclass needs no more. Other classes return their constructor's arguments from `state`.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if kind is not None:
            cls.kind = kind
            _CLASSES[kind] = cls

    def state(self) -> dict[str, Any]:
        """JSON values, arrays, other storables, and tuples and dicts of these."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.init}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def replace(self, **changes: Any) -> Self:
        """A copy with some of its state changed."""
        return self.from_state(self.state() | changes)


def flatten(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`, and the JSON refers to them by name."""
    if isinstance(value, Storable):
        if _CLASSES.get(getattr(value, "kind", "")) is not type(value):
            name, parent = type(value).__name__, type(value).__mro__[1].__name__
            raise InputError(
                f"A {name} cannot be stored, since it would be read back as another class. "
                f"Give it a kind of its own, as in: class {name}({parent}, kind={name.lower()!r})."
            )
        return {"kind": value.kind, "state": flatten(value.state(), arrays)["dict"]}
    if isinstance(value, np.ndarray) or on_gpu(value):
        name = str(len(arrays))
        arrays[name] = to_host(value)
        return {"array": name}
    if isinstance(value, dict):
        return {"dict": {key: flatten(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [flatten(item, arrays) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return value


def unflatten(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `flatten`. Sequences come back as tuples."""
    match tree:
        case {"kind": kind, "state": state}:
            if kind not in _CLASSES:
                raise InputError(f"It holds a {kind!r}, which this version of diffeo does not know.")
            return _CLASSES[kind].from_state(unflatten({"dict": state}, arrays))
        case {"array": name}:
            return arrays[name]
        case {"dict": items}:
            return {key: unflatten(item, arrays) for key, item in items.items()}
        case {"float": text}:
            return float(text)
        case list():
            return tuple(unflatten(item, arrays) for item in tree)
    return tree
