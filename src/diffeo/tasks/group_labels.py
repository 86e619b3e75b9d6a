"""Labels as groups, and labels that are none."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from diffeo.errors import InputError

_MISSING = ("None", "NaT", "<NA>", "--")  # As Python, pandas and masked arrays print it.
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")
_CODES = {str(code) for code in range(13)}
_MOST_LEVELS = 5  # Of a dose, say.


def grouped(labels: Sequence[Any], count: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The groups' names in order of appearance, which subjects have a label, and their groups' numbers."""
    given = np.asarray(labels, dtype=object)
    if given.shape != (count,):
        raise InputError(f"labels has shape {given.shape}. Give one label for each of the {count} subjects.")
    texts = [_name(label) for label in given]
    is_labelled, texts = np.array(texts) != "", [*filter(None, texts)]
    count = len(texts)
    sizes = Counter(texts)
    if _is_measurement(sizes):
        raise InputError(
            f"labels has {len(sizes)} distinct numbers among {count} subjects, so it is a measurement, "
            "such as an age, and not a set of groups. Divide it into a few ranges, or if the numbers do "
            "stand for groups, give those names."
        )
    if not 2 <= len(sizes) < count:
        raise InputError(
            f"labels has {len(sizes)} distinct values. There must be 2 or more groups, of 2 or more subjects."
        )
    if alone := [name for name, size in sizes.items() if size == 1]:
        raise InputError(
            f"The group {alone[0]!r} has one subject, so its spread is unknown. Join it to another, or judge "
            "that subject by its typicality in an atlas of the others."
        )
    numbers = {name: number for number, name in enumerate(sizes)}
    return (
        list(sizes),
        is_labelled,
        np.array([numbers[text] for text in texts], np.min_scalar_type(len(sizes))),
    )


def _name(label: Any) -> str:
    """Empty if the label is missing. A whole number has one name, whatever its type."""
    text = str(label).strip()
    # An array of text holds NaN as "nan", but "None" may well name a treatment.
    if text.lower() == "nan" or (not isinstance(label, str) and text in _MISSING):
        return ""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def _is_measurement(sizes: Counter[str]) -> bool:
    """Whether most of the distinct labels are numbers, which are neither codes nor a few levels."""
    numbers = {name: size for name, size in sizes.items() if _NUMBER.fullmatch(name)}
    if len(numbers) <= max(2, len(sizes) / 2):
        return False
    are_codes = numbers.keys() <= _CODES and ("0" in numbers or "1" in numbers)
    return not are_codes and (len(numbers) > _MOST_LEVELS or 1 in numbers.values())
