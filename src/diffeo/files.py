"""Reading and writing. The suffix of a file's name chooses its format."""

import os
from functools import reduce
from operator import matmul
from typing import TYPE_CHECKING, Any

import numpy as np

from diffeo import io
from diffeo.data.coerce import Data, as_data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.io import container, formats, transforms

# Warps load the compiler, which reading data does not need.
if TYPE_CHECKING:
    from diffeo.spaces.warp import Warp


def read(path: str | os.PathLike[str], **options: Any) -> Any:
    """The image, shape, warp or result in a file, or the volume in a folder of DICOM slices.

    Args:
        path: The file.
        options: What a file may leave open: `layout`, `time`, `decimal` and `sheet` for tables, `scale` and
            `curves` for TPS, and `channel_axis` for NumPy files. See `diffeo.io.reading.Options`.
    """
    source = formats.checked_path(path)
    if formats.suffix_of(source) == ".diffeo":
        return container.load(source)
    if formats.suffix_of(source) in transforms.TRANSFORM_SUFFIXES:
        return import_itk(source)
    data = io.read_data(source, **options)
    return (
        _from_itk([transforms.as_field(source, data)])
        if transforms.is_marked_as_field(source, data)
        else data
    )


def read_many(path: str | os.PathLike[str], **options: Any) -> list[Data]:
    """Every subject in a folder, a TPS file, a table or a NumPy stack. The options are those of `read`."""
    return io.read_collection(path, **options)


def write(path: str | os.PathLike[str], thing: Any) -> None:
    """Write data, a list of data, or any result as NAME.diffeo. A failed write leaves the earlier file."""
    target = formats.checked_path(path)
    several = isinstance(thing, list | tuple) and all(isinstance(item, Data) for item in thing)
    if formats.suffix_of(target) == ".diffeo":
        container.save(target, thing)
    elif isinstance(thing, Storable) and not isinstance(thing, Data):
        raise InputError(
            f"{target} cannot hold this {type(thing).__name__}. End the name with .diffeo, "
            "or use diffeo.export_itk for a warp's displacement field."
        )
    else:
        io.write_data(target, thing if several else as_data(thing, "thing"))


def export_itk(path: str | os.PathLike[str], warp: "Warp", reference: Any = None) -> None:
    """Write the field u with which ITK, ANTs and Slicer compute warped(x) = moving(x + u(x)).

    Args:
        path: A NIfTI file for ANTs, or a NRRD file for Slicer. ITK also reads MetaImage.
        warp: A warp from moving to fixed. For the other direction, pass `warp.inverse`.
        reference: The fixed image, or its grid or file. Default: the warp's destination.
    """
    from diffeo.spaces.affine import Pose
    from diffeo.spaces.field import displacements
    from diffeo.spaces.warp import Warp

    target = formats.checked_path(path)
    if not isinstance(warp, Warp):
        raise InputError(f"warp is a {type(warp).__name__}. Pass a warp, such as result.warp.")
    fixed = _grid_of(reference, warp.destination).seen_from(warp.destination)
    grid, backwards = transforms.field_grid(target, fixed), warp.inverse
    # ITK places some files otherwise, and the field must run between those places.
    worlds = [own.itk_world() for own in (warp.source or fixed, fixed)]
    if fixed.ndim == warp.ndim and any((world != np.eye(len(world))).any() for world in worlds):
        backwards = Pose(worlds[0]) @ backwards @ Pose(worlds[1]).inverse
    transforms.write_field(target, displacements(backwards, grid))


def import_itk(*paths: str | os.PathLike[str]) -> "Warp":
    """The warp from moving to fixed that ITK's fields and transform files describe.

    Give the files in the order of antsApplyTransforms: `import_itk("1Warp.nii.gz", "0GenericAffine.mat")`.
    """
    return _from_itk(
        [part for p in paths for part in transforms.read_transforms(formats.checked_path(p))[::-1]]
    )


def _from_itk(parts: list[Any]) -> "Warp":
    from diffeo.spaces.affine import Pose
    from diffeo.spaces.field import FieldWarp

    if not parts:
        raise InputError("No transform was given.")
    return reduce(matmul, [(FieldWarp(p) if isinstance(p, Image) else Pose(p)).inverse for p in parts])


def _grid_of(reference: Any, default: Grid | None) -> Grid:
    if isinstance(reference, str | os.PathLike):
        reference = io.read_data(reference)
    if reference is None:
        reference = default
    elif not isinstance(reference, Grid):
        reference = getattr(as_data(reference, "reference", default), "grid", None)
    if reference is None:
        raise InputError("A field needs a grid to lie on. Pass the fixed image, or a Grid, as reference.")
    return reference
