"""Commands that use a warp: apply it, or hand it to other programs."""

import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from cyclopts import Parameter

import diffeo
from diffeo import io
from diffeo.cli import inputs, options
from diffeo.cli.guards import check_not_among, result_files
from diffeo.cli.output import ResultFolder
from diffeo.cli.writing import in_type_of, write_like
from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.grid import Grid
from diffeo.data.labels import label_interpolation
from diffeo.data.shape import Shape
from diffeo.errors import InputError
from diffeo.io import formats
from diffeo.io.folders import holds_many
from diffeo.io.shapes.conversion import in_three_dimensions
from diffeo.io.spreadsheet import distinct


@Parameter(name="*")
@dataclass(frozen=True)
class Which:
    """Which warp is meant.

    Args:
        inverse: Go from fixed to moving, or from a subject to the template.
        subject: For an atlas, the subject's name or number. Its warp starts at the template.
        affine: The affine that goes with an ANTs field, such as 0GenericAffine.mat.
    """

    inverse: bool = False
    subject: str | None = None
    affine: Path | None = None

    def warp(self, path: Path) -> Any:
        return self.within(inputs.result(path), path)

    def within(self, result: Any, path: Path, name: str | None = None) -> Any:
        """On the way to an atlas's template, data that bears a subject's `name` takes that subject's warp."""
        is_own = self.inverse and inputs.is_atlas(result) and name in result.names
        found = inputs.warp(result, path, self.subject or (name if is_own else None))
        if self.affine is not None:
            found = found @ diffeo.import_itk(self.affine)
        return found.inverse if self.inverse else found


_AS_STORED = Which()
_FRAMES = 21


def apply(
    warp: Path,
    data: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    which: Which = _AS_STORED,
    labels: bool = False,
    interpolation: Literal["linear", "cubic", "nearest"] | None = None,
    onto: Path | None = None,
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Move an image, a label map or a shape through a warp.

    With an atlas and --inverse, data named as its subjects go to the template, each by its own warp.

    Args:
        warp: A .diffeo result, or a displacement field or transform of ITK or ANTs.
        data: What to move: a file, or a folder of them.
        output: The file to write, whose suffix chooses the format; or a folder, if DATA is one.
        labels: The values are labels, so never blend them. Most label maps are recognised without this.
        interpolation: How an image is read between its samples. Default: linear, unless it holds labels.
        onto: An image whose grid the result takes. Default: the warp's destination.
    """
    sources, given = inputs.subject_files([data]), (inputs.result_file(warp), data, which.affine, onto)
    stems = distinct([formats.name_of(source) for source in sources])
    if is_folder := sources != [data]:
        check_not_among(output, [data])
    folder = ResultFolder(output, "apply", [*map(glob.escape, stems)], overwrite, given)
    with folder if is_folder else result_files([output], overwrite, given):
        result, wanted = inputs.result(warp), onto and inputs.grid(onto, None, "--onto")

        def moved(item: Data, source: Path) -> Data:
            found = which.within(result, warp, item.name)
            if isinstance(item, Shape) and found.ndim == 3 and "space" in item.header:
                item = in_three_dimensions(item)  # A mesh file's curve in the plane z = 0 was read as 2D.
            item, grid = inputs.at_source(item, source, found), wanted and _placed(wanted, found.destination)
            chosen = label_interpolation(getattr(item, "n_channels", 1)) if labels else interpolation
            return in_type_of(found.apply(item, grid, chosen), item)

        def all_moved(source: Path, target: Path | None = None) -> Any:
            items = _items(source, result, which, reading)
            if target is not None:
                formats.writer_of(target, type(items[0]), len(items))
            return [moved(item, source) for item in items] if items[1:] else moved(items[0], source)

        if not is_folder:
            diffeo.write(output, all_moved(data, output))
            print(f"Wrote {output}")
            return
        with folder.publishing() as draft:
            for source, stem in zip(sources, stems, strict=True):
                write_like(draft / stem, all_moved(source), source, is_same_file=True)


def _items(path: Path, result: Any, which: Which, reading: options.Reading) -> list[Data]:
    """A table's series are subjects for an atlas's own warps, and else the channels of one signal."""
    by_name = inputs.is_atlas(result) and which.subject is None and formats.name_of(path) not in result.names
    return formats.read_items(path, by_name and holds_many(path), reading.given)


def _placed(grid: Grid, own: Grid | None) -> Grid:
    """A picture file has no origin, so a written template stands for the warp's `own` grid."""
    if own is None or not grid.frame == own.frame == "picture" or grid.shape != own.shape:
        return grid
    return grid if grid == own or not np.allclose(grid.spacing, own.spacing) else own


def _reference(path: Path | None, own: Grid | None) -> Grid:
    return _placed(inputs.grid(path, own, "--reference"), own)


def export(
    warp: Path,
    /,
    *,
    output: options.File,
    which: Which = _AS_STORED,
    reference: Path | None = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a warp as a displacement field: NIfTI for ANTs and ITK, or NRRD for Slicer.

    Args:
        warp: A .diffeo result.
        reference: The image on whose grid the field lies. Default: the warp's destination.
    """
    with result_files([output], overwrite, (inputs.result_file(warp), which.affine, reference)):
        found = which.warp(warp)
        diffeo.export_itk(output, found, _reference(reference, found.destination))
        print(f"Wrote {output}")


def jacobian(
    warp: Path,
    /,
    *,
    output: options.File,
    which: Which = _AS_STORED,
    reference: Path | None = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Map where a warp expands (above 1) and shrinks (below 1).

    Args:
        warp: A .diffeo result, or a displacement field of ITK or ANTs.
        reference: The image on whose grid the map lies. Default: the one the warp starts from.
    """
    with result_files([output], overwrite, (inputs.result_file(warp), which.affine, reference)):
        if formats.writer_of(output, diffeo.Image) is formats.PICTURES:
            raise InputError(f"{output} cannot hold fractions. Use .nii.gz, .tif or .npy.")
        found = which.warp(warp)
        determinants = found.jacobian_map(_reference(reference, found.source))
        diffeo.write(output, determinants)
        low, high = determinants.array.min(), determinants.array.max()
        print(f"The Jacobian determinant runs from {low:.3g} to {high:.3g}.")


def animate(
    result: Path,
    data: Path | None = None,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    mode: int = 1,
    times: tuple[float, float] = (0.0, 1.0),
    overwrite: options.Overwrite = False,
    reading: options.Reading = options.DEFAULT_READING,
) -> None:
    """Write a GIF of an atlas's mode, or of data moving along a warp.

    Args:
        result: An atlas.diffeo, or a warp.diffeo if DATA follows.
        data: What moves along the warp, which is shown without its pose.
        output: The GIF file.
        mode: Which of an atlas's modes, from 1.
        times: Where a warp's film starts and ends. 0 is no warp, 1 is the whole, and beyond exaggerates.
    """
    with result_files([output], overwrite, (inputs.result_file(result), data)):
        if data is None:
            diffeo.plot.animate_mode(output, inputs.atlas(result), mode=checks.count(mode, "--mode") - 1)
        else:
            found = _AS_STORED.warp(result)
            moving = inputs.at_source(io.read_data(data, **reading.given), data, found)
            diffeo.plot.animate_warp(output, found, moving, times=np.linspace(*times, _FRAMES))
        print(f"Wrote {output}")
