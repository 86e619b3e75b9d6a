"""A folder's record of the files that diffeo wrote, which tells results from the user's own files."""

import hashlib
import json
from pathlib import Path

from diffeo.io import atomic
from diffeo.io.reading import read_errors

NAME = ".diffeo-results.json"
Record = dict[str, list[str]]  # For each file's name, the command that wrote it and a digest.


def write(folder: Path, entries: Record) -> None:
    atomic.write_text(folder / NAME, json.dumps(entries, indent=1, sort_keys=True))


def read(folder: Path) -> Record:
    if not (folder / NAME).exists():
        return {}
    with read_errors(folder / NAME, "a record of results"):
        entries = json.loads((folder / NAME).read_bytes()).items()
        return {name: [command, digest] for name, (command, digest) in entries if Path(name).name == name}


def digest_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
