"""The report of a registration."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.interpolation import resample
from diffeo.data.shape import Shape
from diffeo.kernels.devices import to_host
from diffeo.plot.colours import GREEN, MAGENTA
from diffeo.plot.report import page
from diffeo.plot.report.page import Card, Page, Section, card
from diffeo.plot.scene import holding, spread
from diffeo.plot.view import View

if TYPE_CHECKING:
    from diffeo.tasks.registration.register import Registration

_LEGEND = {"moving": MAGENTA, "fixed": GREEN}
_PROBES = 20_000


def registration_page(result: "Registration") -> Page:
    parts = list(zip(*map(_parts, (result.moving, result.warped, result.fixed)), strict=True))
    moving, warped, fixed = parts[0]
    if isinstance(fixed, Image):  # Landmarks that go with a picture are shown the same way up.
        parts[1:] = [tuple(_in_frame(thing, fixed.grid.frame) for thing in part) for part in parts[1:]]
    view = page.views_of([moving])[0]
    comparisons = [_comparison(result, *part) for part in parts]
    comparisons[1:] = [replace(c, title=f"Part {k}") for k, c in enumerate(comparisons[1:], 2)]
    measure, before = _agreement(moving, fixed)
    facts = page.space_facts(result.space) | {
        "Pose": page.pose_name(result.align),
        measure: f"{before:.3g} → {_agreement(warped, fixed)[1]:.3g}",
        "Jacobian determinant": page.jacobian_range(view, [result.warp]),
    }
    return Page(
        f"{moving.name or 'Moving'} onto {fixed.name or 'fixed'}",
        f"From {page.describe(moving)} to {page.describe(fixed)}, by the {page.loss_name(result.loss)} loss. "
        + page.ending(result.converged),
        facts,
        [*comparisons, _deformation(result, view, moving)],
        page.warnings(result.ignored),
    )


def _parts(data: Any) -> tuple[Data, ...]:
    return data if isinstance(data, tuple) else (data,)


def _in_frame(thing: Data, frame: str) -> Data:
    return thing.replace(frame=frame) if isinstance(thing, Shape) else thing


def _agreement(moving: Any, fixed: Any) -> tuple[str, float]:
    """A familiar measure, whatever the loss was, from a bounded number of samples."""
    if isinstance(fixed, Image):
        return "Correlation", _correlation(moving, fixed)
    if fixed.cells is None and moving.points.shape == fixed.points.shape:
        return "Mean distance", float(np.nanmean(np.linalg.norm(moving.points - fixed.points, axis=1)))
    from scipy.spatial import KDTree

    points = moving.points[moving.present]
    distances, _ = KDTree(fixed.points[fixed.present]).query(points[spread(len(points), _PROBES)])
    return "Distance to the nearest point", float(np.mean(distances))


def _correlation(moving: Image, fixed: Image) -> float:
    axes = np.ix_(*(spread(n, round(_PROBES ** (1 / fixed.ndim))) for n in fixed.grid.shape))
    points = fixed.grid.to_world(np.stack(np.broadcast_arrays(*axes), axis=-1).reshape(1, -1, fixed.ndim))
    points = points.astype(np.result_type(moving.grid.precision, fixed.grid.precision))
    found = resample(to_host(moving.channels_first[None, :1]), moving.grid, points, outside="auto")
    values = np.array([found.ravel(), to_host(fixed.channels_first[0][axes]).ravel()], float)
    values = values[:, np.isfinite(values).all(axis=0)]
    return float(np.corrcoef(values)[0, 1]) if values.size and np.ptp(values, axis=1).all() else 0.0


def _comparison(result: "Registration", moving: Data, warped: Data, fixed: Data) -> Section:
    stages = {"Before": moving, "After the pose": moving.transformed(result.pose.matrix), "After": warped}
    if result.align == "none":
        del stages["After the pose"]
    note = "The moving data is magenta, and the fixed is green."
    if isinstance(fixed, Shape) or fixed.ndim == 1:
        # Data that starts far away gets a wider view of its own.
        near = page.views_of([fixed, *list(stages.values())[len(stages) - 2 :]])
        rows = zip(page.views_of([fixed, moving]), near, strict=True)
        cards = [
            _overlay(name, wide if name == "Before" and len(stages) == 3 else view, thing, fixed)
            for wide, view in rows
            for name, thing in stages.items()
        ]
        return Section("Before and after", note, cards, len(stages))
    own, view = page.views_of([moving])[0], page.views_of([fixed])[0]
    overlays = [_overlay(name, view, thing, fixed) for name, thing in stages.items()]
    singles = [card("Moving", own.scene(own.data(moving)))]
    singles += [
        card(name, view.scene(view.data(thing))) for name, thing in [("Warped", warped), ("Fixed", fixed)]
    ]
    note += " They are grey where they agree."
    if page.is_volume(fixed):
        cards = [c for row in zip(singles, overlays, strict=False) for c in row] + singles[len(overlays) :]
        return Section("Before and after", note, cards, 2)
    return Section("Before and after", note, singles + overlays, 3)


def _overlay(caption: str, view: View, moving: Data, fixed: Data) -> Card:
    return card(caption, view.scene(view.pair(moving, None, fixed), legend=_LEGEND))


def _deformation(result: "Registration", view: View, moving: Data) -> Section:
    warp, draft = result.space.exp(result.params), result.space.draft().exp(result.params)
    times = np.linspace(-0.5, 1.5, page.frame_count(moving))
    cards = [
        card("Deformed grid" if moving.ndim > 1 else "The warp", page.grid_scene(view, moving, warp, 24)),
        card("Jacobian determinant", page.jacobian_scene(view, moving, warp)),
    ]
    (film,) = page.films(view, moving, [{f"t = {t:g}": draft.at(t) for t in times}], "t = 1")
    cards.append(Card([film._replace(caption="Along the warp, and beyond")]))
    geometry = result.space.geometry
    if geometry is not None and moving.ndim > 1 and not page.is_volume(moving):
        marks = view.data(moving) + view.control_points(geometry, np.asarray(result.params))
        cards.append(card("Control points and momenta", holding(view.scene(marks))))
    if len(result.history) > 1:
        cards.append(page.convergence_card(result.history))
    note = "Shown on the moving data, without the pose. The warp expands where its determinant is above 1."
    return Section("The warp", note, cards, page.columns_for(moving, 3))
