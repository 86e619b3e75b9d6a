"""NIfTI-1, NIfTI-2 and Analyze."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS, medical_image, medical_layout
from diffeo.io.reading import Options, check_size, check_stored

# NIfTI's intents for vectors. ITK keeps the first in LPS, and the second in RAS.
VECTOR, DISPLACEMENT = 1007, 1006
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the codes of metres and micrometres.

_log = logging.getLogger(__name__)


def read(path: Path, options: Options) -> list[Data]:
    file: Any = nibabel.load(path, mmap=False)
    stored = Path(file.file_map["image"].filename)
    needed = check_size(file.shape, file.get_data_dtype().itemsize)
    check_stored(needed, stored.stat().st_size, compressed=stored.suffix.lower() == ".gz")
    if sum(n > 1 for n in file.shape[3:]) > 1:
        raise InputError(f"Its shape is {file.shape}. An image has three axes, and one more for channels.")
    values = np.asarray(file.dataobj)
    if values.dtype.names:
        values = structured_to_unstructured(values)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    values = values.reshape(*(*file.shape, 1, 1)[:3], -1)
    if intent(path, file) == DISPLACEMENT and values.shape[-1] in (2, 3):
        values = values * RAS_TO_LPS.diagonal()[: values.shape[-1]].astype(np.float32)
    return [medical_image(values, _affine(path, file.header))]


def write(path: Path, items: Sequence[Image], vectors: bool = False) -> None:
    values, affine = medical_layout(items[0])
    if vectors:
        values = values[:, :, :, None]
    elif values.shape[-1] == 1:
        values = values.reshape(values.shape[: items[0].ndim])
    kind = nibabel.Nifti1Image if max(values.shape) < 2**15 else nibabel.Nifti2Image
    file = kind(values, None, dtype=values.dtype)
    file.set_sform(RAS_TO_LPS @ affine, "scanner")
    file.set_qform(RAS_TO_LPS @ affine, "scanner")
    file.header.set_xyzt_units("mm")
    file.header.set_intent(VECTOR if vectors else 0)
    nibabel.save(file, path)


def intent(path: Path, file: Any = None) -> int:
    """What the header says the values mean."""
    file = file or nibabel.load(path)
    return int(file.header.get("intent_code", 0))


def _affine(path: Path, header: Any) -> np.ndarray:
    """The sform, else the qform, else voxel sizes along L, P and S, as ITK reads a bare header."""
    sform, qform = header.get("sform_code", 0), header.get("qform_code", 0)
    if sform and qform and not np.allclose(header.get_sform(), header.get_qform(), atol=0.01):
        _log.info("%s: the sform and the qform differ. The sform is used.", path)
    affine = (
        RAS_TO_LPS @ header.get_best_affine() if sform or qform else np.diag([*header["pixdim"][1:4], 1.0])
    )
    affine[:3] *= _MILLIMETRES.get(int(header.get("xyzt_units", 0)) % 8, 1.0)
    return affine
