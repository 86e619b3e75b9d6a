"""Build with: sphinx-build -W docs docs/_build"""

import re
import sys
from pathlib import Path

import diffeo

EXAMPLES = Path(__file__).parent.parent / "examples"
sys.path.insert(0, str(EXAMPLES))

import public_data  # noqa: E402

project = html_title = "diffeo"
release = diffeo.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 3
autodoc_default_options = {
    "members": True,
    "member-order": "bysource",
    "exclude-members": "state, from_state",
}
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True

_PAPER_ORDER = """shooting moving_points three_shapes usps_study new_digits prior_samples integration_error
    editing horseshoe monotone distributions hands kicks volume_preserving metropolis eigenwarps
    many_landmarks optical_flow alignment_network"""


def paper_order(file):
    """Other scripts come last."""
    name = Path(file).stem.removeprefix("plot_")
    return [*_PAPER_ORDER.split(), name].index(name), name


def quick_mode(gallery_conf, script_vars):
    return ["--quick"] if "--quick" in Path(script_vars["src_file"]).read_text("utf-8") else []


def has_its_data(script):
    text = script.read_text("utf-8")
    return all(public_data.path_of(name).is_file() for name in public_data.SOURCES if name in text)


def as_plain_text(app, what, name, obj, options, lines):
    """Outside backticks, a docstring's bars and stars are mathematics. A plural's s may follow backticks."""
    escaped = re.sub(r"`[^`]*`|([|*])", lambda m: "\\" + m[1] if m[1] else m[0], "\n".join(lines))
    lines[:] = re.sub(r"(`\w+`)(?=\w)", r"\1\\ ", escaped).split("\n")


def is_generated_by_sklearn(app, what, name, obj, skip, options):
    return True if re.fullmatch(r"set_\w+_request", name) else None


def setup(app):
    app.connect("autodoc-process-docstring", as_plain_text, priority=400)
    app.connect("autodoc-skip-member", is_generated_by_sklearn)


sphinx_gallery_conf = {
    "examples_dirs": str(EXAMPLES),
    "gallery_dirs": "gallery",
    "filename_pattern": "|".join(re.escape(s.name) for s in EXAMPLES.glob("plot_*.py") if has_its_data(s)),
    "ignore_pattern": r"public_data\.py",
    "within_subsection_order": paper_order,
    "reset_argv": quick_mode,
    "capture_repr": (),
    "download_all_examples": False,
    "notebook_extensions": set(),
    "write_computation_times": False,
    "show_signature": False,
    "min_reported_time": float("inf"),
}
# Functions in the gallery's settings cannot be cached, which only costs a full rebuild.
suppress_warnings = ["config.cache"]
