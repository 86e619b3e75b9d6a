"""TIFF pictures and stacks. A stack's world is (x, y, z) = (column, row, page), in pixels."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.atomic import buffered
from diffeo.io.images import tiff_colours
from diffeo.io.images.pictures import TURNED, rows_first
from diffeo.io.images.tiff_calibration import TAG_UNITS, calibration_options, read_calibration
from diffeo.io.images.units import millimetres
from diffeo.io.reading import Options, check_size, check_stored, listed

_AXES = "TCZYXS"  # Times, channels, pages, rows, columns, and a pixel's samples.
_DIALECT_AXES = "TZCYXS"  # ImageJ's order, which OME takes too.
_EXTRAS = ("label", "macro", "thumbnail", "overview")  # What slide scanners add.


def read(path: Path, options: Options) -> list[Data]:
    with tifffile.TiffFile(path) as file:
        parts = _full_size_parts(file)
        page = parts[0].keyframe
        needed = check_size((len(parts), *parts[0].shape), parts[0].dtype.itemsize)
        if page.compression == tifffile.COMPRESSION.NONE and page.bitspersample >= 8 and not file.is_ome:
            check_stored(needed // 2, path.stat().st_size)  # Samples of 12 bits are packed.
        values = _in_order(np.stack([part.asarray() for part in parts]), "Z" + parts[0].axes)
        header, world, depth = read_calibration(file)
        values, colours = tiff_colours.shown(values, page, file.is_imagej)
        orientation = int(page.tags.valueof("Orientation", 1))
        world |= _as_itk_reads(page, orientation, values.shape, depth)
    values, (times, channels, pages) = _upright(values, orientation), values.shape[:3]
    if orientation > 4 and "pixel_size" in world:
        world["pixel_size"] = world["pixel_size"][::-1]
    header |= colours | {"channel_shape": (times, channels, values.shape[-1])}
    values = values.transpose(2, 3, 4, 0, 1, 5).reshape(*values.shape[2:5], -1)
    if pages == 1:
        values, grid = values[0], Grid.picture(values.shape[1:3]).replace(header=world)
    else:
        grid = Grid(values.shape[:3], np.diag([depth, 1, 1, 1])[[2, 1, 0, 3]], frame="picture", header=world)
    several = values.shape[-1] > 1
    return [Image(values if several else values[..., 0], grid, -1 if several else None, header=header)]


def write(path: Path, items: Sequence[Image]) -> None:
    image = items[0]
    if image.ndim == 1:
        raise InputError("TIFF holds no signals. Use .csv or .npy.")
    values = rows_first(image)[..., None] if image.channel_axis is None else rows_first(image)
    layout = image.header.get("channel_shape", ())
    layout = layout if layout and math.prod(layout) == image.n_channels else (1, 1, image.n_channels)
    values = values.reshape(-1, *values.shape[-3:-1], *layout).transpose(3, 0, 4, 1, 2, 5)
    values, options = tiff_colours.stored(image, values)
    dialect = _dialect(path, image, values, options["photometric"])
    axes = "".join(
        letter for letter, n in zip(_DIALECT_AXES, values.shape, strict=True) if n > 1 or letter in "YX"
    )
    calibration, metadata = calibration_options(image, dialect, axes)
    if dialect == "imagej" and "lookup_table" in image.header:
        options |= {"photometric": None, "colormap": image.header["lookup_table"]}
    with buffered(path) as stream:
        tifffile.imwrite(
            stream,
            values.reshape([values.shape[_DIALECT_AXES.index(letter)] for letter in axes]),
            planarconfig="contig" if "S" in axes else None,
            metadata=metadata | {"axes": axes},
            imagej=dialect == "imagej",
            ome=dialect == "ome",
            **options | calibration,
        )


def _full_size_parts(file: Any) -> list[Any]:
    """The series that make up the image: all of them where pages were saved one by one, and else one."""
    series = [part for part in file.series if part.name.lower() not in _EXTRAS] or file.series[:1]
    if (file.is_imagej and series[0].kind == "generic") or any(page is None for page in series[0].pages):
        raise InputError("It lacks pages that its header lists. It is truncated, or one of several files.")
    if file.is_ome and len(series) > 1:
        raise InputError(f"It holds {len(series)} separate images. Save them apart.")
    is_plain = series[0].kind in ("generic", "shaped", "uniform")
    # tifffile takes any page of half the size for a level of a pyramid.
    others = [
        level for part in series for level in part.levels[1:] if is_plain and not level.keyframe.is_tiled
    ]
    parts = [part for part in series + others if not (part.keyframe.is_reduced or part.keyframe.is_mask)]
    parts = [part for part in parts if not part.keyframe.is_subifd] or series[:1]
    if len({(part.shape, part.dtype) for part in parts}) != 1:
        sizes = listed([f"{part.keyframe.shape} {part.dtype}" for part in parts])
        raise InputError(f"Its pages differ in size ({sizes}), so they are no volume. Save them apart.")
    return parts


def _in_order(values: np.ndarray, axes: str) -> np.ndarray:
    """With all of `_AXES`. An axis whose letter says nothing else counts pages."""
    long = [k for k, letter in enumerate(axes) if values.shape[k] > 1 or letter in "YX"]
    letters = [axes[k] if axes[k] in _AXES else "Z" for k in long]
    if len(set(letters)) < len(letters):
        raise InputError(f"It has the axes {axes[1:]} of sizes {values.shape[1:]}. Save one volume a file.")
    missing = [letter for letter in _AXES if letter not in letters]
    values = values.reshape(*[values.shape[k] for k in long], *[1] * len(missing))
    return values.transpose([(letters + missing).index(letter) for letter in _AXES])


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(3, 4) if orientation > 4 else values
    return np.flip(values, {2: (4,), 3: (3, 4), 4: (3,), 6: (4,), 7: (3, 4), 8: (3,)}.get(orientation, ()))


def _as_itk_reads(page: Any, orientation: int, shape: tuple[int, ...], depth: float) -> dict[str, Any]:
    """ITK takes a resolution in inches or centimetres for millimetres, and every page for a slice."""
    if orientation != 1:
        return {"itk_world": TURNED}
    if shape[0] * shape[1] > 1:
        return {"itk_world": "ITK takes a TIFF's channels and times for slices"}
    unit = millimetres(TAG_UNITS.get(page.resolutionunit, "")) if "XResolution" in page.tags else None
    sizes = [unit / density if unit and density > 0 else 1.0 for density in page.resolution]
    sizes += [1 / depth] * (shape[2] > 1)
    return {} if set(sizes) == {1} else {"itk_world": np.diag([*sizes, 1.0])}


def _dialect(path: Path, image: Image, values: np.ndarray, photometric: str) -> str:
    """The file's own, if it can hold the values. Else ImageJ's for what plain TIFF has no place for."""
    kind, samples, header = values.dtype.str[1:], values.shape[-1], image.header
    wants_ome = "ome_channels" in header or path.stem.lower().endswith(".ome")
    unit = image.grid.header.get("unit", "inch")
    is_described = "imagej" in header or unit not in ("inch", "cm") or np.ptp(image.grid.spacing) > 0
    fits_imagej = (kind in ("u1", "u2", "f4") and samples == 1) or (kind, samples, photometric) == (
        "u1",
        3,
        "rgb",
    )
    if not wants_ome and is_described and fits_imagej and photometric != "palette":
        return "imagej"
    return "ome" if wants_ome and kind not in ("i8", "u8", "f2") else "plain"
