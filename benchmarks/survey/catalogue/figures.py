"""Figures, films, reports and the editor."""

import io
import itertools
from functools import cache

import numpy as np

import diffeo
from survey import inputs, results
from survey.cases import Reference, case
from survey.measure import measure
from survey.references import passes

_FIGURES = {
    "plot.data": lambda r: diffeo.plot.data(r.fixed),
    "plot.overlay": lambda r: diffeo.plot.overlay(r.warped, r.fixed),
    "plot.velocity": lambda r: diffeo.plot.velocity(r.space, r.params),
    "plot.deformed_grid": lambda r: diffeo.plot.deformed_grid(r.warp),
    "plot.trajectories": lambda r: diffeo.plot.trajectories(r.space.exp(r.params)),
    "plot.jacobian": lambda r: diffeo.plot.jacobian(r.warp),
    "plot.tessellation": lambda r: diffeo.plot.tessellation(r.space),
    "plot.control_points": lambda r: diffeo.plot.control_points(r.space, r.params),
}
_OF_ANY_SPACE = tuple(_FIGURES)[:-2]
_LARGER_SIZES = ("usual", "large")


@cache
def _one_figure():
    from matplotlib.figure import Figure

    def draw():
        figure = Figure()
        figure.subplots().imshow(inputs.scene((61, 47), 0))
        figure.savefig(io.BytesIO())

    return Reference("floor", "one Matplotlib picture", measure(draw))


@case(_OF_ANY_SPACE, space="cpab", ndim=2, dtype=None)
@case(_OF_ANY_SPACE, space="cpab", ndim=1, dtype=None, size="usual")
@case(_OF_ANY_SPACE, space="lddmm", ndim=3, dtype=None, size=_LARGER_SIZES)
@case("plot.tessellation", space="cpab", dtype=None, size=("tiny", "usual"))
@case("plot.control_points", space="lddmm", dtype=None, size=_LARGER_SIZES)
def figure(s):
    result = results.registration(s)
    return lambda: _FIGURES[s.feature](result).figure.savefig(io.BytesIO()), _one_figure()


@case("plot.animate_warp", space="cpab", dtype=None, size="usual")
@case("plot.animate_warp", space="lddmm", ndim=2, dtype=None)
def animate_warp(s):
    result = results.registration(s)
    return lambda: diffeo.plot.animate_warp("film.gif", result), _one_figure()


@case("plot.animate_mode", ndim=2, dtype=None, size="usual")
def animate_mode(s):
    atlas = results.atlas(s)
    return lambda: diffeo.plot.animate_mode("film.gif", atlas), _one_figure()


@case("plot.write_report", "registration", dtype=None)
def registration_report(s):
    result = results.registration(s)
    return lambda: diffeo.plot.write_report("report.html", result), _one_figure()


@case("plot.write_report", "atlas", ndim=(1, 2), dtype="float32")
@case("plot.write_report", "atlas", ndim=3, dtype="float32", size="usual")
def atlas_report(s):
    atlas, subjects = results.atlas(s), inputs.study(s)
    return lambda: diffeo.plot.write_report("report.html", atlas, subjects), _one_figure()


@case("editor.open_session", "drag", ndim=2, dtype="float32")
def drag(s):
    picture = diffeo.Image.picture(inputs.images(s, 100_000, 1)[0].array)
    session, turns = diffeo.editor.open_session(picture, s.space), itertools.count()
    for place in [(0.5, 0.5), (0.2, 0.3), (0.7, 0.8)]:
        session.respond({"action": "add", "at": place})

    def one_frame():
        session.respond({"action": "drag", "index": 0, "at": (0.55, 0.5 + 0.1 * np.sin(next(turns) / 9))})

    return one_frame, passes(1, picture.grid.size, s.ndim)
