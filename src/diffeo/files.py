"""Reading and writing. The suffix of a file's name chooses its format."""

import os
from typing import Any

from diffeo import io
from diffeo.data.coerce import Data, as_data
from diffeo.data.storable import Storable
from diffeo.errors import InputError
from diffeo.io import container, formats


def read(path: str | os.PathLike[str], **options: Any) -> Any:
    """The image, shape or result in a file."""
    source = formats.checked_path(path)
    if formats.suffix_of(source) == ".diffeo":
        return container.load(source)
    return io.read_data(source, **options)


def read_many(path: str | os.PathLike[str], **options: Any) -> list[Data]:
    """Every subject in a folder, a TPS file, a table, or a NumPy stack."""
    return io.read_collection(path, **options)


def write(path: str | os.PathLike[str], thing: Any) -> None:
    """Write data, or any result as NAME.diffeo."""
    target = formats.checked_path(path)
    if formats.suffix_of(target) == ".diffeo":
        container.save(target, thing)
    elif isinstance(thing, Storable) and not isinstance(thing, Data):
        raise InputError(f"{target} cannot hold this {type(thing).__name__}. End the name with .diffeo.")
    else:
        io.write_data(target, as_data(thing, "thing"))
