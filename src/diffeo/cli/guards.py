"""What keeps a command from destroying its inputs, or the work of another command."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from diffeo.cli import record
from diffeo.errors import FileError
from diffeo.io import atomic, formats

Given = Iterable[Path | None]
# Formats whose header and samples are files of their own.
_COMPANIONS = {
    ".hdr": (".img", ".mat"),
    ".img": (".hdr", ".mat"),
    ".hdr.gz": (".img.gz",),
    ".img.gz": (".hdr.gz",),
    ".mhd": (".raw", ".zraw"),
    ".nhdr": (".raw", ".raw.gz"),
}


@contextmanager
def only_writer(output: Path, lock_file: Path) -> Iterator[None]:
    """Keeps other commands from `output`. The system releases the lock when its process ends in any way."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, timeout=0)
    with atomic.write_errors(output):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise FileError(
                f"Another command is writing {output}. Let it finish, or choose another -o."
            ) from None
    try:
        with atomic.write_errors(output), tempfile.TemporaryFile(dir=lock_file.parent) as probe:
            probe.write(b"\0")
        yield
    finally:
        with suppress(OSError):  # On Windows, releasing it removes it.
            lock_file.unlink()
        lock.release()


@contextmanager
def result_files(paths: Sequence[Path], overwrite: bool, given: Given) -> Iterator[None]:
    """Reserves the files that a user named, or refuses before the work if one would be lost."""
    files = [file for path in paths for file in _with_companions(path.parent.resolve() / path.name)]
    if len({os.path.realpath(file).casefold() for file in files}) < len(files):
        raise FileError(f"{paths[-1]} is named for two results. Give each a file of its own.")
    check_not_inputs(files, given)
    for file in filter(Path.exists, files):
        # The files that `apply` writes in a folder do not depend on each other.
        if (writer := record.read(file.parent).get(file.name, ["apply"])[0]) != "apply":
            raise FileError(f"{file} is one of the results of `diffeo {writer}`. Choose another -o.")
    with ExitStack() as reserved:
        for path in paths:
            if path.is_dir():
                raise FileError(f"{path} is a folder. Give -o the name of a file.")
            real = Path(os.path.realpath(path))
            reserved.enter_context(only_writer(path, real.with_name(f".{real.name[:200]}.diffeo-lock")))
            atomic.remove_drafts(real)
        if not overwrite and (lost := [file for file in files if file.exists() and file.suffix != ".mat"]):
            raise FileError(
                f"{lost[0]} already exists. Choose another -o, or pass --overwrite to replace it."
            )
        yield


def check_not_inputs(files: Iterable[Path], given: Given) -> None:
    """Refuse to replace an input or a file in an input folder, by whatever link or spelling it is reached."""
    if existing := {_identity(file): file for file in files if file.exists()}:
        for path in filter(None, given):
            for file in path.iterdir() if path.is_dir() else (*_with_companions(path), *_samples_of(path)):
                if file.exists() and (lost := existing.get(_identity(file))):
                    raise FileError(f"{lost} is an input, and a result would replace it. Choose another -o.")


def check_not_among(output: Path, folders: Sequence[Path]) -> None:
    if (real := output.resolve()).is_dir() and any(path.is_dir() and path.samefile(real) for path in folders):
        raise FileError(f"{output} holds the subjects, and results would join them. Choose another -o.")


def _identity(file: Path) -> tuple[int, int | str]:
    status = file.stat()
    return status.st_dev, status.st_ino or os.path.realpath(file)  # Some network drives number no files.


def _with_companions(path: Path) -> list[Path]:
    suffix = formats.suffix_of(path)
    return [path, *(path.with_name(formats.name_of(path) + end) for end in _COMPANIONS.get(suffix, ()))]


def _samples_of(path: Path) -> list[Path]:
    """The file that a header names, which is not its namesake once the header has been renamed."""
    if formats.suffix_of(path) not in (".mhd", ".nhdr") or not path.is_file():
        return []
    names = re.findall(rb"(?im)^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", path.read_bytes())
    return [path.parent / os.fsdecode(name) for name in names]
