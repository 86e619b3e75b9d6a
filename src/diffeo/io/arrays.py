"""NumPy's .npy and .npz files. They hold values, and no geometry."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io.atomic import buffered
from diffeo.io.reading import Options, check_size, check_stored, listed

_MOST_CHANNELS = 4


def read(path: Path, options: Options) -> list[Data]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as stream:
            array = _read_array(stream, path.stat().st_size)
    else:
        with zipfile.ZipFile(path) as archive:
            array = read_member(archive, _chosen_member(archive, options.sheet))
    return [_as_data(row, options) for row in (array if options.many and array.ndim > 1 else [array])]


def write(path: Path, items: Sequence[Data]) -> None:
    arrays = [channels_last(item) if isinstance(item, Image) else item.points for item in items]
    if len({array.shape for array in arrays}) > 1:
        raise InputError("Subjects of different sizes do not stack. Write a .diffeo file.")
    with buffered(path) as stream:
        save = np.save if path.suffix.lower() == ".npy" else np.savez_compressed
        save(stream, arrays[0] if len(arrays) == 1 else np.stack(arrays))


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """An array in a ZIP archive, after its header is checked against the archive's real size."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{member.filename} is compressed by an unknown method.")
    check_stored(member.file_size, Path(str(archive.filename)).stat().st_size, bool(member.compress_type))
    with archive.open(member) as stream:
        array = _read_array(stream, member.file_size)
        # The checksum is only compared at the end of a member.
        if stream.read(1):
            raise InputError(f"{member.filename} is longer than its header says. The file is damaged.")
    return array


def _read_array(stream: IO[bytes], stored: int) -> np.ndarray:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError("It holds pickled Python objects, which diffeo never loads. Save plain numbers.")
    check_stored(check_size(shape, dtype.itemsize), stored)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False).astype(dtype.newbyteorder("="), copy=False)


def _chosen_member(archive: zipfile.ZipFile, name: str | None) -> zipfile.ZipInfo:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if name is None and len(members) == 1:
        return members.popitem()[1]
    if name not in members:
        raise InputError(f"It holds the arrays {listed([*members], 10)}. Choose one with sheet= (--sheet).")
    return members[name]


def _as_data(array: np.ndarray, options: Options) -> Data:
    """A short last axis holds coordinates in a table, and channels in anything larger."""
    if options.channel_axis is not None:
        return Image(array, channel_axis=options.channel_axis)
    if options.layout == "landmarks" or (array.ndim == 2 and array.shape[1] in (2, 3)):
        return Shape(array)
    return Image(array, channel_axis=-1 if array.ndim > 1 and array.shape[-1] <= _MOST_CHANNELS else None)


def channels_last(image: Image) -> np.ndarray:
    values = np.asarray(image)
    return values if image.channel_axis is None else np.moveaxis(values, image.channel_axis, -1)
