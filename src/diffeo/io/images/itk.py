"""NRRD and MetaImage, through SimpleITK."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.io.medical import medical_image, medical_layout
from diffeo.io.reading import Options, check_size, check_stored

# With this key, Slicer loads a NRRD file as a transform.
_INTENT = "intent_code", "1006"


def read(path: Path, options: Options) -> list[Data]:
    return [from_itk(checked_header(path).Execute())]


def write(path: Path, items: Sequence[Image], vectors: bool = False) -> None:
    sitk, ndim = require("SimpleITK", "itk"), items[0].ndim
    values, affine = medical_layout(items[0])
    several = values.shape[-1] > 1
    in_itk_order = values.transpose(2, 1, 0, 3)
    shape = in_itk_order.shape[3 - ndim : 3 + several]
    image = sitk.GetImageFromArray(in_itk_order.reshape(shape), isVector=several)
    spacing = np.linalg.norm(affine[:ndim, :ndim], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:ndim, 3].tolist())
    image.SetDirection((affine[:ndim, :ndim] / spacing).ravel().tolist())
    if vectors:
        image.SetMetaData(*_INTENT)
    try:
        sitk.WriteImage(image, str(path))
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
    # Not every one of ITK's writers reports a full disk.
    if not _is_whole(path):
        raise OSError("the file came out incomplete")


def checked_header(path: Path) -> Any:
    """A reader that has read the header, and found the image within the limits."""
    reader = require("SimpleITK", "itk").ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    values = check_size((*reader.GetSize(), reader.GetNumberOfComponents()), 1)
    if path.suffix.lower() in (".mha", ".nrrd"):
        check_stored(values, path.stat().st_size, compressed=True)
    return reader


def is_displacement(path: Path) -> bool:
    header = checked_header(path)
    return header.HasMetaDataKey(_INTENT[0]) and header.GetMetaData(_INTENT[0]) == _INTENT[1]


def from_itk(image: Any) -> Image:
    ndim, components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    if ndim > 3 + (components == 1):
        raise InputError(
            f"Its size is {image.GetSize()}. An image has three axes, and one more for channels."
        )
    size = (*image.GetSize(), 1, 1)[:4]
    values = require("SimpleITK", "itk").GetArrayFromImage(image).reshape(*size[::-1], components)
    space = min(ndim, 3)
    affine = np.eye(4)
    affine[:space, :space] = (np.reshape(image.GetDirection(), (ndim, ndim)) * image.GetSpacing())[:3, :3]
    affine[:space, 3] = image.GetOrigin()[:3]
    return medical_image(values.transpose(3, 2, 1, 0, 4).reshape(*size[:3], -1), affine)


def _is_whole(path: Path) -> bool:
    try:
        checked_header(path).Execute()
    except RuntimeError:
        return False
    return True
