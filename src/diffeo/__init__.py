"""Warps that never fold, for signals, images, volumes and shapes."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `import diffeo` costs nothing.
_HOMES = {
    "DiffeoError": "errors",
    "Grid": "data.grid",
    "Image": "data.image",
    "Shape": "data.shape",
    "Space": "spaces.space",
    "Warp": "spaces.warp",
    "Affine": "spaces.affine",
    "CPAB": "spaces.cpab",
    "StagedCPAB": "spaces.cpab",
    "LDDMM": "spaces.lddmm",
    "read": "files",
    "read_many": "files",
    "write": "files",
    "export_itk": "files",
    "import_itk": "files",
    "FieldWarp": "spaces.field",
    "register": "tasks.registration.register",
    "Registration": "tasks.registration.register",
    "build_atlas": "tasks.atlas",
    "Atlas": "tasks.atlas",
    "pca": "tasks.pca",
    "Modes": "tasks.pca",
    "register_many": "tasks.many_pairs",
    "compare_groups": "tasks.groups",
    "GroupComparison": "tasks.groups",
    "generalized_procrustes": "tasks.procrustes",
    "procrustes_matrix": "tasks.procrustes",
    "learn_augmentation": "tasks.augmentation",
    "Augmentation": "tasks.augmentation",
    "fit_monotone": "tasks.curves",
    "MonotoneCurve": "tasks.curves",
    "fit_distribution": "tasks.curves",
    "Distribution": "tasks.curves",
    "sample_posterior": "tasks.posterior",
    "Posterior": "tasks.posterior",
    "ConvergenceWarning": "tasks.posterior",
    "fit_correspondences": "tasks.correspondences",
}
_SUBPACKAGES = ("editor", "jax", "losses", "plot", "sklearn", "torch")
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'diffeo' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_SUBPACKAGES])
