"""FreeSurfer's MGH and MGZ volumes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.images.nifti import voxels
from diffeo.io.medical import RAS_TO_LPS, medical_image, medical_layout
from diffeo.io.reading import Options

_SEQUENCE = ("tr", "te", "ti", "flip_angle")


def read(path: Path, options: Options) -> list[Data]:
    file: Any = nibabel.load(path, mmap=False)
    header: dict[str, Any] = {"mr_sequence": {key: float(file.header[key]) for key in _SEQUENCE}}
    if file.header["tr"] > 0:
        header |= {"time_step": float(file.header["tr"]), "time_unit": "msec"}
    return [medical_image(voxels(file), RAS_TO_LPS @ file.affine, header)]


def write(path: Path, items: Sequence[Image]) -> None:
    values, affine = medical_layout(items[0])
    values, header = _storable(values), items[0].header
    file: Any = nibabel.MGHImage(values if values.shape[-1] > 1 else values[..., 0], RAS_TO_LPS @ affine)
    milliseconds = {"sec": 1e3, "msec": 1.0, "usec": 1e-3}.get(header.get("time_unit", ""), 0.0)
    sequence = {"tr": header.get("time_step", 0.0) * milliseconds} | header.get("mr_sequence", {})
    for key, value in sequence.items():
        file.header[key] = value
    nibabel.save(file, path)


def _storable(values: np.ndarray) -> np.ndarray:
    """In one of the format's four types."""
    if values.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    dtype = next((kind for kind in (np.uint8, np.int16) if np.can_cast(values.dtype, kind)), np.int32)
    if not np.array_equal(stored := values.astype(dtype, copy=False), values):
        raise InputError("This format holds no whole numbers beyond 32 bits. Use .nii.gz.")
    return stored
