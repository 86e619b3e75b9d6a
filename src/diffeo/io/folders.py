"""Collections of subjects: a folder of files, or a file that holds many."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from diffeo.data.coerce import Data
from diffeo.errors import DiffeoError, InputError
from diffeo.io import formats
from diffeo.io.reading import listed, read_errors

_log = logging.getLogger(__name__)
_NOTES = re.compile(r"(read_?me|licen[cs]e|copying|notes?|changes|citation)\b", re.IGNORECASE)
_GIFTI_VALUES = re.compile(r"\.(func|shape|label|time|rgba|vector)\.gii$", re.IGNORECASE)


def list_data(folder: str | os.PathLike[str]) -> list[Path]:
    """The subjects in a folder, in natural order: 2 comes before 10.

    Hidden files and unknown formats are passed over, and so are tables and results that lie beside other
    data, since those describe the subjects. A folder of DICOM slices is one subject.
    """
    chosen, skipped = files_in(formats.checked_path(folder))
    if skipped:
        _log.info("Passed over in %s: %s", folder, listed([path.name for path in skipped]))
    return chosen


def files_in(root: Path) -> tuple[list[Path], list[Path]]:
    """What `list_data` takes, and what it passes over."""
    with read_errors(root, "a folder"):
        entries = _visible(root)
        ranks = {path: _rank(path) for path in entries}
    best = max(ranks.values(), default=0)
    if best == 0:
        found = f"only {listed([path.name for path in entries])}" if entries else "it is empty"
        raise InputError(f"{root} holds no images or shapes: {found}. Name the folder that holds the files.")
    chosen = [path for path in entries if ranks[path] == best]
    if all(formats.is_dicom(path) for path in chosen):
        return [root], []
    return chosen, [path for path in entries if ranks[path] < best]


def read_collection(path: str | os.PathLike[str], **options: Any) -> list[Data]:
    """Every subject in a folder, a TPS file, a table, or a NumPy stack. All bad files are listed at once."""
    source = formats.checked_path(path)
    if not source.is_dir():
        return formats.read_items(source, holds_many(source), options)
    items, failures = [], []
    for file in list_data(source):
        try:
            items += formats.read_items(file, False, options)
        except DiffeoError as error:
            failures.append(error)
    if len(failures) > 1:
        raise InputError("\n".join([f"{len(failures)} files cannot be read:", *map(str, failures)]))
    if failures:
        raise failures[0]
    return items


def subjects_in(given: Sequence[Any], like: Data | None = None, **options: Any) -> list[Any]:
    """One entry for each subject in files, folders and data. Where it can, a file stays a path to read later.

    A lone file is a collection, unless it holds one subject of the same sort as `like`.
    """
    named = [
        entry
        for item in given
        for entry in (list_data(item) if isinstance(item, Path) and item.is_dir() else [item])
    ]
    if len(named) == 1 and isinstance(named[0], Path):
        return _in_lone_file(named[0], named[0] != given[0], like, options)
    names = iter(names_of([item for item in named if isinstance(item, Path)]))
    return [
        s
        for item in named
        for s in (_in_file(item, next(names), options) if isinstance(item, Path) else [item])
    ]


def _in_lone_file(path: Path, is_in_folder: bool, like: Data | None, options: dict[str, Any]) -> list[Data]:
    def sort_of(data: Data) -> tuple[int, int]:
        return data.ndim, getattr(data, "n_channels", 0)

    with suppress(InputError):
        if like is not None and sort_of(one := formats.read_data(path, **options)) == sort_of(like):
            return [one]
    # A folder with one array holds one image, whose rows are no signals.
    is_one_array = is_in_folder and like is None and formats.format_of(path) is formats.ARRAYS
    return formats.read_items(path, holds_many(path) and not is_one_array, options)


def _in_file(path: Path, name: str, options: dict[str, Any]) -> Sequence[Path | Data]:
    if not options and formats.suffix_of(path) != ".tps":
        return [path]
    try:
        items = formats.read_items(path, False, options)
    except DiffeoError:
        if options:
            raise
        return [path]  # To be listed with all other faults.
    return items if len(items) > 1 else [items[0].replace(name=name)]


def names_of(subjects: Sequence[Path | Data]) -> list[str]:
    """What results call each subject. Files that share a name also get their folders': `controls/01`."""
    names = [formats.name_of(item) if isinstance(item, Path) else item.name for item in subjects]
    files = {
        (name, item.parent) for name, item in zip(names, subjects, strict=True) if isinstance(item, Path)
    }
    folders = Counter(name for name, _ in files)
    return [
        f"{item.parent.resolve().name}/{name}" if isinstance(item, Path) and folders[name] > 1 else name
        for name, item in zip(names, subjects, strict=True)
    ]


def natural_order(path: Path) -> tuple[list[Any], str]:
    """A key that sorts 2 before 10."""
    parts = re.split(r"(\d+)", formats.name_of(path).casefold())
    return [int(part) if k % 2 else part for k, part in enumerate(parts)], path.name


def holds_many(path: Path) -> bool:
    """Whether the file's format can hold several subjects."""
    entry = formats.BY_SUFFIX.get(formats.suffix_of(path))
    return entry is not None and entry.holds == "many"


def _visible(folder: Path) -> list[Path]:
    # "~$" starts Excel's lock files.
    return sorted((p for p in folder.iterdir() if not p.name.startswith((".", "~$"))), key=natural_order)


def _rank(path: Path) -> int:
    """How surely a folder's entry is a subject. 0 is never, and only the highest rank present counts."""
    suffix = formats.suffix_of(path)
    if path.is_dir():
        return 3 * any(formats.is_dicom(file) for file in _visible(path)[:5])
    if formats.BY_SUFFIX.get(suffix) in (None, formats.FREESURFER):  # Backups end in .orig too.
        return 3 * (formats.is_freesurfer(path) or formats.is_dicom(path))
    if _GIFTI_VALUES.search(path.name):
        return 0
    if suffix in (".img", ".img.gz"):
        return 0  # The .hdr stands for the pair.
    if suffix == ".json":
        with path.open("rb") as stream:
            return 3 * (b'"markups"' in stream.read(4096))
    if suffix in (".txt", ".diffeo"):
        return 0 if _NOTES.match(path.name) else 1
    return 2 if formats.BY_SUFFIX[suffix] in (formats.TABLE, formats.WORKBOOK) else 3
