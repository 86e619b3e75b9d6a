"""The report of an atlas. It shows a bounded number of subjects, from the best fitted to the worst."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from diffeo import io
from diffeo.data.coerce import Data, as_data
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.plot.colours import BLUE, GREEN, GREY, INK, MAGENTA, ORANGE
from diffeo.plot.graph import Graph
from diffeo.plot.report import page
from diffeo.plot.report.page import Card, Page, Panel, Section, card
from diffeo.plot.scene import Dots, Lines, Mark, chart, curves, holding, spread
from diffeo.plot.view import View
from diffeo.spaces.warp import Warp
from diffeo.tasks.atlas.survey import sources_of

if TYPE_CHECKING:
    from diffeo.tasks.atlas import Atlas

_MOST_MODES = 3
_MOST_ROWS = 200


class Example(NamedTuple):
    """A subject, if it was given, and the warp towards it. Both are in the template's frame."""

    number: int
    data: Data | None
    warp: Warp


def atlas_page(atlas: "Atlas", subjects: Any) -> Page:
    template = atlas.template
    examples = _examples(atlas, subjects, 60 if template.ndim == 1 else 3 if page.is_volume(template) else 8)
    views = page.views_of([template, *(e.data for e in examples if e.data is not None)])
    facts = {"Subjects": f"{len(atlas.params):,}"} | page.space_facts(atlas.space)
    facts |= {"Pose": page.pose_name(atlas.align), "Mean residual": f"{np.mean(atlas.residuals):.3g}"}
    facts["Jacobian determinant, as shown"] = page.jacobian_range(views[0], [e.warp for e in examples])
    if isinstance(views[0], Graph):
        sections = [_alignment(atlas, views, examples)]
    else:
        sections = [_template(atlas, views[0], examples), _subjects(atlas, views[0], examples)]
    if len(atlas.modes.variances):
        sections.append(_modes(atlas, views[0]))
    return Page(
        f"Atlas of {len(atlas.params):,} subjects",
        f"The template has {page.describe(template)}. {page.ending(atlas.converged)}",
        facts,
        [*sections, _fit(atlas)],
        page.warnings(int(np.sum(atlas.ignored))),
    )


def _examples(atlas: "Atlas", subjects: Any, most: int) -> list[Example]:
    sources = None if subjects is None else sources_of(subjects)
    if sources is not None and len(sources) != len(atlas.params):
        raise InputError(f"subjects holds {len(sources)}, but the atlas was built from {len(atlas.params)}.")
    ranked = np.argsort(atlas.residuals, kind="stable")
    numbers = ranked[spread(len(ranked), most)].tolist()
    return [
        Example(k, _loaded(atlas, k, sources[k]) if sources else None, atlas.space.exp(atlas.params[k]))
        for k in numbers
    ]


def _loaded(atlas: "Atlas", number: int, source: Any) -> Data:
    given = io.read_data(source) if isinstance(source, Path) else source
    grid = atlas.grids[atlas.grid_numbers[number]]
    thing = as_data(given, f"subjects[{number}]", grid)
    if type(thing) is not type(atlas.template) or thing.ndim != atlas.template.ndim:
        raise InputError(f"subjects[{number}] is {thing!r}, unlike the atlas's template, {atlas.template!r}.")
    if isinstance(thing, Image) and grid and grid.shape == thing.grid.shape:
        thing = thing.replace(grid=grid)  # The atlas may have placed a file without geometry beside pictures.
    return thing.transformed(np.linalg.inv(atlas.pose_matrices[number]))


def _name(atlas: "Atlas", number: int) -> str:
    name = atlas.names[number]
    return f"subject {name}" if name == str(number) else name


