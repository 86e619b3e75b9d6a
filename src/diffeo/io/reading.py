"""What every reader shares: its options, its errors and its checks of size."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from diffeo import limits
from diffeo.errors import DiffeoError, FileError, InputError

Layout = Literal["auto", "landmarks", "rows", "columns"]


@dataclass(frozen=True)
class Options:
    """What a file may not say about itself. Formats ignore the options that do not concern them.

    Args:
        many: Whether the caller expects a collection, so that a table's columns are subjects, not channels.
        layout: Whether a table holds "landmarks", or series in "rows" or in "columns".
        time: Whether a table's first row or column holds times. Default: decide from the table.
        header: Whether a table's first line of numbers names or classifies the series. Default: likewise.
        decimal: A table's decimal mark, "." or ",". Default: decide from the table.
        sheet: The sheet of a workbook, or the array of an .npz file.
        channel_axis: The axis of a NumPy array that holds channels.
        scale: Whether to multiply TPS coordinates by their SCALE.
        curves: Whether to append the points of TPS curves to the landmarks.
    """

    many: bool = False
    layout: Layout = "auto"
    time: bool | None = None
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    channel_axis: int | None = None
    scale: bool = True
    curves: bool = True


@contextmanager
def read_errors(path: Path, description: str) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is read into an error that names it."""
    try:
        if path.stat().st_size == 0 and not path.is_dir():
            raise InputError("The file is empty.")
        yield
    except DiffeoError as error:
        raise type(error)(f"{path}: {error}") from error
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise FileError(f"{error.filename or path} cannot be opened: {error.strerror or error}.") from error
    except Exception as error:  # Decoders raise nearly every type on damaged input.
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise InputError(
            f"{path} cannot be read as {description}: {cause[0][:300].rstrip('.')}. "
            "It may be truncated or damaged, or have the wrong suffix."
        ) from error


def check_size(shape: Sequence[int], itemsize: int) -> int:
    """The bytes of an array that a header describes, if it is within the limits."""
    size = math.prod(int(n) for n in shape)
    subject = f"An array of shape {tuple(int(n) for n in shape)}"
    limits.VOXELS.check(size, subject, "Crop or shrink it, or check that the header is sound.")
    limits.UNPACKED_BYTES.check(size * itemsize, subject)
    return size * itemsize


def check_stored(needed: int, stored: int, compressed: bool = False) -> None:
    """Refuse a header that promises more than its file can hold. Deflate packs at most 1,032 to 1."""
    if needed > stored * (1032 if compressed else 1):
        raise InputError(f"The file is truncated: its header needs {needed:,} bytes, but it has {stored:,}.")


def read_text(path: Path) -> str:
    """A text file in any common encoding."""
    from charset_normalizer import from_bytes

    limits.TEXT_BYTES.check(path.stat().st_size, "The text file")
    matches = from_bytes(path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"])
    if not matches:
        raise InputError("This is not text in a known encoding. Save it as UTF-8.")
    # Nearly any bytes are valid in the Windows code page, so it comes last.
    return str(min(matches, key=lambda match: match.encoding == "cp1252"))


def listed(items: Sequence[object], most: int = 5) -> str:
    """The first few of `items`, for a message."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(str(item) for item in items[:most]) + rest
