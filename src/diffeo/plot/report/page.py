"""The parts of a report, and the figures that atlases and registrations share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import LimitError
from diffeo.losses import Loss, WeightedSum
from diffeo.plot.choose import view_of
from diffeo.plot.colours import BLUE, GREY, INK, is_colour
from diffeo.plot.films import frame, view_holding
from diffeo.plot.graph import Graph
from diffeo.plot.scene import Lines, Scene, chart, curves, spread
from diffeo.plot.solid import Solid
from diffeo.plot.view import View
from diffeo.spaces.space import Space
from diffeo.spaces.warp import Exponential, Warp

RESOLUTION = 320
_MOST_CHANNELS = 6
_MOST_STEPS = 400
_PROBES = 16_000


class Panel(NamedTuple):
    """One scene, or the frames of a film with a label for each. A film rests at frame `start`."""

    caption: str
    scenes: Sequence[Scene]
    labels: Sequence[str] = ()
    start: int = 0


class Card(NamedTuple):
    panels: Sequence[Panel]
    title: str = ""
    note: str = ""


@dataclass(frozen=True)
class Section:
    """`columns` cards side by side on a wide screen, and a table whose first row is its heading."""

    title: str
    note: str
    cards: Sequence[Card]
    columns: int = 3
    table: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class Page:
    title: str
    summary: str
    facts: dict[str, str]
    sections: Sequence[Section]
    warnings: Sequence[str] = field(default_factory=list)


def card(caption: str, scene: Scene) -> Card:
    return Card([Panel(caption, [scene])])


def is_volume(thing: Data) -> bool:
    return isinstance(thing, Image) and thing.ndim == 3


def is_surface(thing: Data) -> bool:
    return isinstance(thing, Shape) and thing.cells is not None and thing.cells.shape[1] == 3


def ending(converged: bool) -> str:
    return "The optimiser converged." if converged else "More iterations might fit a little better."


def warnings(ignored: int) -> list[str]:
    return (
        [f"Values or landmarks left out of the loss, as missing or masked: {ignored:,}."] if ignored else []
    )


def columns_for(thing: Data, usual: int) -> int:
    """Three slices need a wide card."""
    return min(usual, 2) if is_volume(thing) else usual


def views_of(things: Sequence[Data]) -> list[View]:
    """One view, or one for each channel of signals."""
    view, first = view_of(things, RESOLUTION), things[0]
    if not isinstance(view, Graph) or not isinstance(first, Image) or first.n_channels == 1:
        return [view]
    return [Graph(view.bounds, RESOLUTION, things, k) for k in range(min(first.n_channels, _MOST_CHANNELS))]


def describe(thing: Data) -> str:
    """Such as "28 × 28 picture"."""
    if isinstance(thing, Shape):
        kind = (
            "landmarks"
            if thing.cells is None
            else ("points on a curve", "vertices")[thing.cells.shape[1] - 2]
        )
        return f"{len(thing.points):,} {kind} in {thing.ndim}D"
    size = " × ".join(f"{n:,}" for n in thing.grid.shape)
    channels = f", {thing.n_channels} channels" if thing.n_channels > 1 and not is_colour(thing) else ""
    return f"{size} {('samples', 'pixels', 'voxels')[thing.ndim - 1]}{channels}"


def loss_name(loss: Loss) -> str:
    parts = [part for part, _ in loss.terms] if isinstance(loss, WeightedSum) else [loss]
    names = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(part).__name__) for part in parts)
    return " + ".join(name if name.isupper() else name.lower() for name in names)


def pose_name(align: str) -> str:
    return {"ends": "stretched to fit", "centres": "centred"}.get(align, align)


def space_facts(space: Space) -> dict[str, str]:
    facts = {"Space": type(space).__name__, "Finest scale": f"{space.scale:.3g}"}
    if space.geometry is not None:
        facts["Control points"] = f"{len(space.geometry):,}"
    return facts | {"Parameters": f"{space.dim:,}"}


def jacobian_range(view: View, warps: Sequence[Warp]) -> str:
    """The extreme determinants on a lattice over the view's box."""
    ndim = len(view.bounds)
    count = min(view.resolution, round((_PROBES / len(warps)) ** (1 / ndim)))
    inset = view.bounds + np.ptp(view.bounds, axis=1, keepdims=True) / (2 * count) * [1, -1]
    points = Grid.spanning(inset, [count] * ndim).points()
    determinants = np.concatenate([view.determinants(points, warp) for warp in warps])
    return f"{determinants.min():.3g} to {determinants.max():.3g}"


def grid_scene(view: View, thing: Data, warp: Warp, lines: int = 16) -> Scene:
    """The deformed grid, with the outline of a shape to tell where it is."""
    if isinstance(view, Graph):
        return view.warps([warp])
    flat = view.sections() if isinstance(view, Solid) else view
    outline = flat.data(thing, warp, INK) if isinstance(thing, Shape) else []
    return flat.scene(flat.grid(warp, lines, GREY if outline else BLUE) + outline)


def jacobian_scene(view: View, thing: Data, warp: Warp) -> Scene:
    return (
        view.painted(thing, warp)
        if isinstance(view, Solid) and isinstance(thing, Shape)
        else view.jacobian(warp)
    )


def frame_count(thing: Data) -> int:
    return 5 if is_volume(thing) else 9 if is_surface(thing) else 17


def films(view: View, thing: Data, labelled: Sequence[dict[str, Exponential]], rest: str) -> list[Panel]:
    """Films in one view, which rest at the frame labelled `rest`.

    They go beyond the data, so they leave out the frames whose warps are too violent to integrate quickly.
    """
    tame = [{label: warp for label, warp in film.items() if _is_tame(warp)} for film in labelled]
    if isinstance(thing, Shape):
        ends = [list(film.values())[end] for film in tame if film for end in (0, -1)]
        view = view_holding(thing, ends, RESOLUTION)
    panels = []
    for film in tame:
        scenes, labels = [frame(view, thing, warp) for warp in film.values()], list(film)
        panels.append(
            Panel("", scenes or [view.scene([])], labels, labels.index(rest) if rest in film else 0)
        )
    return panels


def _is_tame(warp: Exponential) -> bool:
    try:
        return warp.space.steps(warp.params[None], warp.time)[0] <= _MOST_STEPS
    except LimitError:
        return False


def convergence_card(history: np.ndarray) -> Card:
    values = np.asarray(history, float).ravel()
    shown = spread(len(values), 1000)
    positive = bool((values > 0).all()) and values.max() > 30 * values.min()
    line = Lines(curves(shown, np.log10(values[shown]) if positive else values[shown]), BLUE, 1.6)
    scene = chart([line], "iteration", "log₁₀ objective" if positive else "objective")
    return card("Convergence, stage after stage", scene)
