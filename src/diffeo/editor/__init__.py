"""Drag a picture without folding it, or slide an atlas along its modes, in a browser or a notebook."""

import os
import threading
import webbrowser
from contextlib import suppress
from typing import Any

from diffeo import files
from diffeo.data.coerce import as_data
from diffeo.editor.modes import ModeSession
from diffeo.editor.picture import PictureSession
from diffeo.editor.session import Session
from diffeo.extras import require

__all__ = ["open_session", "serve", "widget"]


def open_session(thing: Any, space: str = "cpab") -> Session:
    """The editor's state for a picture or an `Atlas`, or for the file that holds one."""
    thing = files.read(thing) if isinstance(thing, str | os.PathLike) else thing
    if getattr(thing, "kind", None) == "atlas":
        return ModeSession(thing)
    return PictureSession(as_data(thing, "The picture to edit"), space)


def serve(thing: Any, space: str = "cpab", port: int = 0, open_browser: bool = True) -> None:
    """Serve the editor to this machine alone, print its address, and return on Ctrl-C.

    Args:
        thing: A 2D image or an `Atlas`, or the path of one.
        space: The space that a picture starts in, "cpab" or "lddmm".
        port: 0 takes a free one.
        open_browser: Whether to open the address in the default browser.
    """
    for module in ("starlette", "uvicorn", "websockets"):
        require(module, "editor")
    from diffeo.editor.server import serving

    with serving(open_session(thing, space), port) as address, suppress(KeyboardInterrupt):
        print(f"The editor is at {address}\nPress Ctrl-C to stop it.", flush=True)
        if open_browser:
            webbrowser.open(address)
        # Windows delivers Ctrl-C only between waits.
        while not threading.Event().wait(1):
            pass


def widget(thing: Any, space: str = "cpab") -> Any:
    """The editor as a notebook widget. Its `.warp` and `.warped` follow what is done in it."""
    require("anywidget", "editor")
    from diffeo.editor.notebook import EditorWidget

    return EditorWidget(open_session(thing, space))
