"""The geometry that medical formats share: arrays indexed [i, j, k], in a world of LPS millimetres."""

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.arrays import channels_last

# Its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def medical_image(values: np.ndarray, affine: np.ndarray) -> Image:
    """An image from `(i, j, k, channels)` values and a 4 by 4 affine. A single slice is two-dimensional."""
    if values.shape[2] == 1:
        values, lengths = values[:, :, 0], np.linalg.norm(affine[:3, :2], axis=0)
        affine = affine[np.ix_([0, 1, 3], [0, 1, 3])]
        # Only an axial slice lies in the (x, y) plane. Others keep their spacing.
        if not np.isclose(abs(np.linalg.det(affine)), lengths.prod(), rtol=1e-4):
            affine = np.diag([*lengths, 1.0])
    grid = Grid(values.shape[:-1], affine, frame="lps")
    return Image(values[..., 0], grid) if values.shape[-1] == 1 else Image(values, grid, -1)


def medical_layout(image: Image) -> tuple[np.ndarray, np.ndarray]:
    """`(i, j, k, channels)` values and a 4 by 4 affine, as `medical_image` takes them."""
    grid = image.grid
    if grid.ndim == 1 or grid.axes is not None:
        raise InputError(
            "This format holds evenly sampled 2D and 3D images. Use .diffeo, or .csv for a signal."
        )
    values = channels_last(image).reshape(*grid.shape, -1)
    axes = list(range(grid.ndim))
    affine = np.eye(4)
    affine[np.ix_(axes, [*axes, 3])] = grid.affine[:-1]
    storable = {"?": np.uint8, "e": np.float32}.get(values.dtype.char, values.dtype)
    return (values if grid.ndim == 3 else values[:, :, None]).astype(storable, copy=False), affine
