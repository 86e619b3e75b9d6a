"""PNG, JPEG and the other formats of Pillow."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps
from PIL.PngImagePlugin import putchunk

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError, LimitError
from diffeo.io.arrays import channels_last
from diffeo.io.images import palettes
from diffeo.io.images.units import millimetres
from diffeo.io.reading import Options, check_stored

TURNED = "ITK does not turn a picture upright as its orientation tag says"

_ORIENTATION = 0x0112
_AFTER_PNG_HEADER = 33
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM", "TIFF")
_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")
# JPEG's quality; then WebP's and PNG's quick settings. Their defaults take many times as long, for little.
_SAVING: dict[str, Any] = {"quality": 95, "lossless": True, "method": 0, "compress_level": 1}
# Pillow keeps only the high bytes of 16-bit colour. These decoder modes and channels give the low ones.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2, 3]),
    "LA;16B": ("RGBA", [1, 3]),
}


def read(path: Path, options: Options) -> list[Data]:
    with _opened(path) as picture:
        # A camera's MPO file is a JPEG with a preview attached.
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:
            raise InputError("It is an animation. Save its frames as separate pictures, or as a TIFF stack.")
        stored_as = picture.tile[0].args if picture.format == "PNG" else None
        world = _world(path, picture)
        values, header = _upright_values(picture)
    if stored_as in _LOW_BYTES:
        values = _with_low_bytes(path, values, *_LOW_BYTES[stored_as])
    values = without_opaque_alpha(np.atleast_3d(values))
    header |= {"alpha": "unassalpha"} if values.shape[2] in (2, 4) else {}
    header |= {"bits": 16} if values.dtype == np.uint16 else {}
    image = Image.picture(values if values.shape[2] > 1 else values[..., 0])
    return [image.replace(grid=image.grid.replace(header=world), header=header)]


def write(path: Path, items: Sequence[Image]) -> None:
    image = items[0]
    if image.ndim != 2 or image.n_channels > 4:
        raise InputError(
            f"A picture is 2D with at most 4 channels, unlike {image}. Use .nii.gz, .tif or .npy."
        )
    values = _whole_numbers(rows_first(image), image.header.get("bits", 8))
    values = values.reshape(values.shape[:2]) if image.n_channels == 1 else values
    suffix = path.suffix.lower()
    if suffix in (".png", ".gif", ".bmp") and (picture := _with_palette(image, values, suffix)):
        picture.save(path, **_SAVING, **_carried(image), optimize=False)
    elif values.dtype == np.uint16 and (values.ndim == 3 or suffix not in (".png", ".pgm")):
        raise InputError("Values above 255 do not fit this format. Use .tif, or .png for grey.")
    elif image.n_channels in (2, 4) and suffix not in (".png", ".webp"):
        raise InputError("This format has no alpha channel. Use .png or .tif.")
    else:
        PIL.Image.fromarray(values).save(path, **_SAVING, **_carried(image))
    if suffix == ".png":
        _add_physical_scale(path, image.grid)


def rows_first(image: Image) -> np.ndarray:
    """The values with y down the rows."""
    return channels_last(image).swapaxes(0, 1) if is_turned(image.grid) else channels_last(image)


def is_turned(grid: Grid) -> bool:
    """A medical file's slice usually has x along its first axis."""
    return grid.frame == "lps" and grid.ndim == 2 and abs(grid.affine[0, 0]) > abs(grid.affine[1, 0])


def profile_for(image: Image) -> bytes | None:
    """The image's colour profile, unless it describes the channels from which RGB was made."""
    profile = bytes(image.header.get("icc_profile", b""))
    return profile if profile and profile[16:20] not in (b"CMYK", b"Lab ") else None


def without_opaque_alpha(values: np.ndarray) -> np.ndarray:
    """Drop an alpha channel that hides nothing, so that the picture matches those saved without one."""
    if values.shape[-1] in (2, 4) and (values[..., -1] == np.iinfo(values.dtype).max).all():
        return np.ascontiguousarray(values[..., :-1])
    return values


