"""GIFs along a warp and along a mode."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import Data, as_data
from diffeo.errors import InputError
from diffeo.io import atomic
from diffeo.io.formats import checked_path
from diffeo.plot.axes import draw, new_axes
from diffeo.plot.choose import without_pose
from diffeo.plot.films import frame, view_holding
from diffeo.spaces.warp import Warp
from diffeo.tasks.pca import Modes

_RESOLUTION = 450
_FRAME_MILLISECONDS = 70


def animate_warp(
    path: str | os.PathLike[str],
    warp: Any,
    data: Any = None,
    *,
    times: ArrayLike | None = None,
    grid: bool = True,
) -> None:
    """Write a GIF of `data` moving along a warp, forth and back.

    Args:
        path: The file, NAME.gif.
        warp: A warp or a `Registration`. It is shown without its pose.
        data: What moves. Default: a registration's moving data.
        times: Each frame's time, which may lie outside [0, 1]. Default: 21 from 0 to 1.
        grid: Whether a grid moves along.
    """
    from diffeo.tasks.registration.register import Registration

    if isinstance(warp, Registration):
        moving = warp.moving[0] if isinstance(warp.moving, tuple) else warp.moving
        warp, data = warp.space.exp(warp.params), moving if data is None else data
    if not isinstance(warp, Warp) or warp.batch is not None or data is None:
        raise InputError("animate_warp needs a single warp and the data that it moves, or a Registration.")
    stops = _stops(np.linspace(0, 1, 21) if times is None else times, "times")
    warps = [(f"t = {t:.2f}", without_pose(warp).at(t)) for t in stops]
    _write_gif(path, as_data(data, "data", warp.source), warps, grid)


def animate_mode(
    path: str | os.PathLike[str],
    modes: Any,
    mode: int = 0,
    data: Any = None,
    *,
    deviations: ArrayLike | None = None,
    grid: bool = True,
) -> None:
    """Write a GIF of `data` moving along a principal mode, forth and back.

    Args:
        path: The file, NAME.gif.
        modes: An `Atlas`, or the `Modes` that `pca` gives.
        mode: Which mode, counted from 0.
        data: What moves. Default: an atlas's template.
        deviations: Each frame's distance from the mean, in standard deviations. Default: 21 from -2 to 2.
        grid: Whether a grid moves along.
    """
    from diffeo.tasks.atlas import Atlas

    if isinstance(modes, Atlas):
        modes, data = modes.modes, modes.template if data is None else data
    if not isinstance(modes, Modes) or data is None:
        raise InputError("animate_mode needs an Atlas, or the result of pca and the data that it moves.")
    stops = _stops(np.linspace(-2, 2, 21) if deviations is None else deviations, "deviations")
    warps = [(f"{d:+.1f} σ", modes.space.exp(modes.along(mode, d))) for d in stops]
    _write_gif(path, as_data(data, "data"), warps, grid)


def _stops(values: ArrayLike, name: str) -> list[float]:
    stops = checks.finite_array(values, name)
    if stops.ndim != 1 or len(stops) < 2:
        raise InputError(f"{name} must list two numbers or more, one a frame, but has shape {stops.shape}.")
    return (stops.astype(float).round(12) + 0.0).tolist()


def _write_gif(
    path: str | os.PathLike[str], thing: Data, warps: Sequence[tuple[str, Warp]], grid: bool
) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    target = _checked_gif(path)
    view = view_holding(thing, [warp for _, warp in warps], _RESOLUTION)
    ax = new_axes(view.scene([]))
    canvas, pictures = FigureCanvasAgg(ax.figure), []  # type: ignore[arg-type]
    for title, warp in warps:
        # Clearing the axes, or letting the title find its place, would work out all their ticks again.
        for artist in [*ax.images, *ax.collections]:
            artist.remove()
        draw(frame(view, thing, warp, grid), ax).set_title(title, y=1)
        canvas.draw()
        canvas.figure.set_layout_engine("none")  # Later frames keep the first one's layout.
        picture = PIL.Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        pictures.append(picture.quantize(method=PIL.Image.Quantize.MAXCOVERAGE))
    with atomic.writing(target) as draft:
        rest = pictures[1:] + pictures[-2:0:-1]
        pictures[0].save(draft, save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)


def _checked_gif(path: str | os.PathLike[str]) -> Path:
    target = checked_path(path)
    if target.suffix.lower() != ".gif":
        raise InputError(f"{target} cannot hold an animation. Name it NAME.gif.")
    return target
