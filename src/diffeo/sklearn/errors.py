"""scikit-learn's complaints about input, as diffeo's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from diffeo.errors import InputError


@contextmanager
def as_input_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error
