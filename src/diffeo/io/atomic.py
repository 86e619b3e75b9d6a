"""Writes that either happen in full or leave everything as it was."""

import io
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from diffeo.errors import DiffeoError, FileError


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write in place of `path`. It replaces `path` only if the block ends well.

    The draft has the same name, in a hidden folder beside `path`. Other files put there go along with it.
    """
    target = Path(os.path.realpath(path))
    with write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_draft_prefix(target), dir=target.parent) as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            # A header that refers to a companion file must not appear before it.
            moves = {file: target.with_name(file.name) for file in Path(folder).iterdir() if file != draft}
            moves[draft] = target
            for file in moves:
                flush(file)
            for file, destination in moves.items():
                with suppress(FileNotFoundError):
                    file.chmod(destination.stat().st_mode)
                file.replace(destination)
        flush_folder(target.parent)


def remove_drafts(path: Path) -> None:
    """Clear away what a killed process left of its drafts of `path`. No other process may be writing it."""
    for draft in path.parent.glob(f"{_draft_prefix(path)}*"):
        shutil.rmtree(draft, ignore_errors=True)


def _draft_prefix(path: Path) -> str:
    return f".diffeo-draft-{zlib.crc32(os.fsencode(path.name)):08x}-"


@contextmanager
def buffered(path: Path) -> Iterator[io.BytesIO]:
    """A stream for libraries that call `ndarray.tofile`, which may lose bytes silently on a full disk."""
    with io.BytesIO() as stream:
        yield stream
        path.write_bytes(stream.getvalue())


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text atomically."""
    with writing(path) as draft:
        draft.write_bytes(text.encode(errors="replace"))


@contextmanager
def write_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's refusal to write into an error that names `path`."""
    try:
        yield
    except DiffeoError:
        raise
    except OSError as error:
        raise FileError(
            f"{path} cannot be written: {error.strerror or error}. Earlier files are intact. "
            "Choose a folder that you may write to, on a disk with room."
        ) from error


def flush(file: Path) -> None:
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def flush_folder(folder: Path) -> None:
    """Make renames survive a power cut. Windows and some network file systems have no such call."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
