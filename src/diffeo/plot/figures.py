"""The figures that users call."""

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from diffeo.data import checks
from diffeo.data.coerce import as_data
from diffeo.errors import InputError
from diffeo.kernels.devices import to_host
from diffeo.plot.axes import draw
from diffeo.plot.choose import view_of, view_of_box, view_of_warp, without_pose
from diffeo.plot.colours import BLUE, GREY, ORANGE
from diffeo.plot.graph import Graph
from diffeo.plot.scene import Mark, Raster, Scene, holding
from diffeo.plot.solid import Solid
from diffeo.plot.view import View
from diffeo.spaces.batches import checked_params, checked_points
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Warp

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESOLUTION = 800


def data(thing: Any, *, colour: str = BLUE, ax: "Axes | None" = None) -> "Axes":
    """A signal, a picture, three slices of a volume, landmarks, a curve or a surface."""
    shown = as_data(thing, "thing")
    view = view_of([shown], _RESOLUTION)
    return draw(view.scene(view.data(shown, colour=_hex(colour))), ax)


def overlay(first: Any, second: Any, *, ax: "Axes | None" = None) -> "Axes":
    """The first in magenta and the second in green. Images are grey where they agree."""
    one, other = as_data(first, "first"), as_data(second, "second")
    view = view_of([other, one], _RESOLUTION)
    return draw(view.scene(view.pair(one, None, other)), ax)


def tessellation(space: Space, *, over: Any = None, colour: str = GREY, ax: "Axes | None" = None) -> "Axes":
    """The cells of a CPAB space."""
    if not hasattr(space, "tessellation"):
        raise InputError(f"{space!r} has no tessellation. For an LDDMM space, use plot.control_points.")
    view, under = _setting(space, over)
    return draw(holding(view.scene(under + view.edges(space.tessellation.edges(), _hex(colour)))), ax)


def control_points(
    space: Space, params: ArrayLike | None = None, *, over: Any = None, ax: "Axes | None" = None
) -> "Axes":
    """The control points of an LDDMM space, with the momenta `params` as arrows."""
    view, under = _setting(space, over)
    if space.geometry is None:
        raise InputError(f"{space!r} has no control points. For a CPAB space, use plot.tessellation.")
    marks = view.control_points(space.geometry, None if params is None else _single(params, space))
    return draw(holding(view.scene(under + marks)), ax)


def velocity(
    space: Space,
    params: ArrayLike,
    *,
    over: Any = None,
    arrows: int = 16,
    colour: str = ORANGE,
    ax: "Axes | None" = None,
) -> "Axes":
    """The initial velocity field, with `arrows` along the longest side; in one dimension, its graph."""
    view, under = _setting(space, over)
    scene = view.velocity(space, _single(params, space), checks.count(arrows, "arrows"), _hex(colour))
    return draw(_above(scene, under), ax)


def deformed_grid(
    warp: Warp, *, over: Any = None, lines: int = 16, colour: str = BLUE, ax: "Axes | None" = None
) -> "Axes":
    """A regular grid after `warp`, with `lines` along the longest side; in one dimension, the warp's graph.

    The grid covers the warp's source, or else `over`, or else its space. `over` is drawn as it is.
    """
    view, under = _setting(warp, over)
    if isinstance(view, Graph) and over is None:
        return draw(view.warps([warp], _hex(colour)), ax)
    ruled = view_of_warp(warp, _RESOLUTION) if warp.source is not None and warp.ndim == 2 else view
    return draw(holding(view.scene(under + ruled.grid(warp, checks.count(lines, "lines"), _hex(colour)))), ax)


def trajectories(
    warp: Warp,
    points: ArrayLike | None = None,
    *,
    over: Any = None,
    colour: str = BLUE,
    ax: "Axes | None" = None,
) -> "Axes":
    """The paths of `(n, ndim)` points (default: a lattice) from time 0 to a dot at time 1, without a pose."""
    view, under = _setting(warp, over)
    starts = view.lattice(12) if points is None else to_host(checked_points(points, warp.ndim))
    warp, times = without_pose(warp), np.linspace(0, 1, 25)
    paths = np.stack([view.moved(starts.reshape(-1, warp.ndim), warp.at(time)) for time in times], axis=1)
    return draw(_above(view.trajectories(paths, times, _hex(colour)), under), ax)


def jacobian(warp: Warp, *, over: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The Jacobian determinant where the warp starts: red where it expands, and blue where it shrinks.

    A surface passed as `over` takes the colours. An image only sets the region.
    """
    view, under = _setting(warp, over)
    if isinstance(view, Solid) and over is not None:
        return draw(view.painted(over, warp), ax)
    scene = view.jacobian(warp)
    outlines = [] if scene.labels else [mark for mark in under if not isinstance(mark, Raster)]
    return draw(dataclasses.replace(scene, marks=scene.marks + outlines), ax)


def _setting(subject: Space | Warp, over: Any) -> tuple[View, list[Mark]]:
    """The view of a space or a warp, and the marks of the data under it."""
    if not isinstance(subject, Space | Warp):
        raise InputError(f"This figure needs a space or a warp, but was given a {type(subject).__name__}.")
    if isinstance(subject, Warp) and subject.batch is not None:
        raise InputError(f"A figure shows one warp, but this is a batch of {subject.batch}. Take one row.")
    if over is None and isinstance(subject, Warp):
        return view_of_warp(subject, _RESOLUTION), []
    if over is None and isinstance(subject, Space):
        return view_of_box(subject.bounds, _RESOLUTION), []
    thing = as_data(over, "over")
    if thing.ndim != subject.ndim:
        raise InputError(
            f"over is {thing.ndim}-dimensional, but what is drawn is {subject.ndim}-dimensional."
        )
    view = view_of([thing], _RESOLUTION)
    return view, view.data(thing, colour=GREY)


def _above(scene: Scene, under: list[Mark]) -> Scene:
    """A graph of another quantity has no place for a signal."""
    return scene if scene.labels else holding(dataclasses.replace(scene, marks=under + scene.marks))


def _single(params: ArrayLike, space: Space) -> np.ndarray:
    array = to_host(checked_params(params, space.shape))
    if array.shape != space.shape:
        raise InputError(
            f"A figure shows one set of parameters, but params holds {len(array)}. Take one row."
        )
    return array


def _hex(colour: str) -> str:
    from matplotlib.colors import is_color_like, to_hex

    if not is_color_like(colour):
        raise InputError(f"colour is {colour!r}. Use one that Matplotlib knows, such as 'red' or 'C1'.")
    return to_hex(colour)
