"""Commands that use an atlas."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import diffeo
from diffeo.cli import inputs, options
from diffeo.cli.atlas import write_descriptors
from diffeo.cli.cluster import NO_CLUSTER, Cluster
from diffeo.cli.display import counted
from diffeo.cli.guards import result_files
from diffeo.cli.output import ResultFolder
from diffeo.cli.writing import write_like, write_map
from diffeo.data import checks
from diffeo.errors import InputError
from diffeo.io.folders import names_of, subjects_in
from diffeo.io.reading import listed
from diffeo.io.spreadsheet import write_table
from diffeo.io.tables.columns import read_labels


def encode(
    atlas: Path,
    subjects: list[Path],
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    mask: Path | None = None,
    typicality: Path | None = None,
    device: options.Device = "cpu",
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
    cluster: Cluster = NO_CLUSTER,
) -> None:
    """Find the descriptors of new subjects in an atlas.

    Args:
        atlas: An atlas.diffeo.
        subjects: A folder, or one or more files.
        output: A CSV file, or a folder for descriptors.csv.
        mask: An image of the part that counts, or a folder with one for each subject.
        typicality: A CSV file for each subject's score, from 0 for an outlier to 1 for the mean.
    """
    output = output / "descriptors.csv" if output.is_dir() or not output.suffix else output
    tables = [*filter(None, (output, typicality))]
    if others := [path for path in tables if path.suffix.lower() not in (".csv", ".tsv")]:
        raise InputError(f"{others[0]} is to hold a table. End its name with .csv or .tsv.")
    with result_files(tables, overwrite, (*subjects, mask)), cluster.client() as client:
        model = inputs.atlas(atlas)
        found = subjects_in(subjects, model.template, **reading.given)
        arguments = found, inputs.mask(mask, found), client, device
        params, scores = model.encode(*arguments), model.typicality(*arguments) if typicality else ()
        write_descriptors(output, names_of(found), params)
        if typicality is not None:
            write_table(typicality, ["name", "typicality"], zip(names_of(found), scores, strict=True))
    print(f"Wrote the descriptors of {counted(len(found), 'subject')} to {output}")


def sample(
    atlas: Path,
    /,
    *,
    output: options.Folder,
    count: Annotated[int, Parameter(alias="-n")] = 10,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw new subjects from an atlas's modes of variation.

    Args:
        atlas: An atlas.diffeo.
        count: How many.
    """
    with ResultFolder(output, "sample", ["sample-*"], overwrite, [inputs.result_file(atlas)]) as folder:
        model = inputs.atlas(atlas)
        draws = model.modes.sample(checks.count(count, "--count"), seed)
        with folder.publishing() as draft:
            for number, params in enumerate(draws, 1):
                write_like(draft / f"sample-{number:0{len(str(count))}}", model.decode(params))


def compare(
    atlas: Path,
    groups: Path,
    /,
    *,
    output: options.Folder,
    column: str | None = None,
    permutations: int = 4999,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    cells: options.Cells = options.DEFAULT_CELLS,
) -> None:
    """Test whether groups of an atlas's subjects differ in shape, and map where.

    Writes comparison.diffeo, comparison.csv, and the maps difference.* and p-values.*.

    Args:
        atlas: An atlas.diffeo.
        groups: A table with a column of the subjects' names or files, and one of their groups.
        column: The heading of the groups, if there are more columns.
        permutations: How often the groups are shuffled.
    """
    names = ("comparison.diffeo", "comparison.csv", "difference", "p-values")
    with ResultFolder(output, "compare", names, overwrite, [inputs.result_file(atlas), groups]) as folder:
        model = inputs.atlas(atlas)
        labels = read_labels(groups, model.names, column, **cells.given)
        result = diffeo.compare_groups(model, labels, permutations, seed)
        if result.ignored:
            unknown = [name for name, label in zip(model.names, labels, strict=True) if label is None]
            print(f"Left out {counted(result.ignored, 'subject')} whose group is missing: {listed(unknown)}")
        print(f"{' against '.join(result.groups)}: F = {result.statistic:.4g}, p = {result.p_value:.4g}")
        with folder.publishing() as draft:
            diffeo.write(draft / "comparison.diffeo", result)
            row = [" against ".join(result.groups), result.statistic, result.p_value, result.permutations]
            write_table(draft / "comparison.csv", ["groups", "statistic", "p_value", "permutations"], [row])
            write_map(draft / "difference", result.map, model.template)
            write_map(
                draft / "p-values", result.replace(local_statistic=result.local_p_values).map, model.template
            )
