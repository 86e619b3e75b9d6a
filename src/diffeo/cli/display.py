"""What a command says while it works: bars on a terminal, and a few lines elsewhere."""

import logging
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from diffeo.progress import Listener, Progress

_SECONDS_BETWEEN_LINES = 30.0


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class _Notes(logging.Handler):
    """Says each thing once, though it may hold for every file of a folder."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        # Decoders log the damage that diffeo's own error then names.
        if record.name.partition(".")[0] == "diffeo" and (text := record.getMessage()) not in self._said:
            self._said.add(text)
            note(text)


@contextmanager
def messages() -> Iterator[None]:
    """Show diffeo's log and any warning as plain lines."""
    handler, own = _Notes(), logging.getLogger("diffeo")
    level = own.level
    logging.root.addHandler(handler)
    own.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
            yield
    finally:
        logging.root.removeHandler(handler)
        own.setLevel(level)


@contextmanager
def progress() -> Iterator[Listener]:
    """A listener for a task's `progress`."""
    from numba.core import event

    class FirstCompilation(event.Listener):
        is_told = False

        def on_start(self, _: event.Event) -> None:
            if not self.is_told:
                self.is_told = True
                note("Compiling for this kind of data. Later runs will not need to.")

        def on_end(self, _: event.Event) -> None:
            pass

    shown = _bar() if sys.stderr.isatty() else nullcontext(_Lines())
    with event.install_listener("numba:compile", FirstCompilation()), shown as listener:
        yield listener


@contextmanager
def _bar() -> Iterator[Listener]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as shown:
        bar = shown.add_task("Starting", total=None)
        yield lambda now: shown.update(
            bar, description=now.stage, completed=now.done, total=max(now.total, now.done + 1)
        )


class _Lines:
    """One line as each stage begins, and another now and then while it lasts."""

    def __init__(self) -> None:
        self._stage, self._due = "", 0.0

    def __call__(self, now: Progress) -> None:
        if now.stage == self._stage and time.monotonic() < self._due:
            return
        note(now.stage if now.stage != self._stage else f"{now.stage}: {now.done} of at most {now.total}")
        self._stage, self._due = now.stage, time.monotonic() + _SECONDS_BETWEEN_LINES
