"""Folders of results. Earlier ones are never lost, and never mixed with new ones."""

import fnmatch
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from diffeo.cli import record
from diffeo.cli.display import note
from diffeo.cli.guards import Given, check_not_inputs, only_writer
from diffeo.errors import FileError
from diffeo.io import atomic, formats
from diffeo.io.reading import listed


class ResultFolder:
    """A folder that takes one command's results as a set. Entering it reserves it, and checks that it can.

    Args:
        command: The command's name.
        names: The files that it writes, as shell patterns, with or without their suffixes.
        given: The command's inputs, which are never replaced.
        resumes: Whether a stopped run is being taken up, which may have got as far as writing these results.
    """

    def __init__(
        self,
        path: Path,
        command: str,
        names: Sequence[str],
        overwrite: bool,
        given: Given = (),
        resumes: bool = False,
    ) -> None:
        self.path, self._command, self._names, self._given = path, command, names, [*given]
        self._overwrite, self._resumes = overwrite, resumes
        self._draft, self._ready, self._moving = (
            path / f".diffeo-{s}" for s in ("writing", "ready", "moving")
        )

    def __enter__(self) -> "ResultFolder":
        if self.path.is_file():
            raise FileError(f"{self.path} is a file, and the results need a folder. Choose another -o.")
        with ExitStack() as stack:
            if not self.path.exists():
                stack.callback(self._remove_if_empty)
            stack.enter_context(only_writer(self.path, self.path / ".diffeo-lock"))
            with atomic.write_errors(self.path):
                # A killed run may have left a draft, or complete results that it had not yet moved in.
                shutil.rmtree(self._draft, ignore_errors=True)
                self._move_in()
                earlier = self._earlier()
                self._check_free(self._names, earlier, [] if self._resumes else [*earlier])
            self._reservation = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._reservation.close()

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """A folder to write the results in. They replace the earlier ones only if the block ends well."""
        try:
            with atomic.write_errors(self.path):
                self._draft.mkdir()
                yield self._draft
                written = {
                    file.name: [self._command, record.digest_of(file)]
                    for file in sorted(self._draft.iterdir())
                }
                earlier = self._earlier()
                lost = [name for name in earlier if earlier[name] != written.get(name)]
                self._check_free([*written], earlier, lost)
                kept = {name: entry for name, entry in record.read(self.path).items() if name not in earlier}
                record.write(self._draft, kept | written)
                self._draft.rename(self._ready)
                self._move_in()
        except FileError as error:
            raise FileError(str(error).replace(str(self._draft), str(self.path))) from error
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)
        print(f"Wrote {listed([*written], 6)} in {self.path}")
        if earlier and (others := self._others([*written])):
            note(f"These are unchanged, so any that came from the old results is out of date: {others}")

    def _move_in(self) -> None:
        """Each step can be taken up again, and the folder never shows files of two runs."""
        if self._ready.exists():
            new = record.read(self._ready)
            for name, entry in record.read(self.path).items():
                if (name not in new or (self._ready / name).exists()) and self._is_intact(name, entry):
                    (self.path / name).unlink()
            self._ready.rename(self._moving)
        if self._moving.exists():
            for file in sorted(self._moving.iterdir(), key=lambda file: file.name != record.NAME):
                if file.name != record.NAME and (self.path / file.name).exists():
                    raise FileError(
                        f"{self.path / file.name} is in the way of a stopped run's results. Move it."
                    )
                file.replace(self.path / file.name)
            self._moving.rmdir()
            atomic.flush_folder(self.path)

    def _earlier(self) -> record.Record:
        """The results of an earlier run of this command that are still as it wrote them."""
        pattern = re.compile("|".join(map(fnmatch.translate, self._names)))
        return {
            name: entry
            for name, entry in record.read(self.path).items()
            if entry[0] == self._command
            and any(map(pattern.match, (name, formats.name_of(self.path / name))))
            and self._is_intact(name, entry)
        }

    def _is_intact(self, name: str, entry: list[str]) -> bool:
        return (self.path / name).is_file() and record.digest_of(self.path / name) == entry[1]

    def _check_free(self, names: Sequence[str], earlier: record.Record, lost: list[str]) -> None:
        taken = [name for name in names if (self.path / name).is_symlink() or (self.path / name).exists()]
        # A name without a suffix stands for a format that is not chosen yet.
        taken = [name for name in taken if Path(name).suffix and name not in earlier]
        check_not_inputs((self.path / name for name in [*taken, *earlier]), self._given)
        if taken:
            writer = record.read(self.path).get(taken[0], [""])[0]
            origin = f"is a result of `diffeo {writer}`" if writer else "is not among diffeo's results here"
            origin = "has been changed since diffeo wrote it" if writer == self._command else origin
            raise FileError(
                f"{self.path / taken[0]} {origin}, so it is not replaced. Move it, or choose another -o."
            )
        if lost and not self._overwrite:
            raise FileError(
                f"{self.path} already holds results ({listed([*earlier])}). "
                "Choose another folder with -o, or pass --overwrite to replace them."
            )

    def _others(self, written: list[str]) -> str:
        """The files beside the results, apart from the inputs with their sets, and from a checkpoint."""
        given, entries = {path.name for path in filter(None, self._given)}, record.read(self.path)
        sources = {entries[name][0] for name in given & entries.keys()}
        known = {*written, "checkpoint.diffeo", *given, *(n for n in entries if entries[n][0] in sources)}
        names = (file.name for file in self.path.iterdir())
        return listed(sorted(name for name in names if name[0] != "." and name not in known), 20)

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()
