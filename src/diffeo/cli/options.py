"""Options that several commands share."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators

Folder = Annotated[Path, Parameter(alias="-o", help="The folder for the results.")]
File = Annotated[Path, Parameter(alias="-o", help="The file to write. Its suffix chooses the format.")]
Overwrite = Annotated[bool, Parameter(help="Replace earlier results, once the new ones are complete.")]
Seed = Annotated[int, Parameter(validator=validators.Number(gte=0), help="The seed of the random numbers.")]
Device = Annotated[Literal["cpu", "cuda"], Parameter(help="Where to compute.")]


@Parameter(name="*")
@dataclass(frozen=True)
class Matching:
    """How data are compared.

    Args:
        loss: For images: ssd, robust, correlation, ncc, mi. For shapes: landmarks, robust, varifold, current.
        align: The pose that is found first, and left out of the statistics.
        scale: The finest kernel width or cell side, in world units. Default: from the data.
        noise_variance: More gives a smoother warp, and less a closer match. Default: from the data.
    """

    loss: str = "auto"
    align: Literal["auto", "none", "rigid", "similarity", "affine"] = "auto"
    scale: float | None = None
    noise_variance: float | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return asdict(self)


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Cells:
    """What a table may leave open.

    Args:
        header: Whether a table's first line of numbers holds headings, names or classes.
        decimal: A table's decimal mark.
        sheet: The sheet of a workbook, or the array of an .npz file.
    """

    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as `diffeo.read` takes them."""
        chosen = asdict(self).items() - asdict(type(self)()).items()
        return {name.removeprefix("tps_"): value for name, value in chosen}


@Parameter(name="*", group="Reading")
@dataclass(frozen=True)
class Reading(Cells):
    """What a file of data may leave open.

    Args:
        layout: Whether a table holds landmarks, or series in rows or in columns.
        time: Whether a table's first row or column holds times.
        channel_axis: The axis of a NumPy array that holds channels.
        tps_scale: Multiply TPS coordinates by their SCALE.
        tps_curves: Append the points of TPS curves to the landmarks.
    """

    layout: Literal["auto", "landmarks", "rows", "columns"] = "auto"
    time: Annotated[bool | None, Parameter(negative="--no-time")] = None
    channel_axis: int | None = None
    tps_scale: Annotated[bool, Parameter(negative="--no-tps-scale")] = True
    tps_curves: Annotated[bool, Parameter(negative="--no-tps-curves")] = True


DEFAULT_MATCHING, DEFAULT_CELLS, DEFAULT_READING = Matching(), Cells(), Reading()
