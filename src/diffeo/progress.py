"""How long tasks say where they are."""

from collections.abc import Callable
from typing import NamedTuple


class Progress(NamedTuple):
    """One iteration of a stage. A stage may converge before `done` reaches `total`."""

    stage: str
    done: int
    total: int
    value: float | None = None


Listener = Callable[[Progress], None]
