"""Whole processes: the command line, imports, and first calls with and without compiled code."""

from pathlib import Path

import numpy as np

import diffeo
from survey import inputs, results
from survey.cases import Reference, case
from survey.measure import Process, measure
from survey.references import starting

_CLI = {"interface": "cli", "dtype": "float32"}
_STARTUP = {"interface": "startup", "dtype": None, "size": "tiny"}
_SUFFIXES = {1: ".csv", 2: ".tif", 3: ".nii"}
_IMPORTS = {  # With the library that each cannot do without.
    "diffeo": "numpy",
    "diffeo.plot": "matplotlib.figure",
    "diffeo.torch": "torch",
    "diffeo.jax": "jax",
    "diffeo.sklearn": "sklearn.base",
}
_FIRST_CALL = """
import numpy as np, diffeo
points = np.random.default_rng(0).random((9, {ndim}))
space = diffeo.CPAB((3,) * {ndim}) if {space!r} == "cpab" else diffeo.LDDMM(points, 0.5)
space.exp(np.full(space.shape, 0.05))(points)
"""


def _command(s, *arguments):
    name = s.feature.removeprefix("diffeo ")
    return Process(("-m", "diffeo", name, *arguments, "--overwrite"), cold=s.variant == "cold")


def _written(s, folder, images):
    Path(folder).mkdir()
    paths = [f"{folder}/{folder}{k}{_SUFFIXES[s.ndim]}" for k in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        diffeo.write(path, image)
    return paths


@case("diffeo --help", interface="cli", space=None, ndim=None, dtype=None, size="tiny")
def help_page(s):
    return Process(("-m", "diffeo", "--help")), starting()


@case("diffeo demo", interface="cli", space=None, ndim=None, dtype=None, size="usual")
def demo(s):
    return _command(s, "-o", "out"), starting()


@case("diffeo register", **_CLI, size="usual")
@case("diffeo register", **_CLI, space="cpab", ndim=2)
@case("diffeo register", "cold", interface="startup", space="cpab", ndim=2, dtype="float32", size="usual")
def register(s):
    pair = results.pair(s)
    command = _command(s, *_written(s, "pair", pair), "--space", s.space, "-o", "out")
    return command, starting(lambda: diffeo.register(*pair, s.space))


@case("diffeo atlas", **_CLI, space="cpab", ndim=1)
@case("diffeo atlas", **_CLI, space="lddmm", ndim=(2, 3), size="usual")
@case("diffeo atlas", "cold", interface="startup", space="lddmm", ndim=2, dtype="float32", size="usual")
def atlas(s):
    subjects = inputs.study(s)
    command = _command(s, *_written(s, "study", subjects), "--space", s.space, "-o", "out")
    return command, starting(lambda: diffeo.build_atlas(subjects, s.space))


@case(("diffeo apply", "diffeo export", "diffeo jacobian"), **_CLI, space="cpab", ndim=3)
@case(("diffeo apply", "diffeo animate"), **_CLI, space="lddmm", ndim=2, size="usual")
@case(("diffeo momenta", "diffeo info"), **_CLI, space="lddmm", ndim=2, size="usual")
def use_warp(s):
    result = results.registration(s)
    diffeo.write("warp.diffeo", result)
    (moving,) = _written(s, "moving", [result.moving])
    if s.feature == "diffeo info":
        return Process(("-m", "diffeo", "info", "warp.diffeo", moving)), starting()
    rest = {
        "diffeo apply": (moving, "-o", f"out{_SUFFIXES[s.ndim]}"),
        "diffeo animate": (moving, "-o", "out.gif"),
        "diffeo momenta": ("-o", "out"),
    }.get(s.feature, ("-o", "out.nii"))
    return _command(s, "warp.diffeo", *rest), starting()


@case(("diffeo encode", "diffeo sample", "diffeo compare"), **_CLI, space="lddmm", ndim=2)
def use_atlas(s):
    atlas, subjects = results.atlas(s), inputs.study(s, usual=5)
    diffeo.write("atlas.diffeo", atlas)
    rows = [f"{name},{'ab'[k % 2]}" for k, name in enumerate(atlas.names)]
    Path("groups.csv").write_text("\n".join(["name,group", *rows]))
    rest = {
        "diffeo encode": (*_written(s, "new", subjects), "-o", "out.csv"),
        "diffeo sample": ("-n", len(subjects), "-o", "out"),
        "diffeo compare": ("groups.csv", "-o", "out"),
    }[s.feature]
    return _command(s, "atlas.diffeo", *rest), starting()


@case("diffeo posterior", **_CLI, space="cpab", ndim=1, size="tiny")
def posterior(s):
    pair = results.pair(s)
    command = _command(s, *_written(s, "pair", pair), "--space", s.space, "--draws", 100, "-o", "out")
    return command, starting(lambda: diffeo.sample_posterior(*pair, s.space, draws=100))


@case(("diffeo monotone", "diffeo distribution"), **_CLI, space="cpab", ndim=1)
def curves(s):
    fit, columns = diffeo.fit_distribution, [inputs.skewed(s)]
    if s.feature == "diffeo monotone":
        fit, columns = diffeo.fit_monotone, inputs.rising(s)
    header = ",".join("xy"[: len(columns)])
    np.savetxt("table.csv", np.transpose(columns), "%s", ",", header=header, comments="")
    return _command(s, "table.csv", "-o", "out"), starting(lambda: fit(*columns))


@case("diffeo augment", **_CLI, space="cpab", ndim=2, size="usual")
def augment(s):
    subjects = inputs.study(s, usual=6)
    _written(s, "even", subjects[::2])
    _written(s, "odd", subjects[1::2])
    return _command(s, "even", "odd", "-o", "out"), starting()


@case("import", *_IMPORTS, **_STARTUP, space=None, ndim=None)
def importing(s):
    statement = f"import numba, {_IMPORTS[s.variant]}"
    against = Reference("floor", statement, measure(Process(("-c", statement))))
    return Process(("-c", f"from {s.variant} import *")), against


@case("first call", "warm", "cold", **_STARTUP)
def first_call(s):
    return Process(("-c", _FIRST_CALL.format(ndim=s.ndim, space=s.space)), s.variant == "cold"), starting()
