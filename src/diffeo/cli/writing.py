"""Which format a result takes: its input's, where that can hold it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import files
from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io import formats
from diffeo.io.spreadsheet import write_table

_LOSSY = (".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".pbm", ".pgm", ".ppm")
_IN_ONE_FILE = {
    ".hdr": ".nii",
    ".img": ".nii",
    ".hdr.gz": ".nii.gz",
    ".img.gz": ".nii.gz",
    ".mhd": ".mha",
    ".nhdr": ".nrrd",
}


def suffix_like(model: Path | None) -> str:
    """The suffix that a result made from the file `model` takes, if it can."""
    suffix = formats.suffix_of(model) if model else ""
    return ".png" if suffix in _LOSSY else _IN_ONE_FILE.get(suffix, suffix)


def write_like(
    stem: Path, data: Data | list[Data], model: Path | None = None, is_same_file: bool = False
) -> Path:
    """Write data in the format of the file that it was made from, or in a near one that can hold it.

    If it `is_same_file` with moved points, then a near format would lose what its own refuses to hold.
    """
    suffix = suffix_like(model)
    own = "" if suffix and stem.name.lower().endswith(suffix) else suffix  # As lh.white has its own.
    first, entry = data[0] if isinstance(data, list) else data, formats.BY_SUFFIX.get(suffix)
    is_bound = is_same_file and isinstance(first, Shape) and first.header and entry and entry.writes
    ends = (own,) if is_bound else (own, *_usual_suffixes(data), ".diffeo")
    *choices, last = (stem.with_name(stem.name + end) for end in ends)
    for path in choices:
        with suppress(InputError):
            files.write(path, data)
            return path
    files.write(last, data)
    return last


def write_map(stem: Path, values: Any, data: Data) -> None:
    """Write an image of exact numbers, or a number for each point of a shape."""
    if isinstance(data, Shape):
        labels = data.labels or range(1, len(values) + 1)
        rows = zip(labels, *data.points.T, values, strict=True)
        write_table(stem.with_suffix(".csv"), ["label", *"xyz"[: data.ndim], stem.name], rows)
    else:
        write_like(stem, values, stem.with_suffix(".tif") if values.grid.frame == "picture" else None)


def in_type_of(image: Any, original: Any) -> Any:
    """A warped picture in its original's whole numbers, so that its levels keep their meaning."""
    if isinstance(image, Shape) or original.grid.frame != "picture" or original.array.dtype.kind not in "iu":
        return image
    if image.array.dtype == original.array.dtype:
        return image
    held = np.iinfo(original.array.dtype)
    levels = np.clip(np.rint(image.array), held.min, held.max)
    return image.replace(array=np.nan_to_num(levels).astype(original.array.dtype))


def _usual_suffixes(data: Data | list[Data]) -> tuple[str, ...]:
    if isinstance(data, list):
        return (".csv",)
    if isinstance(data, Shape):
        return (".csv" if data.cells is None else ".obj",)
    if data.ndim == 1:
        return (".csv",)
    return {"picture": (".png", ".tif"), "lps": (".nii.gz",), "plain": (".npy",)}[data.grid.frame]
