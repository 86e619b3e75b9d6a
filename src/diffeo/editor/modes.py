"""Sliding an atlas's template along its principal modes."""

from typing import TYPE_CHECKING

import numpy as np

from diffeo.data import checks
from diffeo.editor.session import Message, Session
from diffeo.errors import InputError
from diffeo.plot.films import frame, view_holding
from diffeo.plot.markup import markup
from diffeo.spaces.warp import Warp

if TYPE_CHECKING:
    from diffeo.tasks.atlas import Atlas

_REACH = 3.0  # Standard deviations.
_RESOLUTION = 400


class ModeSession(Session[np.ndarray]):
    """An edit is each mode's distance from the mean, in standard deviations."""

    def __init__(self, atlas: "Atlas") -> None:
        self._modes = modes = atlas.modes
        super().__init__(atlas.template, self.cleared())
        first = range(min(len(modes.variances), 2))
        extremes = [modes.space.exp(modes.along(k, side * _REACH)) for k in first for side in (-1, 1)]
        self._view = view_holding(atlas.template, extremes, _RESOLUTION)
        self.actions["modes"] = self._slide

    @property
    def warp(self) -> Warp:
        modes = self._modes
        offset = np.tensordot(self.edit * np.sqrt(modes.variances), modes.directions, axes=1)
        return modes.space.exp((modes.mean + offset).astype(modes.mean.dtype))

    def cleared(self) -> np.ndarray:
        return np.zeros(len(self._modes.variances))

    def frame(self) -> Message:
        scene = frame(self._view, self.original, self.warp, grid=self.shows_grid)
        return {
            "kind": "modes",
            "overlay": str(markup(scene)),
            "deviations": self.edit.tolist(),
            "shares": (self._modes.variances / self._modes.variances.sum()).tolist(),
            "reach": _REACH,
        }

    def _slide(self, request: Message) -> None:
        deviations = checks.finite_array(request.get("values"), "values").astype(float)
        if deviations.shape != self.edit.shape:
            raise InputError(f"values must be {len(self.edit)} numbers, one for each mode.")
        self.change(deviations.clip(-_REACH, _REACH), request.get("gesture"))
