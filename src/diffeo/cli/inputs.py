"""From the paths on the command line to what tasks take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import files, io
from diffeo.cli.companions import companions
from diffeo.cli.options import Reading
from diffeo.data.coerce import Data, grid_of
from diffeo.data.grid import Grid
from diffeo.data.image import Image
from diffeo.errors import InputError
from diffeo.io import container, formats
from diffeo.io.reading import listed


def subject_files(paths: Sequence[Path]) -> list[Path]:
    """The files that were named, and those in the folders that were."""
    return [file for path in paths for file in (io.list_data(path) if path.is_dir() else [path])]


def placed(data: Data, path: Path, grid: Grid | None) -> Data:
    """A NumPy file has no geometry, so like a bare array it takes that of an image of its shape."""
    if isinstance(data, Image) and grid and grid.shape == data.grid.shape and _is_bare(path):
        return data.replace(grid=grid)
    return data


def at_source(data: Data, path: Path, warp: Any) -> Data:
    """Data where a warp expects it. Picture files, such as a written template, hold no geometry either."""
    grid, own = warp.source, grid_of(data)
    if own and grid and own.frame == "picture" and grid.frame != "lps" and own.shape == grid.shape:
        return data.replace(grid=grid.like(own))
    return placed(data, path, grid)


def _is_bare(path: Path) -> bool:
    return formats.format_of(path) is formats.ARRAYS


def pair(moving: Path, fixed: Path, reading: Reading) -> tuple[Data, Data]:
    first, second = (io.read_data(path, **reading.given) for path in (moving, fixed))
    return placed(first, moving, grid_of(second)), placed(second, fixed, grid_of(first))


def landmarks_on(image: Data, path: Path, reading: Reading) -> Data:
    """Landmarks in the world of `image`. On a picture, TPS counts unscaled pixels upwards from the bottom."""
    grid = grid_of(image)
    if not (formats.suffix_of(path) == ".tps" and grid and grid.frame == "picture" and grid.ndim == 2):
        return io.read_data(path, **reading.given)
    shape = io.read_data(path, **reading.given | {"scale": False})
    return shape.replace(points=np.asarray(shape)[:, :2] * [1, -1] + [0, grid.shape[0] - 1])


def mask(path: Path | None, subjects: Sequence[Path | Data] = ()) -> Any:
    """One mask, or one from a folder for each subject."""
    if path is None:
        return None
    chosen = companions([path], subjects) if subjects and path.is_dir() else subject_files([path])
    found = [np.asarray(io.read_data(file)) if _is_bare(file) else file for file in chosen]
    return found[0] if len(found) == 1 else found


def result_file(path: Path) -> Path:
    """The file itself, or the main result in a command's folder."""
    if not path.is_dir():
        return path
    results = path / "atlas.diffeo", path / "warp.diffeo"
    return next(filter(Path.exists, results), results[0])


def atlas(path: Path) -> Any:
    """The atlas in a .diffeo file, or in the folder that `diffeo atlas` wrote."""
    file = result_file(path)
    found = container.load(file)
    if not is_atlas(found):
        raise InputError(f"{file} holds no atlas. Give the atlas.diffeo that `diffeo atlas` writes.")
    return found


def result(path: Path) -> Any:
    """What a .diffeo file or a command's folder holds, or the warp in another program's file."""
    path = result_file(path)
    return files.read(path) if formats.suffix_of(path) == ".diffeo" else files.import_itk(path)


def is_atlas(found: Any) -> bool:
    return getattr(found, "kind", None) == "atlas"


def warp(found: Any, path: Path, subject: str | None) -> Any:
    """The single warp in the `result` at `path`."""
    from diffeo.spaces.warp import Warp

    if is_atlas(found):
        found = found.warps[_subject_number(found.names, subject, path)]
    elif subject is not None:
        raise InputError(f"--subject chooses among an atlas's warps, and {path} holds no atlas.")
    found = getattr(found, "warp", found)
    if not isinstance(found, Warp) or found.batch is not None:
        raise InputError(f"{path} holds no single warp. Give the warp.diffeo that `diffeo register` writes.")
    return found


def grid(path: Path | None, default: Grid | None, option: str) -> Grid:
    found = default if path is None else grid_of(io.read_data(path))
    if found is None:
        raise InputError(f"The warp has no grid of its own. Name an image with {option}.")
    return found


def _subject_number(names: Sequence[str], subject: str | None, path: Path) -> int:
    if subject is not None and names.count(subject) == 1:
        return names.index(subject)
    if subject is not None and subject.isdecimal() and 1 <= int(subject) <= len(names):
        return int(subject) - 1
    raise InputError(
        f"{path} holds an atlas. Choose one warp with --subject: a number from 1 to {len(names)}, "
        f"or a name that only one subject has ({listed(names)}). "
        "With --inverse, `diffeo apply` takes data named as subjects to the template, each by its own warp."
    )
