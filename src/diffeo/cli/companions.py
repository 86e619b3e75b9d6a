"""Which mask or label map belongs to which subject."""

import logging
import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.errors import InputError
from diffeo.io.folders import list_data, names_of, natural_order
from diffeo.io.reading import listed

_log = logging.getLogger(__name__)


def companions(folders: Sequence[Path], subjects: Sequence[Path | Data]) -> list[Path]:
    """The files in `folders`, in the subjects' order.

    They go by name, or by the part of it that varies. Only if no name fits do they go by natural order.
    """
    found = [file for folder in folders for file in list_data(folder)]
    names, own = names_of(subjects), names_of(found)
    parts = _varying_parts(names), _varying_parts(own)
    readings: list[Any] = [
        (names, own),
        parts,
        [[p[:1] for p in each] for each in parts],
        (names, _cores(own)),
    ]
    unmatched: list[str] = []
    for wanted, offered in readings:
        by_name = dict(zip(offered, found, strict=True))
        missing = [name for name, key in zip(names, wanted, strict=True) if key not in by_name]
        if not missing and len(by_name) == len(found):
            return [by_name[key] for key in wanted]
        unmatched = missing if len(missing) < len(names) else unmatched
    if len(found) == 1:  # It serves all subjects, unless it is named after one.
        others = [
            name
            for name, part in zip(names, parts[0], strict=True)
            if not part or {*part} - {*_words(own[0])}
        ]
        unmatched = others if len(others) == len(names) - 1 else []
    if unmatched:
        raise InputError(
            f"{listed(folders)} has files for some subjects by name, but none for {listed(unmatched)}."
        )
    if len(found) != len(subjects):
        return found
    ordered = found
    if paths := [subject for subject in subjects if isinstance(subject, Path)]:
        parents = [*dict.fromkeys(file.parent for file in paths)]
        order = sorted(
            range(len(paths)), key=lambda k: (parents.index(paths[k].parent), natural_order(paths[k]))
        )
        ordered = [found[rank] for rank in np.argsort(order)] if len(paths) == len(found) else found
    pairs = [f"{file.name} with {name}" for file, name in zip(ordered, names, strict=True)]
    _log.info("No names fit, so these go together by their order: %s", listed(pairs))
    return ordered


def _varying_parts(names: Sequence[str]) -> list[tuple[str, ...]]:
    """What is left of each name without the words and numbers that all share: 7, of sub-07_T1w."""
    parts = [*map(_words, names)]
    start, end = _shared_start(parts), _shared_start([part[::-1] for part in parts])
    shared = {word for word in set.intersection(*map(set, parts)) if not word.isdecimal()}
    return [tuple(word for word in part[start : len(part) - end] if word not in shared) for part in parts]


def _words(name: str) -> list[str]:
    return re.findall(r"[1-9]\d*|0(?!\d)|[^\W\d_]+", name.casefold())


def _cores(names: list[str]) -> list[str]:
    """The names without the letters that all end with: ann, of annmask."""
    end = _shared_start([name[::-1] for name in names])
    return [name[: len(name) - end] for name in names]


def _shared_start(parts: Sequence[Sequence[str]]) -> int:
    return len([*takewhile(lambda words: len({*words}) == 1, zip(*parts, strict=False))])
