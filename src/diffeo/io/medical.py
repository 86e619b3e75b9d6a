"""The geometry that medical formats share: arrays indexed [i, j, k], in a world of LPS millimetres."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.arrays import channels_last

# Its own inverse.
RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
# The x and y of sagittal, coronal and axial slices, as a radiologist sees them.
_VIEWS = np.array([[[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]], [[1, 0, 0], [0, 1, 0]]], float)
_IN_PLANE = np.ix_([0, 1, 3], [0, 1, 3])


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
        values, plane = values[:, :, 0], _plane(affine, values.shape)
        affine = np.linalg.solve(plane, affine)[_IN_PLANE]
        if axes == 3 or not np.array_equal(plane, np.eye(4)):
            world |= {"plane": plane, "axes": axes}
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
        values, affine = values[:, :, None], np.eye(4)
        affine[_IN_PLANE] = grid.affine
        affine = grid.header.get("plane", np.eye(4)) @ affine
    storable = {"?": np.uint8, "e": np.float32}.get(values.dtype.char, values.dtype)
    return values.astype(storable, copy=False), affine


def is_sheared(affine: np.ndarray) -> bool:
    """Whether the axes are not at right angles, as ITK needs those of NIfTI and DICOM files to be."""
    directions = affine[:-1, :-1] / np.linalg.norm(affine[:-1, :-1], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(len(directions)), atol=1e-4)


def _plane(affine: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The matrix from a slice's own (x, y) and its thickness to the world.

    The slice is turned about its centre, as little as can be, into the nearest of the three views. Slices
    that nearly coincide in space so nearly coincide in their own worlds.
    """
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    if not normal.any():
        raise InputError("Its header gives the samples no size. Mend its geometry.")
    nearest = np.abs(normal).argmax()
    normal *= np.sign(normal[nearest]) / np.linalg.norm(normal)
    view, halfway = _VIEWS[nearest], normal + np.eye(3)[nearest]
    along = view.T - np.outer(halfway, view @ normal) / halfway[nearest]
    centre = affine[:3] @ [(shape[0] - 1) / 2, (shape[1] - 1) / 2, 0, 1]
    across = affine[:3, 2] if affine[:3, 2] @ normal else normal
    return np.vstack([np.column_stack([along, across, centre - along @ view @ centre]), [0, 0, 0, 1]])
