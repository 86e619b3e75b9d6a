"""The report of a registration."""

from typing import TYPE_CHECKING

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.plot.colours import GREEN, MAGENTA
from diffeo.plot.films import frame, view_holding
from diffeo.plot.report import page
from diffeo.plot.report.page import Card, Page, Panel, Section, card
from diffeo.plot.view import View
from diffeo.spaces.warp import Warp

if TYPE_CHECKING:
    from diffeo.tasks.register import Registration

_LEGEND = {"moving": MAGENTA, "fixed": GREEN}


def registration_page(result: "Registration") -> Page:
    movings, fixeds = (part if isinstance(part, tuple) else (part,) for part in (result.moving, result.fixed))
    moving, fixed = movings[0], fixeds[0]
    view, deformation = page.views_of([moving])[0], result.space.exp(result.params)
    low, high = page.jacobian_range(view, [result.warp])
    facts = page.space_facts(result.space) | {
        "Pose": result.align,
        "Loss": type(result.loss).__name__,
        "Jacobian determinant": f"{low:.3g} to {high:.3g}",
    }
    return Page(
        f"{moving.name or 'Moving'} onto {fixed.name or 'fixed'}",
        f"From {page.describe(moving)} to {page.describe(fixed)}. {page.ending(result.converged)}",
        facts,
        [
            *(_comparison(result, *pair) for pair in zip(movings, fixeds, strict=True)),
            _deformation(result, view, moving, deformation),
        ],
        page.warnings(result.ignored, low, high),
    )


def _comparison(result: "Registration", moving: Data, fixed: Data) -> Section:
    is_picture = isinstance(fixed, Image) and fixed.ndim > 1
    posed = moving.transformed(result.pose.matrix)
    views = page.views_of([fixed] if is_picture else [fixed, posed])
    stages = [("Before" if result.align == "none" else "After the pose", posed, None)]
    stages.append(("After", moving, result.warp))
    rows: list[list[Card]] = []
    for view in views:
        scenes = [view.scene(view.pair(thing, warp, fixed), legend=_LEGEND) for _, thing, warp in stages]
        rows.append([card(name, scene) for (name, *_), scene in zip(stages, scenes, strict=True)])
    if result.align != "none":
        for row, view in zip(rows, page.views_of([fixed, moving]), strict=True):
            row.insert(0, card("Before", view.scene(view.pair(moving, None, fixed), legend=_LEGEND)))
    note = "The moving data is magenta, and the fixed is green."
    if not is_picture:
        return Section(
            "Before and after",
            note,
            [c for row in rows for c in row],
            2 if len(rows) > 1 and len(rows[0]) == 2 else 3,
        )
    own, view = page.views_of([moving])[0], views[0]
    singles = [
        card("Moving", own.scene(own.data(moving))),
        card("Moving, warped", view.scene(view.data(moving, result.warp))),
        card("Fixed", view.scene(view.data(fixed))),
    ]
    note += " They are grey where they agree."
    if page.is_volume(fixed):
        cards = [c for pair in zip(singles, rows[0], strict=False) for c in pair] + singles[len(rows[0]) :]
        return Section("Before and after", note, cards, 2)
    return Section("Before and after", note, singles + rows[0], 3)


def _deformation(result: "Registration", view: View, moving: Data, warp: Warp) -> Section:
    times = np.linspace(-0.5, 1.5, 5 if page.is_volume(moving) else 17).tolist()
    warps = [result.space.draft().exp(result.params).at(time) for time in times]
    wide = view_holding(moving, [warps[0], warps[-1]], page.RESOLUTION)
    scenes = [frame(wide, moving, warp) for warp in warps]
    cards = [
        card("Deformed grid" if moving.ndim > 1 else "The warp", page.grid_scene(view, moving, warp, 24)),
        card("Jacobian determinant", page.jacobian_scene(view, moving, warp)),
        Card([Panel("Along the warp, and beyond", scenes, [f"t = {t:g}" for t in times], times.index(1.0))]),
    ]
    geometry = result.space.geometry
    if geometry is not None and moving.ndim > 1 and not page.is_volume(moving):
        marks = view.data(moving) + view.control_points(geometry, np.asarray(result.params))
        cards.append(card("Control points and momenta", view.scene(marks)))
    if len(result.history) > 1:
        cards.append(page.convergence_card(result.history))
    note = "Shown on the moving data, without the pose. The warp expands where its determinant is above 1."
    return Section("The warp", note, cards, page.columns_for(moving, 3))
