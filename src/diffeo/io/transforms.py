"""ITK's displacement fields and transform files.

ITK's transforms say where each point of the fixed image is found in the moving one, in LPS millimetres.
"""

from pathlib import Path
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.probes import probes, values_at
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.io import atomic
from diffeo.io.formats import BY_SUFFIX, ITK, read_data, suffix_of
from diffeo.io.images import itk
from diffeo.io.medical import RAS_TO_LPS, is_sheared
from diffeo.io.reading import read_errors

TRANSFORM_SUFFIXES = (".mat", ".tfm", ".h5")
FIELD_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_FSL_INTENTS = (2006, 2007, 2008, 2009, 2016, 2017, 2018)
_SPM_NAMES, _NIFTYREG_NAME = ("Mapping", "Inverse Mapping"), "NREG_TRANS"
_POSITIONS_LEFT_OVER = 0.15  # The share of their variance that positions keep once the grid's are taken off.


def is_marked_as_field(path: Path, data: Any) -> bool:
    """Whether an image that was read from `path` has a header that calls it a field of vectors."""
    if suffix_of(path) not in FIELD_SUFFIXES or data.n_channels != data.ndim:
        return False
    if BY_SUFFIX[suffix_of(path)] is ITK:
        return itk.is_displacement(path)
    import nibabel

    from diffeo.io.images import nifti

    return nifti.intent(nibabel.load(path))[0] in (nifti.VECTOR, nifti.DISPLACEMENT)


def as_field(path: Path, data: Any) -> Image:
    """The displacements in an image that was read from `path`, on the grid where ITK puts them."""
    is_image = isinstance(data, Image) and suffix_of(path) in FIELD_SUFFIXES
    if not is_image or data.n_channels != data.ndim:
        raise InputError(f"{path} holds data, not a warp. Give a .diffeo result, or a displacement field.")
    with read_errors(path, "a displacement field"):
        if BY_SUFFIX[suffix_of(path)] is not ITK and _holds_positions(path, data):
            offsets = data.array * RAS_TO_LPS.diagonal()[:3] - data.grid.points().reshape(data.array.shape)
            return Image(offsets.astype(data.array.dtype), data.grid, -1)
        return _in_itk_world(data)


def read_transforms(path: Path) -> list[Image | np.ndarray]:
    """The fields and homogeneous matrices in a file. The last acts first."""
    if suffix_of(path) not in (*TRANSFORM_SUFFIXES, ".txt"):
        return [as_field(path, read_data(path))]
    with read_errors(path, "an ITK transform"):
        limits.UNPACKED_BYTES.check(path.stat().st_size, "The file")
        return _parts(require("SimpleITK", "itk").ReadTransform(str(path)))


def field_grid(path: Path, grid: Grid) -> Grid:
    """The grid of a field for images on `grid`, in ITK's world. That has a picture's x on the first axis."""
    if suffix_of(path) not in FIELD_SUFFIXES:
        raise InputError(f"{path} cannot hold a displacement field. Use one of: {' '.join(FIELD_SUFFIXES)}.")
    if grid.ndim == 1 or grid.axes is not None:
        raise InputError("ITK's fields lie on evenly sampled 2D or 3D grids. Write a .diffeo file.")
    affine = grid.itk_world() @ grid.affine
    if BY_SUFFIX[suffix_of(path)] is not ITK and is_sheared(affine):
        raise InputError(f"{path} would have a sheared grid, which ITK cannot read from NIfTI. Use .nrrd.")
    if grid.frame != "picture":
        return Grid(
            grid.shape, affine, header={key: grid.header[key] for key in {"space"} & grid.header.keys()}
        )
    return Grid(grid.shape[::-1], affine[:, [*reversed(range(grid.ndim)), -1]])


def write_field(path: Path, field: Image) -> None:
    """Write displacements with the marks without which ANTs and Slicer take them for an image."""
    from diffeo.io.images import nifti

    with atomic.writing(path) as draft:
        (itk if BY_SUFFIX[suffix_of(path)] is ITK else nifti).write(draft, [field], vectors=True)


def _holds_positions(path: Path, field: Image) -> bool:
    """Whether a NIfTI field is SPM's. Those of other programs look like ITK's too, and are refused."""
    import nibabel

    from diffeo.io.images import nifti

    file: Any = nibabel.load(path)
    code, name = nifti.intent(file)
    if name in _SPM_NAMES and field.ndim == 3:
        return True
    if code in _FSL_INTENTS:
        cause = "It is a warp of FSL, whose coordinates depend on two images that it does not describe"
    elif name == _NIFTYREG_NAME:
        cause = "It is a transformation of NiftyReg"
    elif len(file.shape) < 5 and code not in (nifti.VECTOR, nifti.DISPLACEMENT):
        cause = (
            "It is a series of volumes, as FSL and MRtrix write fields, and does not say what they measure"
        )
    elif field.ndim == 3 and _resembles_positions(field):
        cause = "Its values are positions, as SPM writes them, but its header does not say so"
    else:
        return False
    raise InputError(f"{cause}. Convert it to a displacement field of ITK.")


def _resembles_positions(field: Image) -> bool:
    places = probes(field.grid.shape, 1024)
    values = values_at(field.channels_first, places).T * RAS_TO_LPS.diagonal()[:3]
    return (values - field.grid.to_world(places.T)).var(axis=0).sum() < _POSITIONS_LEFT_OVER * values.var(
        axis=0
    ).sum()


def _in_itk_world(field: Image) -> Image:
    """Marked so that images are put where ITK put them when it made the field."""
    grid = field.grid.transformed(field.grid.itk_world())
    space = {
        key: field.grid.header[key] for key in {"space", "plane", "view", "axes"} & field.grid.header.keys()
    }
    return Image(field.array, grid.replace(header=space | {"is_itk_field": True}), -1)


def _parts(transform: Any) -> list[Image | np.ndarray]:
    transform = transform.Downcast()
    if transform.GetName() == "CompositeTransform":
        nested = [transform.GetNthTransform(k) for k in range(transform.GetNumberOfTransforms())]
        return [part for each in nested for part in _parts(each)]
    if transform.GetName() == "DisplacementFieldTransform":
        return [_in_itk_world(itk.from_itk(transform.GetDisplacementField()))]
    if not transform.IsLinear():
        raise InputError(f"It holds a {transform.GetName()}. Convert that to a displacement field.")
    matrix = np.eye(transform.GetDimension() + 1)
    images = np.array([transform.TransformPoint(point) for point in matrix[:, :-1].tolist()])
    matrix[:-1] = np.column_stack([*(images[:-1] - images[-1]), images[-1]])
    return [matrix]