def _template(atlas: "Atlas", view: View, examples: list[Example]) -> Section:
    template, space = atlas.template, atlas.space
    typical = examples[len(examples) // 2]
    params, name = atlas.params[typical.number], _name(atlas, typical.number)
    under = view.data(template, colour=GREY)
    cards = [card("Template", view.scene(view.data(template)))]
    if space.geometry is None:
        arrows = view.velocity(space, params).marks
        cards.append(card(f"Velocity towards {name}", view.scene(under + arrows)))
    else:
        marks = under + view.control_points(space.geometry, params)
        cards.append(card(f"Control points, with the momenta of {name}", holding(view.scene(marks))))
    cards.append(
        card(f"Jacobian determinant towards {name}", page.jacobian_scene(view, template, typical.warp))
    )
    if page.is_volume(template):
        cards.append(card(f"Deformed grid towards {name}", page.grid_scene(view, template, typical.warp)))
    note = "Each subject is this template, deformed by one warp. The warp shown is that of a median fit."
    return Section("Template", note, cards, page.columns_for(template, 3))


def _subjects(atlas: "Atlas", view: View, examples: list[Example]) -> Section:
    template, cards = atlas.template, []
    for number, subject, warp in examples:
        panels = [Panel("Reconstruction", [view.scene(view.data(template, warp))])]
        if isinstance(subject, Shape) and not page.is_surface(subject):
            legend = {"subject": GREEN, "template": MAGENTA}
            before, after = (view.scene(view.pair(template, w, subject)) for w in (None, warp))
            panels = [Panel("", [replace(before, legend=legend)]), Panel("Reconstruction", [after])]
        elif subject is not None:
            panels.insert(0, Panel("Subject", [view.scene(view.data(subject, colour=GREEN))]))
        if template.ndim == 2:
            panels.append(Panel("Warp", [holding(page.grid_scene(view, template, warp, 12))]))
        cards.append(Card(panels, _name(atlas, number), f"residual {atlas.residuals[number]:.3g}"))
    note = (
        f"{len(examples)} of {len(atlas.params):,}, from the best fit to the worst, in the template's frame."
    )
    return Section("Subjects", note, cards, 1 if page.is_volume(template) else 2)


def _alignment(atlas: "Atlas", views: list[View], examples: list[Example]) -> Section:
    def faint(marks: list[Mark]) -> list[Mark]:
        return [m._replace(width=0.9, opacity=0.45) if isinstance(m, Lines) else m for m in marks]

    cards, legend = [], {"template": INK}
    for view in views:
        before: list[Mark] = []
        after: list[Mark] = []
        for _, subject, warp in examples:
            before += view.data(atlas.template, warp) if subject is None else view.data(subject)
            after += [] if subject is None else view.data(subject, warp.inverse)
        template = view.data(atlas.template, colour=INK)
        cards.append(card("Before" if after else "Reconstructions", view.scene(faint(before))))
        cards.append(card("After" if after else "", view.scene(faint(after) + template, legend=legend)))
    warps = Graph(views[0].bounds, page.RESOLUTION).warps([example.warp for example in examples])
    cards.append(card("Warps, from the template's time to each subject's", warps))
    note = f"{len(examples)} of {len(atlas.params):,} subjects, from the best fit to the worst."
    return Section("Alignment", note, cards, 3 if len(views) == 1 else 2)


def _modes(atlas: "Atlas", view: View) -> Section:
    template, modes, space = atlas.template, atlas.modes, atlas.space.draft()
    shares = 100 * modes.variances / modes.variances.sum()
    deviations = np.linspace(-2, 2, page.frame_count(template))
    shown = range(min(len(shares), _MOST_MODES))
    warps = [{f"{d:+.2f} σ": space.exp(modes.along(k, d)) for d in deviations} for k in shown]
    cards = [
        Card([panel], f"Mode {k + 1}", f"{shares[k]:.0f}% of the variance")
        for k, panel in enumerate(page.films(view, template, warps, "+2.00 σ"))
    ]
    explained = curves(np.arange(len(shares) + 1), np.append(0, shares.cumsum()))[:, :51]
    cards.append(
        card(
            "Variance explained",
            chart([Lines(explained, BLUE, 1.6), Dots(explained[0], BLUE, 4)], "modes", "%"),
        )
    )
    if len(shares) > 1:
        scores = (modes.scores[:, :2] / np.sqrt(modes.variances[:2]))[spread(len(modes.scores), 2000)]
        dots = Dots(scores, BLUE, 5 if len(scores) < 200 else 2.5)
        cards.append(card("Subjects along the first two modes", chart([dots], "mode 1 (σ)", "mode 2 (σ)")))
    note = "The main ways in which the warps differ, up to two standard deviations from their mean."
    return Section("Modes", note, cards, page.columns_for(template, 3))


def _fit(atlas: "Atlas") -> Section:
    cards = [page.convergence_card(atlas.history)] if len(atlas.history) > 1 else []
    if len(atlas.sparsity_curve) > 1:
        tried = atlas.sparsity_curve[np.argsort(atlas.sparsity_curve[:, 1], kind="stable"), 1:]
        # The models were compared on coarser data, so the atlas's own residual is not on their curve.
        count = atlas.space.groups or 0
        kept = Dots(np.array([[count, np.interp(count, *tried.T)]]), ORANGE, 8)
        scene = chart(
            [Lines(tried[None], BLUE, 1.6), Dots(tried, BLUE, 4), kept], "control points", "mean residual"
        )
        cards.append(card("Sparsity", replace(scene, legend={"this atlas": ORANGE})))
    worst = np.argsort(-atlas.residuals, kind="stable")
    ranks = spread(len(worst), 2000)
    residuals = Dots(curves(ranks + 1, atlas.residuals[worst[ranks]])[0], BLUE, 4)
    cards.append(card("Residuals", chart([residuals], "rank", "residual")))
    listed = worst[:_MOST_ROWS]
    columns = listed, atlas.residuals[listed], np.linalg.norm(atlas.modes.scores[listed], axis=1)
    rows = [
        (atlas.names[k], f"{residual:.4g}", f"{size:.4g}") for k, residual, size in zip(*columns, strict=True)
    ]
    note = f"A residual is the {page.loss_name(atlas.loss)} loss between a subject and its reconstruction. "
    note += "The table starts with the worst fit" + (
        f", and stops at {len(rows)}." if len(rows) < len(worst) else "."
    )
    return Section("Fit", note, cards, 3, [("Subject", "Residual", "Distance from the mean warp"), *rows])
