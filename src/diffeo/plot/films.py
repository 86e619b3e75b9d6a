"""Data under a sequence of warps, in one fixed view."""

from collections.abc import Sequence

from diffeo.data.coerce import Data
from diffeo.data.shape import Shape
from diffeo.plot.choose import view_of
from diffeo.plot.colours import BLUE, GREY
from diffeo.plot.scene import Scene
from diffeo.plot.view import View
from diffeo.spaces.warp import Warp


def view_holding(thing: Data, warps: Sequence[Warp], resolution: int) -> View:
    """The view of `thing`, wide enough for a shape to stay in sight under `warps`."""
    view = view_of([thing], resolution)
    if not isinstance(thing, Shape):
        return view
    small = view.small_shape(thing)
    return view_of([thing, *(small.replace(points=view.moved(small.points, w)) for w in warps)], resolution)


def frame(view: View, thing: Data, warp: Warp, grid: bool = True) -> Scene:
    """`thing` under `warp`. A grid would hide what is solid or sliced, so only flat views get one."""
    marks = view.data(thing, warp)
    if not grid or thing.ndim == 3:
        return view.scene(marks)
    if isinstance(thing, Shape) or thing.ndim == 1:
        return view.scene(view.grid(warp, colour=GREY) + marks)
    return view.scene(marks + view.grid(warp, 12, BLUE))
