"""What both editors share: requests and replies, undo and redo, and saving."""

import base64
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from diffeo import files
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.errors import DiffeoError, InputError
from diffeo.spaces.warp import Warp

Edit = TypeVar("Edit")
Message = dict[str, Any]

_MOST_UNDOS = 500


class Session(ABC, Generic[Edit]):
    """Answers each request, `{"action": NAME, ...}`, with the next frame. An edit is immutable."""

    def __init__(self, original: Data, start: Edit) -> None:
        self.original, self.edit = original, start
        self.shows_grid = False
        self.actions: dict[str, Callable[[Message], Message | None]] = {
            "show": lambda request: None,
            "grid": self._grid,
            "undo": lambda request: self._travel(self._past, self._future),
            "redo": lambda request: self._travel(self._future, self._past),
            "reset": lambda request: self.change(self.cleared()),
            "save": self._save,
        }
        self._past: list[Edit] = []
        self._future: list[Edit] = []
        self._gesture: Any = None
        self._lock = threading.Lock()

    @property
    @abstractmethod
    def warp(self) -> Warp:
        """The warp that is shown."""

    @abstractmethod
    def cleared(self) -> Edit:
        """The edit that Reset gives."""

    @abstractmethod
    def frame(self) -> Message:
        """What the page needs to show the current edit."""

    @property
    def warped(self) -> Data:
        """The data under the warp, at full resolution and in its own type."""
        moved = self.warp.apply(self.original)
        if isinstance(self.original, Image) and self.original.array.dtype.kind != "f":
            return moved.replace(array=np.rint(moved.array).astype(self.original.array.dtype))
        return moved

    def respond(self, request: Any) -> Message:
        """A request that cannot be carried out changes nothing, and its reply says why."""
        with self._lock:
            before = self.edit, self._past.copy(), self._future.copy()
            try:
                if not isinstance(request, dict):
                    raise InputError("A request is a JSON object.")
                extras = self.actions[checks.one_of(request.get("action"), self.actions, "action")](request)
                reply = self.frame() | (extras or {})
            except DiffeoError as error:
                self.edit, self._past, self._future = before
                reply = self.frame() | {"error": str(error)}
            history = {"canUndo": bool(self._past), "canRedo": bool(self._future)}
            return reply | history | {"name": self.original.name, "grid": self.shows_grid}

    def change(self, edit: Edit, gesture: Any = None) -> None:
        """Changes in a row with the same `gesture`, such as those of one drag, are undone together."""
        if gesture is None or gesture != self._gesture:
            self._past = [*self._past[-_MOST_UNDOS:], self.edit]
        self.edit, self._future, self._gesture = edit, [], gesture

    def _travel(self, source: list[Edit], destination: list[Edit]) -> None:
        if source:
            destination.append(self.edit)
            self.edit, self._gesture = source.pop(), None

    def _grid(self, request: Message) -> None:
        self.shows_grid = bool(request.get("value"))

    def _save(self, request: Message) -> Message:
        """The browser downloads the file, so the page can never name a path on this machine."""
        is_warp = checks.one_of(request.get("what"), ("picture", "warp"), "what") == "warp"
        ending = "warp.diffeo" if is_warp else f"edited{_suffix(self.original)}"
        with tempfile.TemporaryDirectory() as folder:
            files.write(Path(folder, ending), self.warp if is_warp else self.warped)
            content = base64.b64encode(Path(folder, ending).read_bytes()).decode()
        return {"download": {"name": f"{self.original.name or 'diffeo'}-{ending}", "content": content}}


def _suffix(thing: Data) -> str:
    """A format that loses nothing."""
    if not isinstance(thing, Image):
        return ".csv" if thing.cells is None else ".obj"
    if thing.ndim == 1:
        return ".csv"
    if thing.ndim == 3 or thing.grid.frame == "lps":
        return ".nii.gz"
    return ".png" if thing.array.dtype in (np.uint8, np.bool_) and thing.n_channels <= 4 else ".tif"
