"""Signals, pictures and volumes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.grid import Grid
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.kernels.devices import Array, kernel_ready, namespace, to_host


class Image(Storable, kind="image"):
    """Values on a grid of 1, 2 or 3 dimensions. `np.asarray(image)` gives them as they came.

    Args:
        array: The values. NaN marks a missing one.
        grid: Where they lie. Default: at their indices, in array order.
        channel_axis: The axis of `array` that holds colours or other channels, if there is one.
        name: What reports call it. Files give theirs.
        header: What a file said that the values are, such as the names of segments. Writers use it.
    """

    def __init__(
        self,
        array: ArrayLike,
        grid: Grid | None = None,
        channel_axis: int | None = None,
        name: str = "",
        header: Mapping[str, Any] | None = None,
    ) -> None:
        self.array = checks.numeric_array(array, "An image")
        shape = list(self.array.shape)
        if channel_axis is not None:
            if channel_axis not in range(-len(shape), len(shape)):
                raise InputError(f"channel_axis is {channel_axis}, but the array's shape is {tuple(shape)}.")
            del shape[channel_axis]
        if self.array.size == 0 or not 1 <= len(shape) <= 3:
            raise InputError(
                f"An image has 1, 2 or 3 non-empty axes besides its channel_axis, not {tuple(shape)}."
            )
        self.grid = Grid(shape) if grid is None else grid
        if not isinstance(self.grid, Grid) or self.grid.shape != tuple(shape):
            raise InputError(f"An array of shape {tuple(shape)} needs a Grid of that shape, not {grid!r}.")
        self.channel_axis = channel_axis
        self.name = name
        self.header = dict(header or {})

    @classmethod
    def picture(cls, array: ArrayLike) -> "Image":
        """A [row, column] or [row, column, colour] array, with a picture file's (x, y) world."""
        values = checks.numeric_array(array, "A picture")
        if values.ndim not in (2, 3):
            raise InputError(f"A picture is [row, column] or [row, column, colour], not {values.shape}.")
        return cls(values, Grid.picture(values.shape[:2]), -1 if values.ndim == 3 else None)

    @property
    def ndim(self) -> int:
        return self.grid.ndim

    @property
    def bounds(self) -> np.ndarray:
        return self.grid.bounds

    @property
    def n_channels(self) -> int:
        return 1 if self.channel_axis is None else self.array.shape[self.channel_axis]

    @property
    def channels_first(self) -> Array:
        """A `(n_channels, *grid.shape)` view of the values."""
        if self.channel_axis is None:
            return self.array[None]
        return namespace(self.array).moveaxis(self.array, self.channel_axis, 0)

    def channels(self, dtype: Any = None) -> Array:
        """`channels_first` as a contiguous array, which may share the values' memory."""
        return kernel_ready(self.channels_first, dtype, namespace(self.array))

    def with_channels(self, channels: Array, grid: Grid | None = None) -> "Image":
        """An image laid out like this one, from `(n_channels, *grid.shape)` values. It has no header."""
        xp = namespace(channels)
        array = channels[0] if self.channel_axis is None else xp.moveaxis(channels, 0, self.channel_axis)
        return Image(array, grid or self.grid, self.channel_axis, self.name)

    def with_moved(self, channels: Array, grid: Grid) -> "Image":
        """`with_channels` for this image's own values in new places, of which its header is still true."""
        moved = self.with_channels(channels, grid.like(self.grid))
        moved.header = dict(self.header)
        return moved

    def transformed(self, matrix: np.ndarray) -> "Image":
        """The same values on a grid moved by a homogeneous matrix. Nothing is resampled."""
        return self.replace(grid=self.grid.transformed(matrix))

    def replace(self, **changes: Any) -> Self:
        """Other values, such as a scan's mask, are not labels or intensities because the file's were."""
        if changes.get("array", self.array) is not self.array:
            changes.setdefault("header", {key: fact for key, fact in self.header.items() if key != "labels"})
        return super().replace(**changes)

    def state(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("array", "grid", "channel_axis", "name", "header")}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_host(self.array), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Image({self.grid}, channels={self.n_channels}, dtype={self.array.dtype})"
