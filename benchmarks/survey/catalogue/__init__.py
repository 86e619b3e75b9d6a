"""The cases. A feature is named as users call it, and a method counts for its class.

Processes come last, so that they find their kernels compiled.
"""

# isort: off
from survey.catalogue import spaces, warps, matching, statistics, files, figures, frameworks, processes  # noqa: F401

NOT_TIMED = {
    "DiffeoError": "it is an exception",
    "ConvergenceWarning": "it is a warning",
    "Registration": "it only holds what register found",
    "GroupComparison": "it only holds what compare_groups found",
    "losses.Loss": "it is abstract",
    "losses.NAMES": "it is a constant",
    "losses.as_loss": "it only looks up a name",
    "editor.serve": "it waits for a browser (see benchmarks/editor.py)",
    "editor.widget": "it waits for a notebook",
    "diffeo edit": "it waits for a browser (see benchmarks/editor.py)",
}
