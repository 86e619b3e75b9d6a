"""The settings of `build_atlas`, checked before any work starts."""

from dataclasses import dataclass, fields
from typing import Any

from diffeo.data import checks
from diffeo.errors import InputError
from diffeo.kernels.devices import device_namespace
from diffeo.spaces.space import Space
from diffeo.tasks.atlas.thinning import PENALTIES
from diffeo.tasks.choices import FAMILIES
from diffeo.tasks.journal import describe
from diffeo.tasks.procrustes import ALIGNMENTS


@dataclass(frozen=True)
class Options:
    space: Any
    sparsity: Any
    max_points: int | None
    penalty: str
    loss: Any
    align: str
    scale: float | None
    noise_variance: float | None
    template_width: float | None
    move_points: bool
    iterations: int
    device: str
    has_template: bool

    def __post_init__(self) -> None:
        if not isinstance(self.space, Space):
            checks.one_of(self.space, FAMILIES, "space")
        elif self.scale is not None:
            raise InputError("scale sets the details of a space chosen by name. A Space has its own.")
        if isinstance(self.sparsity, str):
            checks.one_of(self.sparsity, ("auto",), "sparsity")
        elif checks.number(self.sparsity, "sparsity") < 0:
            raise InputError(f"sparsity must be 'auto' or a weight of 0 or more, but is {self.sparsity}.")
        if self.max_points is not None:
            checks.count(self.max_points, "max_points")
            if self.sparsity != "auto":
                raise InputError("Give either sparsity, a weight, or max_points, a budget.")
        checks.one_of(self.penalty, PENALTIES, "penalty")
        checks.one_of(self.align, ("auto", *ALIGNMENTS), "align")
        for name in ("scale", "noise_variance", "template_width"):
            if getattr(self, name) is not None:
                checks.positive(getattr(self, name), name)
        checks.count(self.iterations, "iterations")
        device_namespace(self.device)

    def check_sparsity(self, space: Space) -> None:
        if space.groups is None and (self.max_points is not None or self.sparsity not in ("auto", 0)):
            raise InputError(
                f"sparsity and max_points drop control points, and {type(space).__name__} has none. "
                "Leave them out, or use space='lddmm'."
            )

    def facts(self) -> dict[str, str]:
        described = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.loss, dict):
            described["loss"] = list(self.loss.items())
        return {name: describe(value) for name, value in described.items()}
