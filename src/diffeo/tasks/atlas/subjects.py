"""An atlas's subjects: a few facts about each, and how to load it into the template's frame."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data, as_data
from diffeo.data.colours import with_colours
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.errors import InputError
from diffeo.tasks.atlas.intensity import rescaled
from diffeo.tasks.atlas.pixels import in_world_of
from diffeo.tasks.journal import describe
from diffeo.tasks.matching.pairs import in_order_of, loaded, mask_weights


@dataclass(frozen=True)
class Subject:
    """A few facts about a subject, and how to load it."""

    source: Path | Data
    name: str
    digest: str  # Of a file's content.
    grid: Grid | None  # None for a shape.
    bounds: np.ndarray
    size: int  # Samples or points.
    missing: int  # Of those, the ones that are NaN.
    channels: int = 0
    intensities: tuple[float, float] = (0.0, 1.0)  # As stored.
    extremes: tuple[float, float] = (0.0, 1.0)
    mask: Path | Image | np.ndarray | None = None
    common_intensities: tuple[float, float] | None = None
    labels: tuple[str, ...] | None = None  # The order in which landmarks are loaded.
    pose: np.ndarray | None = None  # From the template's frame to the subject's.

    @property
    def kind(self) -> str:
        return f"{len(self.bounds)}D {'shape' if self.grid is None else 'image'}"

    @property
    def posed_grid(self) -> Grid | None:
        return self.grid and self.unposed(self.grid)

    @property
    def value_range(self) -> list[float]:
        """The least and greatest value, as loaded."""
        return [
            rescaled(end, self.intensities, self.common_intensities or self.intensities)
            for end in self.extremes
        ]

    def load(self) -> Data:
        data = loaded(self.source)
        if isinstance(self.source, Path) and describe(data) != self.digest:
            raise InputError(f"{self.source} changed while it was in use. Run again.")
        if isinstance(data, Image):
            data = with_colours(
                data if data.grid is self.grid else data.replace(grid=self.grid), self.channels
            )
            if self.common_intensities is not None:
                values = data.channels(np.result_type(data.array.dtype, np.float32))
                data = data.with_channels(rescaled(values, self.intensities, self.common_intensities))
            if self.mask is not None:
                data = masked(data, self.mask)
        else:
            data = in_order_of(data, self.labels)
        return self.unposed(data)

    def unposed(self, data: Any) -> Any:
        """`data`, moved from the subject's frame to the template's."""
        return data if self.pose is None else data.transformed(np.linalg.inv(self.pose))


def absolute(value: Any) -> Any:
    """A path that means the same on a worker, or else `value` itself."""
    return Path(value).expanduser().absolute() if isinstance(value, str | os.PathLike) else value


def masked(image: Image, source: Any) -> Image:
    """`image`, missing wherever the mask leaves it out."""
    mask = as_data(loaded(source), "mask", image.grid)
    if not isinstance(mask, Image) or mask.ndim != image.ndim:
        raise InputError(f"mask must be a {image.ndim}D image, but is {mask!r}.")
    weights = mask_weights(mask)
    inside = weights > weights.max() / 2
    if (grid := in_world_of(mask.grid, image.grid)) != image.grid:
        inside = resample(inside[None, None], grid, image.grid.points()[None], "nearest", 0)
    values = image.channels(np.result_type(image.array.dtype, np.float32))
    return image.with_channels(np.where(inside.reshape(image.grid.shape), values, np.nan))
