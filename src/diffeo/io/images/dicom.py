"""DICOM: one file, or a folder that holds one series of slices."""

import locale
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from diffeo.data.coerce import Data
from diffeo.errors import InputError
from diffeo.extras import require
from diffeo.io.formats import is_dicom
from diffeo.io.images.itk import checked_header, from_itk
from diffeo.io.reading import Options, check_size, listed

# The share of the distance between slices by which one may be out of place.
_UNEVENNESS = 0.05


@contextmanager
def _keeping_locale() -> Iterator[None]:
    """ITK's DICOM reader leaves the process in the C locale, where Python's text files are ASCII."""
    usual = locale.setlocale(locale.LC_ALL)
    try:
        yield
    finally:
        locale.setlocale(locale.LC_ALL, usual)


@_keeping_locale()
def read(path: Path, options: Options) -> list[Data]:
    files = _series(path) if path.is_dir() else [path]
    if len(files) == 1:
        return [from_itk(checked_header(files[0]).Execute())]
    headers = [checked_header(file) for file in files]
    check_size((len(files), *headers[0].GetSize()), 1)
    step = _step(np.array([header.GetOrigin() for header in headers]))
    image = from_itk(require("SimpleITK", "itk").ReadImage([str(file) for file in files]))
    # ITK assumes that slices are stacked along their normal. With a tilted gantry they are not.
    affine = image.grid.affine.copy()
    affine[:3, 2] = step
    return [image.replace(grid=image.grid.replace(affine=affine))]


def _series(folder: Path) -> list[Path]:
    """The slices, in their order in space."""
    present = {file.name for file in folder.iterdir() if is_dicom(file)}
    if not present:
        raise InputError("It is a folder, and holds no DICOM series. Name a file, or use diffeo.read_many.")
    reader = require("SimpleITK", "itk").ImageSeriesReader
    found = reader.GetGDCMSeriesIDs(str(folder))
    if len(found) != 1:
        raise InputError(f"It holds {len(found)} DICOM series. Give each series a folder of its own.")
    files = [Path(name) for name in reader.GetGDCMSeriesFileNames(str(folder), found[0])]
    if unread := sorted(present - {file.name for file in files}):
        raise InputError(f"{listed(unread)} are damaged, or no slices of the series. Restore or move them.")
    return files


def _step(positions: np.ndarray) -> np.ndarray:
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    steps = np.diff(positions, axis=0)
    if not step.any() or np.abs(steps - step).max() > _UNEVENNESS * np.linalg.norm(step):
        gaps = np.linalg.norm(steps, axis=1)
        raise InputError(
            f"Its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some are missing or repeated. "
            "Complete the series, or convert it to NIfTI."
        )
    return step
