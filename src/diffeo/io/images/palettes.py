"""Indexed pictures: their colours when they are read, and their indices again when they are written."""

from typing import Any

import numpy as np

from diffeo.data.image import Image


def looked_up(indices: np.ndarray, palette: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    """The `(..., channels)` values, and their header. `palette` is `(n, 4)` RGBA, of 8 or 16 bits."""
    used = np.flatnonzero(np.bincount(indices.ravel()))
    header: dict[str, Any] = {"palette": palette, "palette_indices": used}
    table = _table(palette, used)
    # Grey palettes are also how GIF stores a photograph.
    return table[indices], header | ({"labels": True} if table.shape[1] > 2 else {})


def indexed(image: Image, values: np.ndarray) -> np.ndarray | None:
    """The indices of the image's `(..., channels)` values, if it has a palette that holds them all."""
    if "palette" not in image.header or values.dtype not in (np.uint8, np.uint16):
        return None
    used = image.header["palette_indices"]
    table = _table(image.header["palette"], used)[used]
    if table.shape[1] != values.shape[-1]:
        return None
    known, wanted = _packed(table), _packed(values)
    order = known.argsort()
    found = order[np.searchsorted(known[order], wanted).clip(max=len(used) - 1)]
    return used[found].astype(np.min_scalar_type(used[-1])) if (known[found] == wanted).all() else None


def in_bytes(palette: np.ndarray) -> np.ndarray:
    """Some programs store 8-bit colours in TIFF's 16 bits."""
    return (palette >> 8 if palette[:, :3].max() > 255 else palette).astype(np.uint8)


def _table(palette: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Each index's value: its colour in the fewest channels, or itself if labels share a colour."""
    colours = in_bytes(palette)
    shown = colours[used]
    if len(np.unique(_packed(shown))) < len(used):
        return np.arange(len(palette), dtype=np.min_scalar_type(len(palette) - 1))[:, None]
    channels = [0] if (shown[:, :3] == shown[:, :1]).all() else [0, 1, 2]
    return colours[:, channels + [3] * bool((shown[:, 3] < 255).any())]


def _packed(colours: np.ndarray) -> np.ndarray:
    return colours @ (np.uint64(1) << np.arange(0, 16 * colours.shape[-1], 16, dtype=np.uint64))
