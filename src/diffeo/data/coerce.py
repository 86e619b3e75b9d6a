"""From what users pass as data to an `Image` or a `Shape`."""

from typing import Any, TypeAlias

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import InputError

Data: TypeAlias = Image | Shape

_SHORT_AXIS = 4


def as_data(value: Any, name: str, grid: Grid | None = None) -> Data:
    """`value` itself if it is data. A bare array becomes a one-channel image, on `grid` if one is given."""
    if isinstance(value, Image | Shape):
        return value
    array = checks.numeric_array(value, name)
    if grid is not None and array.shape == grid.shape:
        return Image(array, grid)
    if array.ndim == 0 or min(array.shape) <= _SHORT_AXIS:
        raise InputError(
            f"{name} is a bare array of shape {array.shape}, which is probably points or has channels. "
            "Pass diffeo.Shape(points), or diffeo.Image(array, channel_axis=...)."
        )
    if grid is not None:
        raise InputError(
            f"{name} is a bare array of shape {array.shape}, used with an image of shape {grid.shape}. "
            "Say where it lies with diffeo.Image(array, grid)."
        )
    return Image(array)


def grid_of(value: Any) -> Grid | None:
    """The grid that a bare array takes when it is used with `value`."""
    return value.grid if isinstance(value, Image) else None
