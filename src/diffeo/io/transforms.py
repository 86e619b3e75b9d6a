"""ITK's displacement fields and transform files.

ITK's transforms say where each point of the fixed image is found in the moving one, in LPS millimetres.
"""

from pathlib import Path
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.io import atomic
from diffeo.io.formats import BY_SUFFIX, ITK, read_data, suffix_of
from diffeo.io.images import itk
from diffeo.io.reading import read_errors

TRANSFORM_SUFFIXES = (".mat", ".tfm", ".h5")
FIELD_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")


def is_marked_as_field(path: Path, data: Any) -> bool:
    """Whether an image that was read from `path` has a header that calls it a field of vectors."""
    if suffix_of(path) not in FIELD_SUFFIXES or data.n_channels != data.ndim:
        return False
    if BY_SUFFIX[suffix_of(path)] is ITK:
        return itk.is_displacement(path)
    from diffeo.io.images import nifti

    return nifti.intent(path) in (nifti.VECTOR, nifti.DISPLACEMENT)


def read_transforms(path: Path) -> list[Image | np.ndarray]:
    """The fields and homogeneous matrices in a file. The last acts first."""
    if suffix_of(path) not in (*TRANSFORM_SUFFIXES, ".txt"):
        field = read_data(path)
        if not isinstance(field, Image) or field.n_channels != field.ndim or field.ndim == 1:
            raise InputError(
                f"{path} holds data, not a warp. Give a .diffeo result, or a displacement field."
            )
        return [field]
    with read_errors(path, "an ITK transform"):
        limits.UNPACKED_BYTES.check(path.stat().st_size, "The file")
        return _parts(require("SimpleITK", "itk").ReadTransform(str(path)))


def field_grid(path: Path, grid: Grid) -> Grid:
    """The grid on which a field for images on `grid` is written. ITK has a picture's x on the first axis."""
    if suffix_of(path) not in FIELD_SUFFIXES:
        raise InputError(f"{path} cannot hold a displacement field. Use one of: {' '.join(FIELD_SUFFIXES)}.")
    if grid.ndim == 1 or grid.axes is not None:
        raise InputError("ITK's fields lie on evenly sampled 2D or 3D grids. Write a .diffeo file.")
    if grid.frame != "picture":
        return grid
    return Grid(grid.shape[::-1], grid.affine[:, [*reversed(range(grid.ndim)), -1]])


def write_field(path: Path, field: Image) -> None:
    """Write displacements with the marks without which ANTs and Slicer take them for an image."""
    from diffeo.io.images import nifti

    with atomic.writing(path) as draft:
        (itk if BY_SUFFIX[suffix_of(path)] is ITK else nifti).write(draft, [field], vectors=True)


def _parts(transform: Any) -> list[Image | np.ndarray]:
    transform = transform.Downcast()
    if transform.GetName() == "CompositeTransform":
        nested = [transform.GetNthTransform(k) for k in range(transform.GetNumberOfTransforms())]
        return [part for each in nested for part in _parts(each)]
    if transform.GetName() == "DisplacementFieldTransform":
        return [itk.from_itk(transform.GetDisplacementField())]
    if not transform.IsLinear():
        raise InputError(f"It holds a {transform.GetName()}. Convert that to a displacement field.")
    matrix = np.eye(transform.GetDimension() + 1)
    images = np.array([transform.TransformPoint(point) for point in matrix[:, :-1].tolist()])
    matrix[:-1] = np.column_stack([*(images[:-1] - images[-1]), images[-1]])
    return [matrix]
