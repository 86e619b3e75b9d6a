"""The geometry that medical formats share: arrays indexed [i, j, k], in a world of LPS millimetres."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffeo.data import planes
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.arrays import channels_last

# Its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def medical_image(
    values: np.ndarray,
    affine: np.ndarray,
    header: Mapping[str, Any] | None = None,
    world: Mapping[str, Any] | None = None,
    axes: int = 3,
) -> Image:
    """An image from `(i, j, k, channels)` values and a 4 by 4 affine. A single slice is two-dimensional.

    `header` is the image's, `world` the grid's, and `axes` counts the file's axes in space.
    """
    world = dict(world or {})
    if values.shape[2] == 1:
        if not np.cross(affine[:3, 0], affine[:3, 1]).any():
            raise InputError("Its header gives the samples no size. Mend its geometry.")
        view = planes.nearest_view(affine)
        plane = planes.plane_of(affine, values.shape, view)
        values, affine = values[:, :, 0], planes.flattened(affine, plane)
        if axes == 3 or not np.array_equal(plane, np.eye(4)):
            world |= {"plane": plane, "view": view, "axes": axes}
        if not np.allclose(plane[:3, :2], np.eye(3, 2), atol=1e-3):
            world["itk_world"] = "it is a single slice that is not axial"
        elif isinstance(world.get("itk_world"), np.ndarray):
            world["itk_world"] = "it is a single slice whose header the two read differently"
    grid = Grid(values.shape[:-1], affine, frame="lps", header=world)
    several = values.shape[-1] > 1
    return Image(values if several else values[..., 0], grid, -1 if several else None, header=header)


def medical_layout(image: Image) -> tuple[np.ndarray, np.ndarray]:
    """`(i, j, k, channels)` values and a 4 by 4 affine, as `medical_image` takes them."""
    grid = image.grid
    if grid.ndim == 1 or grid.axes is not None:
        raise InputError(
            "This format holds evenly sampled 2D and 3D images. Use .diffeo, or .csv for a signal."
        )
    values, affine = channels_last(image).reshape(*grid.shape, -1), grid.affine
    if grid.ndim == 2:
        values, affine = values[:, :, None], planes.in_space(affine, grid.header.get("plane", np.eye(4)))
    storable = {"?": np.uint8, "e": np.float32}.get(values.dtype.char, values.dtype)
    return values.astype(storable, copy=False), affine


def is_sheared(affine: np.ndarray) -> bool:
    """Whether the axes are not at right angles, as ITK needs those of NIfTI and DICOM files to be."""
    directions = affine[:-1, :-1] / np.linalg.norm(affine[:-1, :-1], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(len(directions)), atol=1e-4)
