"""Where results go. Earlier ones are never lost, and never mixed with new ones."""

import filecmp
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from diffeo.errors import FileError
from diffeo.io import atomic
from diffeo.io.reading import listed


class ResultFolder:
    """A folder that takes one command's results as a set. Entering it checks that it can.

    Args:
        command: The command's name.
        patterns: Regular expressions for the names of the files that it writes. Others are left alone.
        given: The command's input files, which are never replaced.
        resumes: Whether a stopped run is being taken up, which may have got as far as writing these results.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        patterns: Sequence[str],
        overwrite: bool,
        given: Sequence[Path] = (),
        resumes: bool = False,
    ) -> None:
        self._given = {file.resolve() for file in given}
        self.path, self._names, self._overwrite = path, re.compile("|".join(patterns)), overwrite
        self._ready, self._moving = (path / f".diffeo-{state}-{command}" for state in ("ready", "moving"))
        self._is_new, self._resumes = not path.exists(), resumes

    def __enter__(self) -> "ResultFolder":
        if self.path.is_file():
            raise FileError(f"{self.path} is a file, and the results need a folder. Choose another -o.")
        with atomic.write_errors(self.path):
            _check_writable(self.path)
            # A killed run may have left drafts, or complete results that it had not yet moved in.
            for draft in self.path.glob(f"{atomic.DRAFT_PREFIX}*"):
                shutil.rmtree(draft, ignore_errors=True)
            self._move_in()
        self._check_free([] if self._resumes else self._earlier())
        return self

    def __exit__(self, *failure: Any) -> None:
        if self._is_new:
            with suppress(OSError):
                self.path.rmdir()  # Only if it is still empty.

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """A folder to write the results in. They replace the earlier ones only if the block ends well."""
        with (
            atomic.write_errors(self.path),
            tempfile.TemporaryDirectory(None, atomic.DRAFT_PREFIX, self.path) as name,
        ):
            draft = Path(name, "results")
            draft.mkdir()
            try:
                yield draft
            except FileError as error:
                raise FileError(str(error).replace(str(draft), str(self.path))) from error
            self._check_free([file for file in self._earlier() if not _is_same(file, draft / file.name)])
            written = sorted(file.name for file in draft.iterdir())
            draft.rename(self._ready)
            self._move_in()
        print(f"Wrote {listed(written, 6)} in {self.path}")

    def _move_in(self) -> None:
        """Each step can be taken up again, and the folder never shows files of two runs."""
        if self._ready.exists():
            for file in self._earlier():
                file.unlink()
            self._ready.rename(self._moving)
        if self._moving.exists():
            for file in [*self._moving.iterdir()]:
                file.replace(self.path / file.name)
            self._moving.rmdir()
            atomic.flush_folder(self.path)

    def _earlier(self) -> list[Path]:
        return sorted(file for file in self.path.iterdir() if self._names.fullmatch(file.name))

    def _check_free(self, lost: list[Path]) -> None:
        earlier = self._earlier()
        if folders := [file for file in earlier if file.is_dir()]:
            raise FileError(f"{folders[0]} is a folder, where a result must go. Choose another -o.")
        if read := [file for file in earlier if file.resolve() in self._given]:
            raise FileError(f"{read[0]} is an input, and a result would replace it. Choose another -o.")
        if lost and not self._overwrite:
            raise FileError(
                f"{self.path} already holds results ({listed([file.name for file in earlier])}). "
                "Choose another folder with -o, or pass --overwrite to replace them."
            )


def _is_same(first: Path, second: Path) -> bool:
    return second.exists() and filecmp.cmp(first, second, shallow=False)


def check_not_input(output: Path, given: Sequence[Path]) -> None:
    if any(path.resolve() == output.resolve() for path in given):
        raise FileError(f"{output} holds the subjects, and results would join them. Choose another -o.")


def check_apart(other: Path) -> None:
    """Refuse a folder that holds another command's main result, since both write report.html."""
    if other.exists():
        raise FileError(f"{other.parent} holds {other.name}, whose report would be lost. Choose another -o.")


def check_file(path: Path, overwrite: bool) -> None:
    """Refuse, before the work, a file that would be lost or cannot be written."""
    if path.is_dir():
        raise FileError(f"{path} is a folder. Give -o the name of a file.")
    companions = {".hdr": ".img", ".img": ".hdr", ".mhd": ".raw", ".nhdr": ".raw"}
    for file in (path, path.with_suffix(companions.get(path.suffix.lower(), path.suffix))):
        if file.exists() and not overwrite:
            raise FileError(f"{file} already exists. Choose another -o, or pass --overwrite to replace it.")
    with atomic.write_errors(path):
        _check_writable(path.parent)


def _check_writable(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(b"\0")
