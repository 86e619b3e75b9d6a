"""TIFF pictures and stacks. A stack's world is (x, y, z) = (column, row, page), in pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageSequence
import tifffile

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.atomic import buffered
from diffeo.io.images.pictures import rows_first, upright_values, without_opaque_alpha
from diffeo.io.reading import Options, check_size, check_stored, listed


def read(path: Path, options: Options) -> list[Data]:
    with tifffile.TiffFile(path) as file:
        parts = [level for part in file.series for level in part.levels if not level.keyframe.is_reduced]
        if len({(part.shape, part.dtype) for part in parts}) != 1:
            sizes = listed([f"{part.keyframe.shape} {part.dtype}" for part in parts])
            raise InputError(f"Its pages differ in size ({sizes}), so they are no volume. Save them apart.")
        page = parts[0].keyframe
        needed = check_size((len(parts), *parts[0].shape), parts[0].dtype.itemsize)
        if page.compression == tifffile.COMPRESSION.NONE and page.bitspersample >= 8:
            check_stored(needed // 2, path.stat().st_size)  # Samples of 12 bits are packed.
        if _needs_pillow(page):
            values, axes = _decoded_by_pillow(path)
        else:
            values, axes = np.stack([part.asarray() for part in parts]), "Z" + parts[0].axes
        values = _space_then_channels(values, axes)
        if values.ndim == 3 and page.extrasamples[:1] in [(1,), (2,)] and values.dtype.kind == "u":
            values = np.atleast_3d(without_opaque_alpha(values))
        grid = Grid.picture(values.shape[:2]) if values.ndim == 3 else _stack(values.shape[:3], _depth(file))
    return [Image(values[..., 0], grid) if values.shape[-1] == 1 else Image(values, grid, -1)]


def write(path: Path, items: Sequence[Image]) -> None:
    image = items[0]
    if image.ndim == 1:
        raise InputError("TIFF holds no signals. Use .csv or .npy.")
    values = rows_first(image)[..., None] if image.channel_axis is None else rows_first(image)
    several = image.n_channels > 1
    metadata: dict[str, Any] = {"axes": "ZYX"[-image.ndim :] + "S" * several}
    if image.ndim == 3:
        metadata["spacing"] = image.grid.spacing[0] / image.grid.spacing[2]
    with buffered(path) as stream:
        tifffile.imwrite(
            stream,
            values if several else values[..., 0],
            photometric="rgb" if image.n_channels == 3 else "minisblack",
            planarconfig="contig" if several else None,
            metadata=metadata,
        )


def _needs_pillow(page: Any) -> bool:
    """tifffile leaves palettes and orientation to its caller, and has no LZW or JPEG decoder of its own."""
    plain = page.photometric in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)
    decodable = page.compression in tifffile.TIFF.DECOMPRESSORS
    return not (plain and decodable and page.tags.valueof("Orientation", 1) == 1)


def _decoded_by_pillow(path: Path) -> tuple[np.ndarray, str]:
    with path.open("rb") as stream, PIL.Image.open(stream) as file:
        pages = [
            without_opaque_alpha(upright_values(page.copy())) for page in PIL.ImageSequence.Iterator(file)
        ]
    return np.stack(pages), "ZYXS"[: pages[0].ndim + 1]


def _space_then_channels(values: np.ndarray, axes: str) -> np.ndarray:
    """`([pages,] rows, columns, channels)`, from an array whose axes are named by letters."""
    pages = [k for k, letter in enumerate(axes) if letter not in "YXCS" and values.shape[k] > 1]
    if len(pages) > 1:
        raise InputError(f"It has the axes {axes[1:]} of sizes {values.shape[1:]}. Save one volume a file.")
    space = [*pages, axes.index("Y"), axes.index("X")]
    return np.moveaxis(values, space, range(len(space))).reshape(*[values.shape[k] for k in space], -1)


def _depth(file: Any) -> float:
    """The distance between pages in pixels, as ImageJ records it."""
    metadata = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    return abs(metadata["spacing"]) * file.pages.first.resolution[0] if metadata.get("spacing") else 1.0


def _stack(shape: Sequence[int], depth: float) -> Grid:
    return Grid(shape, np.diag([depth, 1, 1, 1])[[2, 1, 0, 3]], frame="picture")
