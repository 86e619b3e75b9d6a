"""What a case is, and how one is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from survey.measure import Cost

SPACES, DIMENSIONS, DTYPES = ("cpab", "lddmm"), (1, 2, 3), ("float32", "float64")
SIZES = ("tiny", "usual", "large")
AXES = {
    "interface": ("numpy", "cli", "torch", "jax", "sklearn", "startup"),
    "space": SPACES,
    "ndim": DIMENSIONS,
    "dtype": DTYPES,
    "size": SIZES,
}
LARGER = 10  # The work in a large input, over that in a usual one.


@dataclass(frozen=True)
class Setting:
    """One row of the survey. An axis that does not apply is None."""

    interface: str
    feature: str
    variant: str
    space: str | None
    ndim: int | None
    dtype: str | None
    size: str

    @property
    def name(self):
        return f"{self.feature} {self.variant}".strip()

    def count(self, tiny, usual):
        """How many of something this size has."""
        return {"tiny": tiny, "usual": usual, "large": LARGER * usual}[self.size]

    def __str__(self):
        parts = self.interface, self.name, self.space, self.ndim and f"{self.ndim}D", self.dtype, self.size
        return " ".join(filter(None, parts))


class Reference(NamedTuple):
    """A rival does the same job, and we must take half its time. A floor does less, or is what we wrap."""

    kind: str
    name: str
    cost: Cost


# Each setting's function prepares the input, and returns the call to time and its `Reference`.
CASES: dict[Setting, Callable] = {}


def case(feature, *variants, interface="numpy", space=SPACES, ndim=DIMENSIONS, dtype=DTYPES, size=SIZES):
    """Declares the decorated function for every combination of the axes, each one value or a tuple.

    Stack several to leave out combinations that would cost much and tell little.
    """
    axes = (interface, feature, variants or "", space, ndim, dtype, size)

    def declare(function):
        for values in product(*(axis if isinstance(axis, tuple) else (axis,) for axis in axes)):
            CASES[Setting(*values)] = function
        return function

    return declare
