"""NIfTI-1, NIfTI-2 and Analyze."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.labels import are_whole
from diffeo.errors import InputError
from diffeo.io.medical import RAS_TO_LPS, is_sheared, medical_image, medical_layout
from diffeo.io.reading import Options, check_size, check_stored

# NIfTI's intents for vectors. ITK keeps the first in LPS, and the second in RAS.
VECTOR, DISPLACEMENT = 1007, 1006
_LABELS = (1002, 1003)
# Statistics, labels and plain numbers. Vectors and tensors would have to turn with the image.
_TRUE_WHEN_MOVED = (*range(2, 25), 1001, *_LABELS, 1011, 2001, 2003, 2004, 2005)
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the codes of metres and micrometres.
_TIME_UNITS = {8: "sec", 16: "msec", 24: "usec", 32: "hz", 40: "ppm", 48: "rads"}
_SCANNER = 1

_log = logging.getLogger(__name__)


def read(path: Path, options: Options) -> list[Data]:
    file: Any = nibabel.load(path, mmap=False)
    values = voxels(file)
    if file.header.get("intent_code") == DISPLACEMENT and values.shape[-1] in (2, 3):
        values = values * RAS_TO_LPS.diagonal()[: values.shape[-1]].astype(np.float32)
    affine, world = _geometry(path, file)
    header = _meaning(file, values.shape[-1], 2 + (values.shape[2] > 1))
    return [medical_image(values, affine, header, world, 3 if len(file.shape) in (3, 4) else 2)]


def write(path: Path, items: Sequence[Image], vectors: bool = False) -> None:
    header, world = items[0].header, items[0].grid.header
    values, affine = medical_layout(items[0])
    code, parameters, name = (VECTOR, (), "") if vectors else header.get("intent", (0, (), ""))
    if header.get("packed_colours") and values.dtype == np.uint8 and values.shape[-1] in (3, 4):
        values = unstructured_to_structured(values, names=[*"RGBA"[: values.shape[-1]]])
    elif vectors or (header.get("fifth_axis") and values.shape[-1] > 1):
        values = values[:, :, :, None]
    elif values.shape[-1] == 1:
        values = values.reshape(values.shape[: world.get("axes", items[0].ndim)])
    kind = nibabel.Nifti1Image if max(values.shape) < 2**15 else nibabel.Nifti2Image
    file: Any = kind(values, None, dtype=values.dtype)
    sform, qform = world.get("space", (0, 0))
    file.set_sform(RAS_TO_LPS @ affine, sform or qform or _SCANNER)
    file.set_qform(RAS_TO_LPS @ world.get("qform", np.eye(4)) @ affine, qform if sform or qform else _SCANNER)
    _set_timing(file.header, header)
    if code not in _LABELS or are_whole(values, header.get("rounding", 0.0)):
        file.header["intent_code"], file.header["intent_name"] = code, name.encode("latin-1")
        for k, parameter in enumerate(parameters, start=1):
            file.header[f"intent_p{k}"] = parameter
    nibabel.save(file, path)


def voxels(file: Any) -> np.ndarray:
    """The `(i, j, k, channels)` values of one of nibabel's images, if they are within the limits."""
    stored = Path(file.file_map["image"].filename)
    needed = check_size(file.shape, file.get_data_dtype().itemsize)
    check_stored(needed, stored.stat().st_size, compressed=stored.suffix.lower() in (".gz", ".mgz"))
    if sum(n > 1 for n in file.shape[3:]) > 1:
        raise InputError(f"Its shape is {file.shape}. An image has three axes, and one more for channels.")
    values = np.asarray(file.dataobj)
    if values.dtype.names:
        values = structured_to_unstructured(values)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return values.reshape(*(*file.shape, 1, 1)[:3], -1)


def intent(file: Any) -> tuple[int, str]:
    """What the header says the values mean: a code and a name."""
    if "intent_code" not in file.header.keys():  # noqa: SIM118
        return 0, ""
    return int(file.header["intent_code"]), file.header["intent_name"].item().decode("latin-1")


def _meaning(file: Any, channels: int, ndim: int) -> dict[str, Any]:
    """What stays true of the values when they move. The timing of slices does not."""
    stored, (code, name) = file.header, intent(file)
    header: dict[str, Any] = {"time_step": float(stored["pixdim"][4])}
    if unit := _TIME_UNITS.get(int(stored.get("xyzt_units", 0)) & 56):
        header |= {"time_unit": unit, "time_offset": float(stored["toffset"])}
    # nibabel stretches floats over an integer type's range, so that the label 2 comes back as 1.99997.
    if file.get_data_dtype().kind in "iu" and abs(file.dataobj.slope) < 0.5:
        header["rounding"] = 0.55 * abs(float(file.dataobj.slope))  # Half a step, and the slope's own error.
    if file.get_data_dtype().names:
        header["packed_colours"] = True
    # ITK calls any channels a vector.
    if code in _TRUE_WHEN_MOVED or (code == VECTOR and channels != ndim):
        header["intent"] = code, tuple(float(stored[f"intent_p{k}"]) for k in (1, 2, 3)), name
        header["fifth_axis"] = len(file.shape) == 5
    return header | ({"labels": True} if code in _LABELS else {})


def _set_timing(stored: Any, header: Mapping[str, Any]) -> None:
    unit = header.get("time_unit")
    stored.set_xyzt_units("mm", unit if unit in _TIME_UNITS.values() else None)
    stored["pixdim"][4], stored["toffset"] = header.get("time_step", 1.0), header.get("time_offset", 0.0)


def _geometry(path: Path, file: Any) -> tuple[np.ndarray, dict[str, Any]]:
    """The sform, else the qform, else SPM's geometry, else voxel sizes along L, P and S, as in ITK."""
    stored = file.header
    sform, qform = int(stored.get("sform_code", 0)), int(stored.get("qform_code", 0))
    unit = np.diag([_MILLIMETRES.get(int(stored.get("xyzt_units", 0)) % 8, 1.0)] * 3 + [1.0])
    if "mat" in file.file_map and (Path(file.file_map["mat"].filename).is_file() or stored["origin"].any()):
        return RAS_TO_LPS @ file.affine, {"itk_world": "ITK ignores SPM's origin and its .mat file"}
    if not (sform or qform):
        return unit @ np.diag([*stored["pixdim"][1:4], 1.0]), {"space": (0, 0)}
    affine = unit @ RAS_TO_LPS @ stored.get_best_affine()
    world: dict[str, Any] = {"space": (sform, qform)}
    if not sform or np.linalg.det(affine) == 0:
        return affine, world
    # ITK takes an sform only for the scanner's space or for want of a qform, and never its voxel sizes.
    theirs = affine * [*unit[0, 0] * stored["pixdim"][1:4] / np.linalg.norm(affine[:, :3], axis=0), 1]
    if qform and not _coincide(other := unit @ RAS_TO_LPS @ stored.get_qform(), affine):
        _log.info("%s: the sform and the qform differ. The sform is used.", path)
        world["qform"] = other @ np.linalg.inv(affine)
        theirs = other if sform != _SCANNER or is_sheared(affine) else theirs
    if is_sheared(theirs):
        world["itk_world"] = "its sform is sheared, which ITK cannot read"
    elif not _coincide(theirs, affine):
        world["itk_world"] = theirs @ np.linalg.inv(affine)
    return affine, world


def _coincide(first: np.ndarray, second: np.ndarray) -> bool:
    """To a thousandth of a voxel for each step, and for the origin."""
    return np.allclose(np.linalg.solve(second, first), np.eye(4), atol=1e-3)
