"""Checkpoints of a long task that runs as a fixed sequence of stages.

A resumed task runs again from its top. Finished stages return their stored results at once, and the stage
that was running continues from its solver's stored state, so the result is the same bit for bit.
"""

import hashlib
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from diffeo.data.storable import flatten
from diffeo.errors import InputError
from diffeo.io import container
from diffeo.io.formats import checked_path

State = TypeVar("State")
Result = TypeVar("Result")
Outcome = TypeVar("Outcome", covariant=True)

_LEAST_SECONDS_BETWEEN_SAVES = 2.0
_SHARE_OF_TIME_SPENT_SAVING = 0.03
_MOST_DIFFERENCES_NAMED = 8


class Stage(Protocol[State, Outcome]):
    """Its state is a `Storable`, from which `advance` must be able to go on in another process."""

    def start(self) -> State: ...

    def advance(self, state: State) -> bool:
        """Take a step, changing `state` in place, or return false if there is none left."""

    def finish(self, state: State) -> Outcome: ...


class _Signalled(BaseException):
    """Unwinds to the journal, from a point at which the state is whole."""


class Journal:
    """The stages' results, kept at `path` if there is one. `facts` must match for a task to resume."""

    def __init__(
        self, path: str | os.PathLike[str] | None = None, facts: dict[str, str] | None = None
    ) -> None:
        self._path = None if path is None else checked_path(path)
        self._facts = facts or {}
        self._finished: list[Any] = []
        self._running: Any = None
        self._position = 0
        self._next_save = 0.0
        self._signal: int | None = None
        self._is_waiting = False
        if self._path is not None and self._path.exists():
            self._resume(self._path)
        else:
            self._save()  # So that an unwritable place fails before the work.

    def once(self, compute: Callable[[], Result]) -> Result:
        """A stage that is done in one go."""
        if self._is_new:
            with self.waiting():
                result = compute()
            self._finish(result)
        return self._next_result()

    def run(self, stage: Stage[State, Result]) -> Result:
        """A stage that can be saved after each of its steps."""
        if self._is_new:
            if self._running is None:
                self._running = stage.start()
            while stage.advance(self._running):
                self._reach_safe_point()
            self._finish(stage.finish(self._running))
        return self._next_result()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Marks long work during which the state is whole, so that a signal need not wait for its end."""
        self._is_waiting = True
        try:
            if self._signal is not None:
                raise _Signalled
            yield
        finally:
            self._is_waiting = False

    @contextmanager
    def saving_on_signals(self) -> Iterator[None]:
        """On Ctrl-C or SIGTERM, save, and then let the signal do what it would have done."""
        handlers: dict[int, Any] = {}
        if self._path is not None and threading.current_thread() is threading.main_thread():
            handled = [
                n
                for n in (signal.SIGINT, signal.SIGTERM)
                if signal.getsignal(n) not in (signal.SIG_IGN, None)
            ]
            handlers = {number: signal.signal(number, self._on_signal) for number in handled}
        try:
            with suppress(_Signalled):
                yield
            self._save()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._signal is not None:
            signal.raise_signal(self._signal)
            raise KeyboardInterrupt

    @property
    def _is_new(self) -> bool:
        return self._position == len(self._finished)

    def _finish(self, result: Any) -> None:
        self._finished.append(result)
        self._running = None
        self._reach_safe_point()

    def _next_result(self) -> Any:
        self._position += 1
        return self._finished[self._position - 1]

    def _on_signal(self, number: int, frame: Any) -> None:
        self._signal = number
        if self._is_waiting:
            self._is_waiting = False
            raise _Signalled

    def _reach_safe_point(self) -> None:
        if self._signal is not None:
            raise _Signalled
        if time.monotonic() >= self._next_save:
            self._save()

    def _save(self) -> None:
        if self._path is None:
            return
        began = time.monotonic()
        container.save(
            self._path, {"facts": self._facts, "finished": self._finished, "running": self._running}
        )
        pause = (time.monotonic() - began) / _SHARE_OF_TIME_SPENT_SAVING
        self._next_save = began + max(pause, _LEAST_SECONDS_BETWEEN_SAVES)

    def _resume(self, path: Path) -> None:
        stored = container.load(path)
        if not isinstance(stored, dict) or set(stored) != {"facts", "finished", "running"}:
            raise InputError(f"{path} is not a checkpoint. Name another file, so that this one is kept.")
        differences = [
            f"{key} was {stored['facts'].get(key, 'absent')} and is now {self._facts.get(key, 'absent')}"
            for key in stored["facts"] | self._facts
            if stored["facts"].get(key) != self._facts.get(key)
        ]
        if differences:
            unnamed = len(differences) - _MOST_DIFFERENCES_NAMED
            raise InputError(
                f"The checkpoint {path} comes from other data or settings: "
                + "; ".join(differences[:_MOST_DIFFERENCES_NAMED])
                + (f"; and {unnamed} more" if unnamed > 0 else "")
                + ". Run with the earlier ones, or delete it to start afresh."
            )
        self._finished, self._running = list(stored["finished"]), stored["running"]


def describe(value: Any) -> str:
    """A short text that changes whenever `value` does."""
    if value is None or isinstance(value, str | bool):
        return str(value)
    if isinstance(value, Real):
        return str(float(value)).removesuffix(".0")
    arrays: dict[str, np.ndarray] = {}
    digest = hashlib.sha256(json.dumps(flatten(value, arrays), default=str).encode())
    for array in arrays.values():
        digest.update(f"{array.shape}{array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return f"{type(value).__name__} {digest.hexdigest()[:12]}"
