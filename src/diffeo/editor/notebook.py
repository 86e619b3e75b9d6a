"""The editor as an anywidget."""

from typing import Any

import anywidget

from diffeo.data.coerce import Data
from diffeo.editor import assets
from diffeo.editor.session import Session
from diffeo.spaces.warp import Warp


class EditorWidget(anywidget.AnyWidget):
    _esm = assets.script()
    _css = assets.style()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.on_msg(self._answer)

    @property
    def warp(self) -> Warp:
        """The warp that is shown."""
        return self.session.warp

    @property
    def warped(self) -> Data:
        """The data under that warp, at full resolution."""
        return self.session.warped

    def _answer(self, widget: Any, request: Any, buffers: Any) -> None:
        self.send(self.session.respond(request))
