"""The frames of one DICOM file, each with its own place and its own scale of values."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

from diffeo.errors import InputError
from diffeo.io.images.dicom_codecs import plugin_for
from diffeo.io.reading import check_size

# What tells frames at one place apart, by falling rank.
_ORDER = (
    ("SegmentIdentificationSequence", "ReferencedSegmentNumber"),
    ("FrameContentSequence", "TemporalPositionIndex"),
    ("FrameContentSequence", "TemporalPositionIdentifier"),
    ("MREchoSequence", "EffectiveEchoTime"),
    ("MREchoSequence", "EchoTime"),
    ("MREchoSequence", "EchoNumbers"),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime"),
    ("CardiacSynchronizationSequence", "TriggerTime"),
    ("FrameContentSequence", "AcquisitionNumber"),
    ("FrameContentSequence", "InstanceNumber"),
)
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_SCANS = ("CT", "MR", "PT", "NM", "RTDOSE")


@dataclass(frozen=True)
class Frame:
    stored: np.ndarray  # (rows, columns, samples)
    slope: float
    intercept: float
    steps: np.ndarray  # (3, 3): to the next column, the next row and the next slice
    position: np.ndarray
    order: tuple[float, ...]
    instance: str
    is_placed: bool
    is_scan: bool


def open_dicom(path: Path) -> Any:
    """Old files have no preamble, and their syntax is then the default one."""
    file = pydicom.dcmread(path, force=True)
    if not any(keyword in file for keyword in _PIXELS):
        raise InputError("It holds no image. It may be truncated, or a plan or a report.")
    if not file.file_meta.get("TransferSyntaxUID"):
        file.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    if "MOSAIC" in (file.get("ImageType") or ()):
        raise InputError("It is a Siemens mosaic, with many slices in one picture. Convert it to NIfTI.")
    return file


def shape_of(file: Any) -> tuple[int, int, int, int]:
    return int(file.get("NumberOfFrames") or 1), file.Rows, file.Columns, file.get("SamplesPerPixel") or 1


def frames_of(file: Any) -> Iterator[Frame]:
    stored, own_groups = _stored_values(file), file.get("PerFrameFunctionalGroupsSequence")
    if own_groups and len(own_groups) < len(stored):
        raise InputError(f"It has {len(stored)} frames, but describes {len(own_groups)}. It is damaged.")
    for k, values in enumerate(stored):
        tags = _Tags(file, own_groups[k] if own_groups else None)
        steps, position = _place(tags, k)
        slope = tags.get("PixelValueTransformationSequence", "RescaleSlope") or file.get("DoseGridScaling")
        yield Frame(
            values,
            float(slope or 1),
            float(tags.get("PixelValueTransformationSequence", "RescaleIntercept") or 0),
            steps,
            position,
            tuple(float(np.ravel(tags.get(*key) or 0)[0]) for key in _ORDER),
            f"{file.get('SOPInstanceUID') or id(file)}/{k}",
            tags.get("PlanePositionSequence", "ImagePositionPatient") is not None,
            file.get("Modality") in _SCANS,
        )


class _Tags:
    """A frame's attributes: its own, else those that all frames share, else the file's."""

    def __init__(self, file: Any, own: Any) -> None:
        self.file, self.own = file, own
        self._groups = [*([own] if own else []), *(file.get("SharedFunctionalGroupsSequence") or ())]
        # Nuclear medicine keeps its geometry with the detector.
        self._others = [file, *(file.get("DetectorInformationSequence") or ())[:1]]

    def get(self, group: str, keyword: str) -> Any:
        items = [item for groups in self._groups for item in groups.get(group) or ()] + self._others
        return next((value for item in items if (value := item.get(keyword)) not in (None, "")), None)


def _place(tags: _Tags, index: int) -> tuple[np.ndarray, np.ndarray]:
    directions = np.array(
        tags.get("PlaneOrientationSequence", "ImageOrientationPatient") or np.eye(2, 3), float
    )
    across, down = directions.reshape(2, 3)

    def measure(*keywords: str) -> Any:
        return next(filter(None, (tags.get("PixelMeasuresSequence", keyword) for keyword in keywords)), None)

    spacing = measure("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing")
    height, width = np.array(spacing or _ultrasound_spacing(tags.file), float)
    depth, normal = float(measure("SpacingBetweenSlices", "SliceThickness") or 1), np.cross(across, down)
    position = np.array(tags.get("PlanePositionSequence", "ImagePositionPatient") or (0, 0, 0), float)
    if offsets := tags.file.get("GridFrameOffsetVector"):
        position += normal * float(np.ravel(offsets)[index] - np.ravel(offsets)[0])
    elif not (tags.own and "PlanePositionSequence" in tags.own) and "FrameTime" not in tags.file:
        position += normal * depth * index
    return np.column_stack([across * (width or 1), down * (height or 1), normal * depth]), position


def _ultrasound_spacing(file: Any) -> tuple[float, float]:
    for region in file.get("SequenceOfUltrasoundRegions") or ():
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == 3:  # Centimetres
            return 10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX)
    return 1.0, 1.0


def _stored_values(file: Any) -> np.ndarray:
    """`(frames, rows, columns, samples)`, with tables looked up and black at the low end."""
    shape = shape_of(file)
    check_size(shape, 8)
    values = pixel_array(file, decoding_plugin=plugin_for(file.file_meta.TransferSyntaxUID))
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, file)
    elif file.get("ModalityLUTSequence"):
        values = apply_modality_lut(values, file)
    elif file.PhotometricInterpretation == "MONOCHROME1" and values.dtype.kind in "iu":
        values = ~values if values.dtype.kind == "i" else 2**file.BitsStored - 1 - values
    return values.reshape(*shape[:3], -1)
