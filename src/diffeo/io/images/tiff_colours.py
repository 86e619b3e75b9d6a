"""From a TIFF's stored samples to what a viewer shows, and back."""

from typing import Any

import numpy as np
import PIL.Image
from tifffile import COMPRESSION, PHOTOMETRIC

from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io.images import palettes
from diffeo.io.images.pictures import profile_for, without_opaque_alpha

_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.APERIO_JP2000_YCBC)  # These decode to RGB.
_ALPHA = {1: "assocalpha", 2: "unassalpha"}
_ICC_PROFILE = 34675


def shown(values: np.ndarray, page: Any, is_imagej: bool) -> tuple[np.ndarray, dict[str, Any]]:
    """Grey levels or RGB for `(..., samples)` values, and what their header must remember."""
    kind, profile = page.photometric, page.tags.valueof(_ICC_PROFILE)
    header: dict[str, Any] = {"icc_profile": np.frombuffer(profile, np.uint8)} if profile else {}
    if is_imagej and page.colormap is not None:  # ImageJ's tables only tint measurements.
        return values, header | {"lookup_table": page.colormap}
    if kind == PHOTOMETRIC.PALETTE:
        palette = np.column_stack([*page.colormap, np.full_like(page.colormap[0], 2**16 - 1)])
        values, facts = palettes.looked_up(values[..., 0].astype(np.uint16), palette)
        return values, header | facts
    if kind == PHOTOMETRIC.MINISWHITE and values.dtype.kind in "bu":
        inverted = ~values if values.dtype == bool else 2**page.bitspersample - 1 - values
        return inverted, header | {"is_inverted": True}
    if kind in _MODES and not (kind == PHOTOMETRIC.YCBCR and page.compression in _JPEG):
        return _as_rgb(values, _MODES[kind]), header
    if len(page.extrasamples) == 1 and page.extrasamples[0] in _ALPHA:
        header["alpha"] = _ALPHA[page.extrasamples[0]]
        values = without_opaque_alpha(values) if values.dtype.kind == "u" else values
    return values, header | {"is_rgb": kind in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)}


def stored(image: Image, values: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The inverse of `shown`: samples, and the arguments that tell tifffile's writer what they are."""
    header = image.header
    if (indices := palettes.indexed(image, values)) is not None and (header["palette"][:, 3] >= 255).all():
        palette = header["palette"][:, :3].T
        indices = indices.astype(np.uint8 if palette.shape[1] <= 256 else np.uint16)
        colours = np.zeros((3, 256**indices.itemsize), np.uint16)
        colours[:, : palette.shape[1]] = palette.astype(np.uint16) * (257 if palette.dtype == np.uint8 else 1)
        return indices[..., None], {"photometric": "palette", "colormap": colours}
    has_alpha = "alpha" in header and values.shape[-1] in (2, 4)
    is_rgb = values.shape[-1] - has_alpha == 3 and header.get("is_rgb", True)
    options: dict[str, Any] = {"photometric": "rgb" if is_rgb else "minisblack"}
    if has_alpha:
        options["extrasamples"] = [header["alpha"]]
    if profile := profile_for(image):
        options["extratags"] = [(_ICC_PROFILE, 7, len(profile), profile, True)]
    if header.get("is_inverted") and values.dtype.kind in "bu":
        return ~values, options | {"photometric": "miniswhite"}
    return values, options


def _as_rgb(values: np.ndarray, mode: str) -> np.ndarray:
    if values.dtype.itemsize > 1 or values.shape[-1] != PIL.Image.getmodebands(mode):
        raise InputError(f"It holds {values.shape[-1]} channels of {values.dtype} as {mode}. Save it as RGB.")
    size = values.shape[-2], values[..., 0, 0].size
    return np.array(PIL.Image.frombytes(mode, size, values.tobytes()).convert("RGB")).reshape(
        *values.shape[:-1], 3
    )
