"""Editing a picture by its handles. The page gives and takes positions as shares of the picture's sides."""

import base64
import io
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.separable import AxisMap
from diffeo.editor.session import Message, Session
from diffeo.errors import InputError
from diffeo.plot.choose import view_of
from diffeo.plot.markup import markup
from diffeo.plot.sections import Sections
from diffeo.spaces.cpab import CPAB
from diffeo.spaces.lddmm import LDDMM
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp
from diffeo.tasks.handles import Handles

_PREVIEW = 640  # Pixels along the longer side.
_STRIDE = 4  # Cells and kernels span some twenty times as many pixels.
_CELLS = 8
_MOST_HANDLES = 64
_TIMES = (-1.0, 2.0)


@dataclass(frozen=True)
class Settings:
    """The boundary and the volume constrain only CPAB."""

    space: str = "cpab"
    boundary: str = "sliding"
    volume: bool = False


@dataclass(frozen=True)
class Edit:
    settings: Settings
    sources: np.ndarray
    targets: np.ndarray
    params: np.ndarray


class PictureSession(Session[Edit]):
    def __init__(self, image: Data, space: str = "cpab") -> None:
        view = view_of([image], _PREVIEW)
        if not isinstance(image, Image) or not isinstance(view, Sections) or image.ndim != 2:
            raise InputError(f"The editor takes a 2D picture or an atlas, but was given {image!r}.")
        self._grid_of_image, self._view, self._pane = image.grid, view, view.panes[0]
        self._pixel = view.size / view.resolution
        self._preview = view.picture(image)
        self._nodes = self._preview.grid.resized([n // _STRIDE + 2 for n in self._preview.grid.shape])
        self._enlargements = [*map(AxisMap.linear, self._nodes.shape, self._preview.grid.shape)]
        self._solvers: dict[Settings, Handles] = {}
        self._time = 1.0
        nowhere = np.empty((0, 2), view.dtype)
        super().__init__(image, self._solved(Settings(space), nowhere, nowhere))
        self.actions |= {
            "show": self._warm_up,
            "add": self._add,
            "drag": self._drag,
            "remove": self._remove,
            "settings": self._settings,
            "time": self._set_time,
        }

    @property
    def warp(self) -> Warp:
        space, grid = self._solver(self.edit.settings).space, self._grid_of_image
        return space.exp(self.edit.params).at(self._time).between(grid, grid)

    def cleared(self) -> Edit:
        self._time = 1.0
        return self._solved(self.edit.settings, self.edit.sources[:0], self.edit.targets[:0])

    def frame(self) -> Message:
        warp, sources = self.warp, self.edit.sources
        handles = warp(sources) if len(sources) else sources
        misses = np.linalg.norm(handles - self.edit.targets, axis=1)
        overlay = markup(self._view.scene(self._view.grid(warp, 16, "#ffffff"))) if self.shows_grid else ""
        return {
            "kind": "picture",
            "picture": _jpeg(self._previewed(warp)),
            "aspect": float(np.divide(*np.ptp(self._pane.box, axis=1))),
            "overlay": str(overlay),
            "sources": self._shares(sources),
            "handles": self._shares(handles),
            "short": (misses > 1.5 * self._pixel).tolist() if self._time == 1 else [],
            "settings": vars(self.edit.settings),
            "time": self._time,
        }

    def _previewed(self, warp: Warp) -> np.ndarray:
        """The warp is integrated on a lattice, and interpolated for the pixels in between."""
        origins = warp.inverse.carry(self._nodes, self._view.dtype, np).moved.reshape(*self._nodes.shape, 2)
        rows, columns = self._enlargements
        origins = rows(columns(np.ascontiguousarray(origins), 1), 0)
        levels = resample(self._preview.array[None], self._preview.grid, origins.reshape(1, -1, 2))
        return levels.reshape(self._preview.array.shape)

    def _warm_up(self, request: Message) -> None:
        """Load or compile the solver's kernels now, and not in the middle of the first drag."""
        centre = self._position({"at": [0.5, 0.5]})[None]
        self._solver(self.edit.settings).solve(centre, centre + self._pixel)

    def _add(self, request: Message) -> None:
        """Pin the point that is now under the cursor, which leaves the picture as it is."""
        if len(self.edit.sources) >= _MOST_HANDLES:
            raise InputError(f"There are {_MOST_HANDLES} handles already. Remove one first.")
        source = self.warp.inverse(self._position(request)[None])
        self._time = 1.0
        sources, targets = (
            np.vstack([self.edit.sources, source]),
            np.vstack([self.edit.targets, self.warp(source)]),
        )
        self.change(replace(self.edit, sources=sources, targets=targets), request.get("gesture"))

    def _drag(self, request: Message) -> None:
        targets = self.edit.targets.copy()
        targets[self._index(request)] = self._position(request)
        landing = self._solver(self.edit.settings).follow(self.edit.params, self.edit.sources, targets)
        self._time = 1.0
        self.change(replace(self.edit, targets=targets, params=landing.params), request.get("gesture"))

    def _remove(self, request: Message) -> None:
        kept = np.arange(len(self.edit.sources)) != self._index(request)
        sources, targets = self.edit.sources[kept], self.edit.targets[kept]
        landing = self._solver(self.edit.settings).follow(self.edit.params, sources, targets, settle=True)
        self.change(Edit(self.edit.settings, sources, targets, landing.params))

    def _settings(self, request: Message) -> None:
        boundary = checks.one_of(request.get("boundary"), ("sliding", "fixed", "free"), "boundary")
        settings = Settings(str(request.get("space")), boundary, bool(request.get("volume")))
        self.change(self._solved(settings, self.edit.sources, self.edit.targets))

    def _set_time(self, request: Message) -> None:
        time = float(np.clip(checks.number(request.get("value"), "time"), *_TIMES))
        # Refuses a time at which the warp cannot be integrated, before it is shown.
        self._solver(self.edit.settings).space.steps(self.edit.params[None], time)
        self._time = time

    def _solved(self, settings: Settings, sources: np.ndarray, targets: np.ndarray) -> Edit:
        return Edit(settings, sources, targets, self._solver(settings).solve(sources, targets).params)

    def _solver(self, settings: Settings) -> Handles:
        if settings not in self._solvers:
            self._solvers[settings] = Handles(self._space(settings), self._view.size / 4000)
        return self._solvers[settings]

    def _space(self, settings: Settings) -> Space:
        bounds, size = self._view.bounds, self._view.size
        if checks.one_of(settings.space, ("cpab", "lddmm"), "space") == "lddmm":
            return LDDMM.covering(self._preview, kernel_width=size / 6)
        cells = np.maximum(np.ptp(bounds, axis=1) * _CELLS / size, 4).round().astype(int).tolist()
        return CPAB(cells, bounds, settings.boundary, settings.volume)

    def _index(self, request: Message) -> int:
        index = checks.count(request.get("index"), "index", least=0)
        if index >= len(self.edit.sources):
            raise InputError(f"There is no handle {index}.")
        return index

    def _position(self, request: Message) -> np.ndarray:
        shares = checks.finite_array(request.get("at"), "at")
        if shares.shape != (2,):
            raise InputError(f"at must be two numbers, but has shape {shares.shape}.")
        low, high = self._pane.box.T
        return self._pane.world(*(low + shares.clip(0, 1) * (high - low))).astype(self._view.dtype)

    def _shares(self, points: np.ndarray) -> list[list[float]]:
        low, high = self._pane.box.T
        return ((self._pane.project(points) - low) / (high - low)).tolist()


def _jpeg(levels: np.ndarray) -> str:
    stream = io.BytesIO()
    channels = [PIL.Image.fromarray(channel) for channel in (levels + 0.5).astype(np.uint8)]
    PIL.Image.merge("RGB" if len(channels) == 3 else "L", channels).save(stream, "jpeg", quality=85)
    return base64.b64encode(stream.getvalue()).decode()
