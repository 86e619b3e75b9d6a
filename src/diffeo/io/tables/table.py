"""A table's cells, and the words that its headings are known by."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from diffeo.errors import InputError

_SUBJECTS = "subject specimen individual participant patient series curve trial sample shape image file"
SUBJECT_WORDS = {"id", "name"} | {word + end for word in _SUBJECTS.split() for end in ("", "id", "name")}
INDEX_WORDS = {"", "index", "no", "nr", "n", "number", "obs", "row", "unnamed0"}
LABEL_WORDS = SUBJECT_WORDS | {"class", "label", "group", "sex", "gender"}
_TIMES = "t time timestamp timepoint timestep date datetime age frame visit"
_SPANS = "sec second minute hour day week month year"
TIME_WORDS = {"ms"} | {word + end for word in f"{_TIMES} {_SPANS}".split() for end in ("", "s")}
UNIT = re.compile(
    r"[(\[].*[)\]]|[mcµμunk]?[msgv]|px|pixels?|sec|mins?|h|hrs?|days?|years?|deg|units?|%", re.IGNORECASE
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """A part of a file's cells. All parts share `used`, which marks the numbers that were taken."""

    numbers: np.ndarray
    cells: np.ndarray  # Blank for most numbers of a large file. `texts` writes those out.
    is_text: np.ndarray  # Neither a number nor missing.
    places: np.ndarray  # Flat indices into `used`, which has a row for each line.
    used: np.ndarray

    def __getitem__(self, at: Any) -> "Table":
        if getattr(at, "dtype", None) == bool and at[span(at)].all():  # noqa: E721
            at = span(at)  # Saves a copy.
        return Table(self.numbers[at], self.cells[at], self.is_text[at], self.places[at], self.used)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator["Table"]:
        return map(self.__getitem__, range(len(self)))

    @property
    def T(self) -> "Table":
        return Table(self.numbers.T, self.cells.T, self.is_text.T, self.places.T, self.used)

    @cached_property
    def is_number(self) -> Any:
        return ~np.isnan(self.numbers)

    @cached_property
    def is_filled(self) -> Any:
        return self.is_number | self.is_text

    @cached_property
    def texts(self) -> list[str]:
        pairs = zip(self.cells.ravel().tolist(), self.numbers.ravel().tolist(), strict=True)
        return [cell or f"{number:.15g}".replace("nan", "") for cell, number in pairs]

    def values(self, at: Any = ...) -> np.ndarray:
        """Takes numbers as data."""
        if self.is_text[at].any():
            raise self[at].fault(self.is_text[at], "where a number is expected. Write NA for a missing value")
        self.used.ravel()[self.places[at].ravel("K")] = True
        return self.numbers[at]

    def fault(self, where: np.ndarray, cause: str) -> InputError:
        first = self[where.nonzero()][:1]
        return InputError(
            f"Line {first.places[0] // self.used.shape[1] + 1} has {first.texts[0][:40]!r} {cause}."
        )


def ambiguous(question: str, option: str, answers: str) -> InputError:
    return InputError(f"It is ambiguous whether {question}. Pass {option}= (--{option}): {answers}.")


def bare_word(cell: str) -> str:
    """A heading without its unit: "X (mm)" and "x_mm" are both "x"."""
    words = (
        [cell.lower()]
        if cell.isalnum()
        else re.findall(r"[^\W_]+", re.sub(r"[(\[].*[)\]]", "", cell).lower())
    )
    filler = ("in", "coord", "coordinate", "pos", "position", "location", "no", "nr", "number")
    kept = [word for k, word in enumerate(words) if word not in filler and not (k and UNIT.fullmatch(word))]
    return "".join(kept or words)


def headed(names: list[str], words: set[str]) -> list[int]:
    """The columns under any of the `words`. pandas and R write a repeated heading as "time.1"."""
    return [k for k, name in enumerate(names) if bare_word(re.sub(r"\.\d$", "", name)) in words]


def span(mask: np.ndarray) -> slice:
    return slice(mask.argmax(), len(mask) - mask[::-1].argmax())


def counts_up(values: np.ndarray) -> bool:
    return bool(values[0] % 1 == 0 and (np.diff(values) == 1).all())


def run_starts(column: Table) -> np.ndarray:
    """The rows where a new value begins. A blank repeats the one above, as merged cells are saved."""
    rows = np.flatnonzero(column.is_number | (column.cells != ""))
    cells, numbers = column.cells[rows], np.nan_to_num(column.numbers[rows])
    return np.r_[0, rows[1:][(cells[1:] != cells[:-1]) | (numbers[1:] != numbers[:-1])]]


def subjects(body: Table, keys: Iterable[int]) -> dict[str, np.ndarray]:
    """Each subject's rows, by those of the columns `keys` that divide them into sets of several."""
    starts, names = np.zeros(1, int), np.array([""], object)
    for key in keys:
        own = run_starts(body[:, key])
        finer, cells = np.union1d(starts, own), np.array(body[own, key].texts, object)
        joined = cells[own.searchsorted(finer, "right") - 1]
        joined = names[starts.searchsorted(finer, "right") - 1] + "/" + joined if any(names) else joined
        if len({*names} - {""}) < len({*joined}) <= len(body) / 2:
            starts, names = finer, joined
            body.used.ravel()[body.places[:, key]] |= len(starts) > 1
    runs = defaultdict(list)
    for name, rows in zip(names, np.split(np.arange(len(body)), starts[1:]), strict=True):
        runs[name].append(rows)
    return {name: np.concatenate(rows) for name, rows in runs.items()}
