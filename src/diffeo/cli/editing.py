"""`diffeo edit`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

import diffeo


def edit(
    file: Path,
    /,
    *,
    space: Literal["cpab", "lddmm"] = "cpab",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lt=2**16))] = 0,
    browser: Annotated[bool, Parameter(negative="--no-browser")] = True,
) -> None:
    """Drag a picture without folding it, or slide an atlas along its modes, in a browser.

    Args:
        file: A picture, or an atlas.diffeo.
        space: The family of warps that a picture starts in.
        port: Where the editor listens, on this machine alone. 0 takes a free port.
        browser: Open the editor in the default browser.
    """
    diffeo.editor.serve(file, space, port, browser)
