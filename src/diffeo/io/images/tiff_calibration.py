"""The sizes of a TIFF's pixels and the times of its frames, as OME, ImageJ and plain TIFF record them.

A grid's header has the `pixel_size` along x and y, in `unit`. A stack's world counts z in pixels along x.
"""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.io.images.pictures import is_turned
from diffeo.io.images.units import converted, millimetres

TAG_UNITS = {2: "inch", 3: "cm"}
_OME_LENGTHS = {millimetres(unit): unit for unit in ("pm", "Å", "nm", "µm", "mm", "cm", "in", "m")}
_OME_TIMES = {"s": "sec", "ms": "msec", "µs": "usec", "min": "min", "h": "hour"}
# How ImageJ shows the channels, and its map from stored levels to real values.
_IMAGEJ_KEYS = ("mode", "LUTs", "cf", "c0", "c1", "c2", "c3", "c4", "vunit")


def read_calibration(file: Any) -> tuple[dict[str, Any], dict[str, Any], float]:
    """Facts for the image's header and for the grid's, and the distance between pages in pixels."""
    return _from_ome(file.ome_metadata) if file.is_ome else _from_tags(file)


def calibration_options(image: Image, dialect: str, axes: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Arguments for tifffile's writer, and its `metadata`."""
    header, (sizes, unit) = image.header, _sizes(image.grid)
    options: dict[str, Any] = {}
    if unit or sizes[0] != sizes[1]:
        tag_unit = next((code for code, name in TAG_UNITS.items() if name == unit), 1)
        options = {"resolution": (1 / sizes[0], 1 / sizes[1]), "resolutionunit": tag_unit}
    else:
        sizes = sizes / sizes[0]
    if dialect == "ome":
        return options, _for_ome(image, sizes, unit, axes)
    metadata = dict(header.get("imagej", {})) if dialect == "imagej" else {}
    if unit:
        metadata["unit"] = "micron" if millimetres(unit) == 1e-3 else unit.encode("unicode_escape").decode()
    if image.ndim == 3:
        metadata["spacing"] = float(sizes[2])
    if "time_unit" in header:
        metadata |= {"finterval": header["time_step"], "tunit": header["time_unit"]}
    return options, metadata


def _sizes(grid: Grid) -> tuple[np.ndarray, str]:
    """Along the columns, the rows and the pages."""
    spacing = grid.spacing if is_turned(grid) else grid.spacing[::-1]
    if grid.frame == "lps":
        return spacing, "mm"
    x, y = grid.header.get("pixel_size", (1.0, 1.0))
    return spacing * [x, y, x][: grid.ndim], grid.header.get("unit", "")


def _from_tags(file: Any) -> tuple[dict[str, Any], dict[str, Any], float]:
    page, metadata = file.pages.first, file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    unit = str(metadata.get("unit") or TAG_UNITS.get(page.resolutionunit, ""))
    unit = "" if unit.startswith("pixel") or "XResolution" not in page.tags else unit
    x, y = (1 / density if 0 < density < np.inf else 1.0 for density in page.resolution)
    # ImageJ leaves out a spacing of one unit.
    z = abs(float(metadata.get("spacing") or (1.0 if file.is_imagej and unit else x)))
    y, z = (converted(size, metadata.get(key, unit), unit) for size, key in ((y, "yunit"), (z, "zunit")))
    header: dict[str, Any] = {}
    if file.is_imagej:
        header["imagej"] = {key: metadata[key] for key in _IMAGEJ_KEYS if key in metadata}
    if "finterval" in metadata:
        header |= {"time_step": float(metadata["finterval"]), "time_unit": str(metadata.get("tunit", "sec"))}
    return header, {"pixel_size": (x, y), "unit": unit} if unit or x != y else {}, z / x


def _from_ome(xml: str) -> tuple[dict[str, Any], dict[str, Any], float]:
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    if pixels is None:  # Its description lies in a companion file.
        return {}, {}, 1.0
    header: dict[str, Any] = {"ome_channels": {}}
    for key in ("Name", "Color"):
        if all(found := tuple(channel.get(key) for channel in pixels.findall("{*}Channel"))) and found:
            header["ome_channels"][key] = found
    if step := pixels.get("TimeIncrement"):
        unit = pixels.get("TimeIncrementUnit", "s")
        header |= {"time_step": float(step), "time_unit": _OME_TIMES.get(unit, unit)}
    unit = pixels.get("PhysicalSizeXUnit", "µm")
    x, y, z = (
        converted(abs(float(size)), pixels.get(f"PhysicalSize{axis}Unit", "µm"), unit)
        if (size := pixels.get(f"PhysicalSize{axis}"))
        else 0.0
        for axis in "XYZ"
    )
    if not x:
        return header, {}, 1.0
    return header, {"pixel_size": (x, y or x), "unit": unit, "has_depth": bool(z)}, (z or x) / x


def _for_ome(image: Image, sizes: np.ndarray, unit: str, axes: str) -> dict[str, Any]:
    header, metadata = image.header, dict[str, Any]()
    if unit or np.ptp(sizes):
        for axis, size in zip("XYZ"[: 2 + image.grid.header.get("has_depth", True)], sizes, strict=False):
            metadata[f"PhysicalSize{axis}"] = float(size)
            metadata[f"PhysicalSize{axis}Unit"] = _OME_LENGTHS.get(millimetres(unit), "pixel")
    if "T" in axes and "time_unit" in header:
        unit = {ours: theirs for theirs, ours in _OME_TIMES.items()}.get(
            header["time_unit"], header["time_unit"]
        )
        metadata |= {"TimeIncrement": header["time_step"], "TimeIncrementUnit": unit}
    if channels := header.get("ome_channels"):
        metadata["Channel"] = {key: list(values) for key, values in channels.items()}
    return metadata
