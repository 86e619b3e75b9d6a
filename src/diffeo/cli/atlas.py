"""`diffeo atlas` and `diffeo demo`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import diffeo
from diffeo.cli import display, inputs, options
from diffeo.cli.cluster import NO_CLUSTER, Cluster
from diffeo.cli.display import counted
from diffeo.cli.guards import check_not_among
from diffeo.cli.output import ResultFolder
from diffeo.cli.writing import suffix_like, write_like
from diffeo.errors import InputError
from diffeo.io import atomic
from diffeo.io.folders import files_in, subjects_in
from diffeo.io.spreadsheet import write_table

_RESULTS = ("report.html", "atlas.diffeo", "template", "descriptors.csv", "subjects.csv")
_MOST_SCORES = 10


def atlas(
    subjects: list[Path],
    /,
    *,
    output: options.Folder,
    space: Literal["auto", "lddmm", "cpab"] = "auto",
    sparsity: float | Literal["auto"] = "auto",
    max_points: int | None = None,
    penalty: Literal["points", "momenta"] = "points",
    matching: options.Matching = options.DEFAULT_MATCHING,
    mask: Path | None = None,
    template: Path | None = None,
    template_width: float | None = None,
    move_points: Annotated[bool, Parameter(negative="--no-move-points")] = True,
    iterations: int | None = None,
    device: options.Device = "cpu",
    checkpoint: Annotated[bool, Parameter(negative="--no-checkpoint")] = True,
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
    cluster: Cluster = NO_CLUSTER,
) -> None:
    """Find a template of many subjects, a warp to each, and how they vary.

    Writes report.html, atlas.diffeo, template.*, descriptors.csv and subjects.csv.

    Args:
        subjects: A folder, several files, or one file that holds them all.
        space: The family of warps. auto is lddmm, but cpab for signals.
        sparsity: The weight that drops control points. 0 keeps all, and auto finds the knee of the curve.
        max_points: A budget of control points, in place of a weight.
        penalty: points drops control points for all subjects at once; momenta, for each subject.
        mask: An image of the part that counts, or a folder with one for each subject.
        template: Where the template starts. Default: the mean, or the medoid of unlike shapes.
        template_width: The width of the template's finest detail. Default: its samples.
        move_points: Let control points move to where they explain most.
        iterations: The most evaluations in one stage.
        checkpoint: Keep the state in the results' folder, so that the same command resumes after any stop.
    """
    check_not_among(output, subjects)
    kept = output / "checkpoint.diffeo" if checkpoint else None
    model = _first_file(subjects[0])
    names, given = (*_RESULTS, f"template{suffix_like(model)}"), (*subjects, template, mask)
    with ResultFolder(output, "atlas", names, overwrite, given, bool(kept and kept.exists())) as folder:
        found = subjects_in(subjects, **reading.given)
        settings = matching.arguments | {
            "space": space,
            "sparsity": sparsity,
            "max_points": max_points,
            "penalty": penalty,
            "mask": inputs.mask(mask, found),
            "template": template and diffeo.read(template, **reading.given),
            "template_width": template_width,
            "move_points": move_points,
            "device": device,
        }
        settings |= {} if iterations is None else {"iterations": iterations}
        with _checkpoint(kept):
            with _dropped_if_refused(kept), cluster.client() as client, display.progress() as progress:
                result = diffeo.build_atlas(
                    found, checkpoint=kept, client=client, progress=progress, **settings
                )
            _publish(folder, result, found, model)


def demo(
    *, output: Annotated[Path | None, Parameter(alias="-o")] = None, overwrite: options.Overwrite = False
) -> None:
    """Build an atlas of the handwritten digits that come with diffeo.

    Args:
        output: The folder for the results. Default: demo, or demo-2 and so on if that is taken.
    """
    unused = (Path("demo" if k == 1 else f"demo-{k}") for k in count(1))
    output = output or next(path for path in unused if overwrite or not path.exists())
    with ResultFolder(output, "atlas", _RESULTS, overwrite) as folder:
        with resources.as_file(resources.files(__package__) / "digits" / "digits.npz") as file:
            digits = [
                diffeo.Image.picture(item.array).replace(name=item.name) for item in diffeo.read_many(file)
            ]
        display.note(f"Building an atlas of {len(digits)} MNIST digits (LeCun, Cortes and Burges).")
        with display.progress() as progress:
            result = diffeo.build_atlas(digits, progress=progress)
        _publish(folder, result, digits, None)


def write_descriptors(path: Path, names: Sequence[str], params: Any) -> None:
    """One row a subject. Momenta are headed by their control point and their axis: p1_x, p1_y and so on."""
    axes = [f"_{axis}" for axis in "xyz"[: params.shape[2]]] if params.ndim == 3 else [""]
    header = ["name", *(f"p{k + 1}{axis}" for k in range(params.shape[1]) for axis in axes)]
    rows = params.reshape(len(names), -1)
    write_table(path, header, ([name, *row] for name, row in zip(names, rows, strict=True)))


def _first_file(path: Path) -> Path | None:
    return next(iter(files_in(path)[0]), None) if path.is_dir() else path


@contextmanager
def _checkpoint(path: Path | None) -> Iterator[None]:
    """Keeps the checkpoint only for as long as it can be of use."""
    if path is None:
        yield
        return
    atomic.remove_drafts(path)
    if path.exists():
        display.note(f"Found {path}, to resume from.")
    try:
        yield
    except KeyboardInterrupt as stop:
        if path.exists():
            stop.add_note("Run the same command to resume.")
        raise
    path.unlink(missing_ok=True)


@contextmanager
def _dropped_if_refused(path: Path | None) -> Iterator[None]:
    """A checkpoint of settings that fail would refuse the corrected command, as one with other settings."""
    new = None if path is None or path.exists() else path
    try:
        yield
    except InputError:
        if new is not None:
            new.unlink(missing_ok=True)
        raise


def _publish(folder: ResultFolder, result: Any, subjects: Sequence[Any], model: Path | None) -> None:
    scores = result.modes.scores[:, :_MOST_SCORES]
    header = ["name", "residual", "size", "missing", *(f"mode_{k + 1}" for k in range(scores.shape[1]))]
    points = "" if result.space.groups is None else f"{counted(result.space.groups, 'control point')}, "
    print(f"{len(result.names):,} subjects, {points}{counted(result.space.dim, 'number')} each.")
    if result.ignored.any():
        print(f"{result.ignored.sum():,} missing or masked values were left out.")
    with folder.publishing() as draft:
        diffeo.write(draft / "atlas.diffeo", result)
        write_like(draft / "template", result.template, model)
        write_descriptors(draft / "descriptors.csv", result.names, result.params)
        rows = zip(result.names, result.residuals, result.sizes, result.ignored, *scores.T, strict=True)
        write_table(draft / "subjects.csv", header, rows)
        diffeo.plot.write_report(draft / "report.html", result, subjects)
    print(f"Open {folder.path / 'report.html'} in a browser.")
