"""`diffeo momenta`."""

from pathlib import Path

import numpy as np

import diffeo
from diffeo.cli import inputs, options
from diffeo.cli.display import note
from diffeo.cli.output import ResultFolder
from diffeo.data.coerce import grid_of
from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.io import deformetrica


def momenta(result: Path, /, *, output: options.Folder, overwrite: options.Overwrite = False) -> None:
    """Write an LDDMM result's control points and momenta as Deformetrica's text files.

    Writes ControlPoints.txt and Momenta.txt. For images they are in array indices, as Deformetrica's are.

    Args:
        result: An atlas.diffeo or a warp.diffeo.
    """
    from diffeo.plot.choose import without_pose
    from diffeo.tasks.index_geodesic import index_geodesic

    names = ("ControlPoints.txt", "Momenta.txt")
    with ResultFolder(output, "momenta", names, overwrite, [inputs.result_file(result)]) as folder:
        whole = inputs.result(result)
        whole = whole if inputs.is_atlas(whole) else getattr(whole, "warp", whole)
        found = without_pose(whole)
        if not isinstance(getattr(found, "space", None), diffeo.LDDMM) or getattr(found, "inverted", False):
            raise InputError(
                f"{result} has no momenta. Only a result of --space lddmm has, and not its inverse."
            )
        grid = grid_of(whole.template) if inputs.is_atlas(whole) else whole.source
        in_samples = " samples" * (grid is not None)
        if (
            grid is not None
            and not inputs.is_atlas(whole)
            and not _is_in_indices(found is whole, grid, whole.destination)
        ):
            found = whole = index_geodesic(whole, grid, whole.destination or grid, found.space.scale)
            grid = None
        width = found.space.scale / deformetrica.sample_size(grid)
        with folder.publishing() as draft:
            deformetrica.write_control_points(draft / names[0], found.space.control_points, grid)
            deformetrica.write_momenta(draft / names[1], found.params * getattr(found, "time", 1), grid)
        print(f"The kernel's width is {width:g}{in_samples}.")
        if found is not whole or getattr(whole, "align", "none") != "none":
            note("The warp also has a pose, which these files lack. With --align none, they hold all of it.")


def _is_in_indices(is_unposed: bool, source: Grid, destination: Grid | None) -> bool:
    """Whether a warp's own momenta, once converted, take one array onto the other."""
    same_world = destination is None or np.allclose(source.affine, destination.affine)
    return is_unposed and same_world and deformetrica.has_cubic_voxels(source)
