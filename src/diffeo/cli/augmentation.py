"""`diffeo augment`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import diffeo
from diffeo import io
from diffeo.cli import inputs, options
from diffeo.cli.companions import companions
from diffeo.cli.guards import check_not_among
from diffeo.cli.output import ResultFolder
from diffeo.cli.writing import in_type_of, write_like
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.errors import InputError
from diffeo.io.folders import names_of
from diffeo.io.reading import listed
from diffeo.io.spreadsheet import write_table
from diffeo.io.tables.columns import read_labels

_RESULTS = ("augmentation.diffeo", "examples.csv", "example-*", "labels-*")


def augment(
    images: list[Path],
    /,
    *,
    output: options.Folder,
    count: Annotated[int, Parameter(alias="-n")] = 100,
    classes: Path | None = None,
    column: str | None = None,
    label_maps: list[Path] | None = None,
    space: Literal["cpab", "lddmm"] = "cpab",
    scale: float | None = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Learn how images vary within their classes, and draw new examples.

    Writes example-N.*, labels-N.* for label maps, examples.csv and augmentation.diffeo.

    Args:
        images: One folder for each class, or any files with --classes. All share one grid.
        count: How many examples to draw.
        classes: A table with a column of the images' names or files, and one of their classes.
        column: The heading of the classes, if there are more columns.
        label_maps: A folder with a label map for each image, by name or order. Repeat it for each folder.
        space: The family of warps.
        scale: The cell side or kernel width. Default: a quarter of the images' side.
    """
    checks.count(count, "--count")
    check_not_among(output, folders := [*images, *(label_maps or [])])
    with ResultFolder(output, "augment", _RESULTS, overwrite, [*folders, classes]) as folder:
        originals, labels = _read(images, reading)
        if classes is not None:
            labels = _classes(classes, names_of(originals), column)
        if label_maps and all(path.is_dir() for path in label_maps):
            label_maps = _maps_of(images, label_maps)
        maps = _read(label_maps, reading)[0] if label_maps else None
        model = diffeo.learn_augmentation(originals, labels, space, scale=scale)
        drawn = model.sample(originals, labels, count, seed, maps)
        like: Any = inputs.subject_files(images)[0], label_maps and inputs.subject_files(label_maps)[0]
        rows = []
        with folder.publishing() as draft:
            diffeo.write(draft / "augmentation.diffeo", model)
            for k, source in enumerate(drawn.sources):
                number = f"{k + 1:0{len(str(count))}}"
                file = write_like(
                    draft / f"example-{number}", in_type_of(drawn.images[k], originals[source]), like[0]
                )
                rows.append([file.name, labels[source], originals[source].name])
                if maps:
                    write_like(draft / f"labels-{number}", drawn.label_maps[k], like[1])
            write_table(draft / "examples.csv", ["file", "class", "source"], rows)


def _classes(table: Path, names: list[str], column: str | None) -> list[str]:
    labels = read_labels(table, names, column)
    if unknown := [name for name, label in zip(names, labels, strict=True) if label is None]:
        raise InputError(f"{table} gives no class for {listed(unknown)}.")
    return [*map(str, labels)]


def _maps_of(images: list[Path], folders: list[Path]) -> list[Path]:
    """Each image's label map. A folder of maps for each folder of images may repeat the others' names."""
    in_pairs = len(images) == len(folders) and all(path.is_dir() for path in images)
    sets = [([i], [f]) for i, f in zip(images, folders, strict=True)] if in_pairs else [(images, folders)]
    return [file for given, maps in sets for file in companions(maps, inputs.subject_files(given))]


def _read(paths: list[Path], reading: options.Reading) -> tuple[list[Data], list[str]]:
    """The subjects, and the name of the folder that each came from."""
    found = [
        (item, (path if path.is_dir() else path.parent).resolve().name)
        for path in paths
        for item in io.read_collection(path, **reading.given)
    ]
    return [item for item, _ in found], [name for _, name in found]
