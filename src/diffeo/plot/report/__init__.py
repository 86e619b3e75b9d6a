"""One self-contained HTML page about an atlas or a registration."""

import os
from collections.abc import Sequence
from importlib import resources
from typing import Any

from diffeo import __version__
from diffeo.errors import InputError
from diffeo.io import atomic
from diffeo.io.formats import checked_path
from diffeo.plot.markup import markup


def write_report(path: str | os.PathLike[str], result: Any, subjects: Sequence[Any] | None = None) -> None:
    """Write the report of an `Atlas` or a `Registration`.

    Args:
        path: The file, NAME.html. It needs no other file and no network.
        result: What to report on.
        subjects: What an atlas was built from, as data, arrays or paths, to show beside its reconstructions.
            Only the few that are shown are read.
    """
    import jinja2

    from diffeo.plot.report.atlas import atlas_page
    from diffeo.plot.report.registration import registration_page

    target = checked_path(path)
    match getattr(result, "kind", None):
        case "atlas":
            page = atlas_page(result, subjects)
        case "registration":
            page = registration_page(result)
        case _:
            raise InputError(f"result must be an Atlas or a Registration, but is a {type(result).__name__}.")
    loader = jinja2.FunctionLoader(lambda name: (resources.files("diffeo.plot") / name).read_text("utf-8"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.get_template("report/report.html")
    atomic.write_text(target, template.render(page=page, markup=markup, version=__version__))
