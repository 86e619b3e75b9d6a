"""PNG, JPEG and the other formats of Pillow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageFile
import PIL.ImageOps

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.errors import InputError, LimitError
from diffeo.io.arrays import channels_last
from diffeo.io.reading import Options, check_stored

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
        values = upright_values(picture)
    if stored_as in _LOW_BYTES:
        values = _with_low_bytes(path, values, *_LOW_BYTES[stored_as])
    return [Image.picture(without_opaque_alpha(values))]


def write(path: Path, items: Sequence[Image]) -> None:
    image = items[0]
    if image.ndim != 2 or image.n_channels > 4:
        raise InputError(
            f"A picture is 2D with at most 4 channels, unlike {image}. Use .nii.gz, .tif or .npy."
        )
    values = _whole_numbers(rows_first(image))
    values = values.reshape(values.shape[:2]) if image.n_channels == 1 else values
    suffix = path.suffix.lower()
    if values.dtype == np.uint16 and (values.ndim == 3 or suffix not in (".png", ".pgm")):
        raise InputError("Values above 255 do not fit this format. Use .tif, or .png for grey.")
    if image.n_channels in (2, 4) and suffix not in (".png", ".webp"):
        raise InputError("This format has no alpha channel. Use .png or .tif.")
    PIL.Image.fromarray(values).save(path, **_SAVING)


def rows_first(image: Image) -> np.ndarray:
    """The values with y down the rows. A medical file's slice usually has x along its first axis."""
    values, affine = channels_last(image), np.abs(image.grid.affine)
    turned = image.grid.frame == "lps" and image.ndim == 2 and affine[0, 0] > affine[1, 0]
    return values.swapaxes(0, 1) if turned else values


def upright_values(picture: PIL.Image.Image) -> np.ndarray:
    """Grey levels or colours as a viewer shows them: turned as EXIF says, with palettes looked up."""
    PIL.ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode in _PLAIN_MODES:
        values = np.array(picture)
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    colours = np.array(picture.convert("RGBA"))
    return colours[..., [0, 3]] if (colours[..., :3] == colours[..., :1]).all() else colours


def without_opaque_alpha(values: np.ndarray) -> np.ndarray:
    """Drop an alpha channel that hides nothing, so that the picture matches those saved without one."""
    if (
        values.ndim == 3
        and values.shape[2] in (2, 4)
        and (values[..., -1] == np.iinfo(values.dtype).max).all()
    ):
        return np.ascontiguousarray(values[..., 0] if values.shape[2] == 2 else values[..., :3])
    return values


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
        low = upright_values(picture)[..., channels]
    return (high[..., [0, 3]] if len(channels) == 2 else high).astype(np.uint16) << 8 | low


def _whole_numbers(values: np.ndarray) -> np.ndarray:
    """8- or 16-bit levels. Floats from 0 to 1 are stretched, and interpolation's overshoot is clipped."""
    if values.dtype in (np.uint8, np.uint16):
        return values
    low, high = float(values.min()), float(values.max())
    fractional = values.dtype.kind == "f" and bool((values != np.rint(values)).any())
    slack = 0.25 * fractional
    if values.dtype.kind in "bf" and -slack <= low and high <= 1 + slack:
        return np.rint(np.clip(values, 0, 1) * 255.0).astype(np.uint8)
    for dtype in (np.uint8, np.uint16):
        top = np.iinfo(dtype).max
        if -slack * high <= low and high <= top * (1 + slack) and not (fractional and high < 16):
            return np.clip(np.rint(values), 0, top).astype(dtype)
    raise InputError(f"Values from {low:g} to {high:g} would be lost as grey levels. Use .tif or .npy.")
