"""NRRD and MetaImage, through SimpleITK."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.labels import are_whole
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.io.images import nrrd
from diffeo.io.medical import medical_image, medical_layout
from diffeo.io.reading import Options, check_size, check_stored

# With this key, Slicer loads a NRRD file as a transform.
_INTENT = "intent_code", "1006"


def read(path: Path, options: Options) -> list[Data]:
    image = _checked_header(path).Execute()
    if path.suffix.lower() not in nrrd.SUFFIXES:
        return [from_itk(image)]
    fields, keys = nrrd.fields_of(path), {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    return [from_itk(image, nrrd.meaning(fields, keys), nrrd.lengths(fields))]


def write(path: Path, items: Sequence[Image], vectors: bool = False) -> None:
    sitk, header = require("SimpleITK", "itk"), items[0].header
    values, affine = medical_layout(items[0])
    ndim, several = 3 if "plane" in items[0].grid.header else items[0].ndim, values.shape[-1] > 1
    if several and header.get("fourth_axis"):
        volumes = [_to_itk(values[..., k : k + 1], affine, 3) for k in range(values.shape[-1])]
        image = sitk.JoinSeries(volumes, header["time_offset"], header["time_step"])
    else:
        image = _to_itk(values, affine, ndim)
    keys = dict([_INTENT] * vectors)
    if has_segments := "segments" in header and are_whole(values):
        keys |= nrrd.segment_keys(header["segments"], values.shape[:3])
    for key, value in keys.items():
        image.SetMetaData(key, value)
    try:
        sitk.WriteImage(image, str(path), has_segments)
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
    if "channel_kind" in header and path.suffix.lower() in nrrd.SUFFIXES:
        nrrd.set_channel_kind(path, header["channel_kind"])
    # Not every one of ITK's writers reports a full disk.
    if not _is_whole(path):
        raise OSError("the file came out incomplete")


def is_displacement(path: Path) -> bool:
    header = _checked_header(path)
    return header.HasMetaDataKey(_INTENT[0]) and header.GetMetaData(_INTENT[0]) == _INTENT[1]


def from_itk(
    image: Any, header: Mapping[str, Any] | None = None, lengths: Sequence[float] = (1, 1, 1)
) -> Image:
    """`lengths` are the millimetres in the file's units, which ITK ignores."""
    ndim, components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    if ndim > 3 + (components == 1):
        raise InputError(
            f"Its size is {image.GetSize()}. An image has three axes, and one more for channels."
        )
    size = (*image.GetSize(), 1, 1)[:4]
    values = require("SimpleITK", "itk").GetArrayFromImage(image).reshape(*size[::-1], components)
    values, space = values.transpose(3, 2, 1, 0, 4).reshape(*size[:3], -1), min(ndim, 3)
    affine, units = np.eye(4), np.diag([*lengths, 1.0])
    affine[:space, :space] = (np.reshape(image.GetDirection(), (ndim, ndim)) * image.GetSpacing())[:3, :3]
    affine[:space, 3] = image.GetOrigin()[:3]
    if ndim == 4:
        timing = {"time_step": image.GetSpacing()[3], "time_offset": image.GetOrigin()[3]}
        header = {**(header or {}), **timing, "fourth_axis": True}
    world = {} if set(lengths) == {1} else {"itk_world": np.linalg.inv(units)}
    return medical_image(values, units @ affine, header, world, space)


def _to_itk(values: np.ndarray, affine: np.ndarray, ndim: int) -> Any:
    several, in_itk_order = values.shape[-1] > 1, values.transpose(2, 1, 0, 3)
    shape = in_itk_order.shape[3 - ndim : 3 + several]
    image = require("SimpleITK", "itk").GetImageFromArray(in_itk_order.reshape(shape), isVector=several)
    spacing = np.linalg.norm(affine[:ndim, :ndim], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:ndim, 3].tolist())
    image.SetDirection((affine[:ndim, :ndim] / spacing).ravel().tolist())
    return image


def _checked_header(path: Path) -> Any:
    """A reader that has read the header, and found the image within the limits."""
    reader = require("SimpleITK", "itk").ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    values = check_size((*reader.GetSize(), reader.GetNumberOfComponents()), 1)
    if path.suffix.lower() in (".mha", ".nrrd"):
        check_stored(values, path.stat().st_size, compressed=True)
    return reader


def _is_whole(path: Path) -> bool:
    try:
        _checked_header(path).Execute()
    except RuntimeError:
        return False
    return True
