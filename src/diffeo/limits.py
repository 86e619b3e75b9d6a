"""Sizes past which input is refused, before memory or time is spent on it."""

from dataclasses import dataclass

from diffeo.errors import LimitError


@dataclass(frozen=True)
class Limit:
    """The most of one kind of thing that diffeo accepts."""

    most: int
    unit: str

    def check(self, found: float, subject: object, remedy: str = "") -> None:
        """Refuse `subject`, a file or an argument, if `found` is too large (or NaN)."""
        if not found <= self.most:
            message = f"{subject} needs {found:,.0f} {self.unit}, and the limit is {self.most:,}. {remedy}"
            raise LimitError(message.strip())


VOXELS = Limit(2**30, "voxels")
POINTS = Limit(50_000_000, "points")
CONTROL_POINTS = Limit(1_000_000, "control points")
CELLS = Limit(10_000_000, "cells")
VERTICES = Limit(2**24, "vertices")  # Kernels count them in float32.
DENSE_VELOCITIES = Limit(10_000, "velocity components in a dense basis")
TRAIL = Limit(2**31, "recorded coordinates")
STEPS = Limit(10_000, "integration steps")
DRAFT_STEPS = Limit(24, "integration steps while it is being fitted")
CPAB_DRAFT_STEPS = Limit(100, "midpoint steps while it is being fitted")
UNPACKED_BYTES = Limit(2**33, "bytes when unpacked")
TEXT_BYTES = Limit(2**29, "bytes of text")
DOCUMENT_BYTES = Limit(2**26, "bytes of JSON")
TABLE_CELLS = Limit(50_000_000, "table cells")
SAMPLED_PARAMETERS = Limit(4_000, "parameters")
DRAWN_VALUES = Limit(2**28, "numbers")
CURVE_CELLS = Limit(1_000, "cells")