def _upright_values(picture: PIL.Image.Image) -> tuple[np.ndarray, dict[str, Any]]:
    """Grey levels or colours as a viewer shows them, turned as EXIF says; and their header."""
    PIL.ImageOps.exif_transpose(picture, in_place=True)
    profile = picture.info.get("icc_profile")
    header = {"icc_profile": np.frombuffer(profile, np.uint8)} if profile else {}
    if picture.mode in _PLAIN_MODES:
        values = np.array(picture)
        return values.astype(values.dtype.newbyteorder("="), copy=False), header
    if picture.mode == "P":
        indices = np.array(picture)
        swatch = picture.resize((max(len(picture.getpalette() or ()) // 3, int(indices.max()) + 1), 1))
        swatch.frombytes(bytes(range(swatch.width)))
        values, facts = palettes.looked_up(indices, np.array(swatch.convert("RGBA"))[0])
        return values, header | facts
    colours = np.array(picture.convert("RGBA"))
    return colours[..., [0, 3]] if (colours[..., :3] == colours[..., :1]).all() else colours, header


def _world(path: Path, picture: PIL.Image.Image) -> dict[str, Any]:
    """The size of a pixel in print, and where ITK puts the picture."""
    world: dict[str, Any] = {}
    orientation, dpi = picture.getexif().get(_ORIENTATION, 1), picture.info.get("dpi", (0, 0))
    if min(dpi) > 0:
        sizes = 1 / float(dpi[0]), 1 / float(dpi[1])
        world = {"pixel_size": sizes[::-1] if orientation in (5, 6, 7, 8) else sizes, "unit": "inch"}
    if orientation in range(2, 9):
        world["itk_world"] = TURNED
    elif world and picture.info.get("jfif_unit") in (1, 2):
        world["itk_world"] = np.diag([*np.multiply(world["pixel_size"], 25.4), 1])
    elif picture.format == "PNG" and (spacing := _physical_scale(path)):
        world["itk_world"] = np.diag([*spacing, 1])
    return world


def _physical_scale(path: Path) -> list[float]:
    """PNG's sCAL chunk, which Pillow passes over. ITK keeps its spacing there."""
    with path.open("rb") as stream:
        start = stream.read(4096).partition(b"IDAT")[0]
    found = re.search(rb"\0\0\0(.)sCAL[\1\2](.*)", start, re.DOTALL)
    return [float(size) for size in found[2][: found[1][0] - 1].split(b"\0")] if found else []


def _add_physical_scale(path: Path, grid: Grid) -> None:
    """So that ITK puts a PNG where it puts the picture whose grid it has. Pillow cannot write the chunk."""
    world = grid.header.get("itk_world")
    if grid.frame != "picture" or not isinstance(world, np.ndarray) or np.allclose(world[:2, :2], np.eye(2)):
        return
    content, sizes = path.read_bytes(), world.diagonal()[:2] * grid.spacing[::-1]
    with path.open("wb") as stream:
        stream.write(content[:_AFTER_PNG_HEADER])
        putchunk(stream, b"sCAL", b"\1%.9g\0%.9g" % tuple(sizes))
        stream.write(content[_AFTER_PNG_HEADER:])


def _carried(image: Image) -> dict[str, Any]:
    """What the headers add to Pillow's arguments for saving."""
    world, carried = image.grid.header, dict[str, Any]()
    if profile := profile_for(image):
        carried["icc_profile"] = profile
    if length := millimetres(world.get("unit", "")):
        dpi = 25.4 / length / (image.grid.spacing[::-1] * world["pixel_size"])
        carried |= {"dpi": tuple(dpi.tolist())} if 1 <= dpi.min() <= dpi.max() < 2**16 else {}
    return carried


def _with_palette(image: Image, values: np.ndarray, suffix: str) -> PIL.Image.Image | None:
    indices = palettes.indexed(image, np.atleast_3d(values))
    if indices is None or indices.dtype != np.uint8 or (image.n_channels in (2, 4) and suffix != ".png"):
        return None
    picture, palette = PIL.Image.fromarray(indices), palettes.in_bytes(image.header["palette"])[:256]
    picture.putpalette(palette[:, :3].tobytes())
    if suffix == ".png" and (palette[:, 3] < 255).any():
        picture.info["transparency"] = palette[:, 3].tobytes()
    return picture


def _opened(path: Path) -> PIL.ImageFile.ImageFile:
    try:
        picture = PIL.Image.open(path, formats=_DECODERS)
    except PIL.Image.DecompressionBombError as error:
        raise LimitError(f"{str(error).split(',')[0]}. Shrink the picture, or save it as TIFF.") from error
    if picture.format == "PNG":  # At least a bit a pixel.
        check_stored(picture.width * picture.height // 8, path.stat().st_size, compressed=True)
    return picture


def _with_low_bytes(path: Path, high: np.ndarray, decoder_mode: str, channels: list[int]) -> np.ndarray:
    with _opened(path) as picture:
        picture.tile = [tile._replace(args=decoder_mode) for tile in picture.tile]
        low = _upright_values(picture)[0][..., channels]
    return (high[..., [0, 3]] if len(channels) == 2 else high).astype(np.uint16) << 8 | low


def _whole_numbers(values: np.ndarray, fewest_bits: int) -> np.ndarray:
    """8- or 16-bit levels. Floats from 0 to 1 are stretched, and interpolation's overshoot is clipped."""
    if values.dtype in (np.uint8, np.uint16):
        return values
    low, high = float(values.min()), float(values.max())
    fractional = values.dtype.kind == "f" and bool((values != np.rint(values)).any())
    slack = 0.25 * fractional
    if values.dtype.kind in "bf" and -slack <= low and high <= 1 + slack:
        return np.rint(np.clip(values, 0, 1) * 255.0).astype(np.uint8)
    for dtype in (np.uint8, np.uint16)[fewest_bits > 8 :]:
        top = np.iinfo(dtype).max
        if -slack * high <= low and high <= top * (1 + slack) and not (fractional and high < 16):
            return np.clip(np.rint(values), 0, top).astype(dtype)
    raise InputError(f"Values from {low:g} to {high:g} would be lost as grey levels. Use .tif or .npy.")
