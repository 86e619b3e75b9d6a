"""Which module reads and writes which suffix.

Each module has `read(path, options) -> list[Data]`, and most have `write(path, items)`. They are imported
on first use, because some of their libraries take a second to load.
"""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from diffeo.data import checks
from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.errors import FileError, InputError
from diffeo.io import atomic
from diffeo.io.reading import Layout, Options, read_errors
from diffeo.io.shapes.conversion import report_values


class Format(NamedTuple):
    module: str
    description: str
    suffixes: str
    writes: tuple[type, ...] = ()
    holds: Literal["one", "parts", "many"] = "one"  # Parts are of one subject.
    keeps_cells: bool = False


ARRAYS = Format("arrays", "a NumPy file", ".npy .npz", (Image, Shape), "many")
DICOM = Format("images.dicom", "DICOM", ".dcm .dicom .ima")
ITK = Format("images.itk", "NRRD or MetaImage", ".nrrd .nhdr .mha .mhd", (Image,))
FREESURFER = Format(
    "shapes.freesurfer",
    "a FreeSurfer surface",
    ".white .pial .inflated .sphere .sphere.reg .orig .smoothwm .midthickness .graymid .preaparc .nofix "
    ".pial.t1 .pial.t2 .surf",
    (Shape,),
    keeps_cells=True,
)
PICTURES = Format("images.pictures", "a picture", ".png .jpg .jpeg .bmp .gif .webp .pgm .ppm .pbm", (Image,))
TABLE = Format("tables", "a table", ".csv .tsv .txt", (Image, Shape), "many")
WORKBOOK = Format("tables", "a workbook", ".xlsx .xlsm .xlsb .xls .ods", (), "many")
FORMATS = (
    PICTURES,
    Format("images.tiff", "TIFF", ".tif .tiff", (Image,)),
    Format("images.nifti", "NIfTI", ".nii .nii.gz .hdr .img .hdr.gz .img.gz", (Image,)),
    Format("images.mgh", "MGH", ".mgz .mgh", (Image,)),
    ITK,
    ARRAYS,
    Format("shapes.vtk_files", "a mesh", ".vtk .vtp .vtu", (Shape,), keeps_cells=True),
    Format("shapes.stl", "a mesh", ".stl", (Shape,), keeps_cells=True),
    Format("shapes.ply", "a mesh", ".ply", (Shape,), keeps_cells=True),
    Format("shapes.obj", "a mesh", ".obj", (Shape,), keeps_cells=True),
    Format("shapes.off", "a mesh", ".off", (Shape,), keeps_cells=True),
    Format("shapes.gifti", "a GIFTI surface", ".gii .surf.gii", (Shape,), keeps_cells=True),
    FREESURFER,
    Format("shapes.slicer", "Slicer markups", ".mrk.json .json", (Shape,), "parts", keeps_cells=True),
    Format("shapes.fcsv", "Slicer markups", ".fcsv", (Shape,), keeps_cells=True),
    Format("shapes.tps", "TPS", ".tps", (Shape,), "many"),
    Format("shapes.pts", "PTS", ".pts", (Shape,)),
    Format("container", "a .diffeo file", ".diffeo", (Image, Shape), "many", keeps_cells=True),
    DICOM,
    TABLE,
    WORKBOOK,
)
BY_SUFFIX = {suffix: entry for entry in FORMATS for suffix in entry.suffixes.split()}


def suffix_of(path: Path) -> str:
    """The suffix in lower case, with both parts of one such as .nii.gz."""
    double = "".join(path.suffixes[-2:]).lower()
    return double if double in BY_SUFFIX else path.suffix.lower()


def name_of(path: Path) -> str:
    """What reports call a file. FreeSurfer's suffixes say which surface it is, so they stay."""
    if BY_SUFFIX.get(suffix_of(path)) is FREESURFER or is_freesurfer(path):
        return path.name
    return path.resolve().name if path.is_dir() else path.name[: len(path.name) - len(suffix_of(path))]


def is_dicom(path: Path) -> bool:
    """Whether a file is a DICOM slice. Scanners often leave the suffix out."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    if suffix_of(path) in BY_SUFFIX:
        return BY_SUFFIX[suffix_of(path)] is DICOM
    with suppress(OSError), path.open("rb") as stream:
        return stream.read(132)[128:] == b"DICM"
    return False


def is_freesurfer(path: Path) -> bool:
    """Whether a file is a FreeSurfer surface, which may have any suffix."""
    entry = BY_SUFFIX.get(suffix_of(path))
    if entry not in (None, FREESURFER) or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as stream:
        start = stream.read(7)
        # Files of values, such as lh.area.pial, start as those of quads do, and then count their numbers.
        holds_values = path.stat().st_size == 15 + 4 * int.from_bytes(start[3:], "big")
        has_quads = entry is not None and start.startswith(b"\xff\xff") and not holds_values
        return start.startswith(b"\xff\xff\xfe") or has_quads
    return False


def format_of(path: Path) -> Format | None:
    if is_freesurfer(path):
        return FREESURFER
    return DICOM if path.is_dir() or is_dicom(path) else BY_SUFFIX.get(suffix_of(path))


def checked_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file's name, but is a {type(path).__name__}.")
    return Path(path).expanduser()


def read_items(path: Path, many: bool, options: dict[str, Any]) -> list[Data]:
    """Everything in one file, named."""
    known = [field.name for field in dataclasses.fields(Options) if field.name != "many"]
    for key in options:
        checks.one_of(key, known, "An option for reading")
    checks.one_of(options.get("layout", "auto"), get_args(Layout), "layout")
    checks.one_of(options.get("decimal") or ".", (".", ","), "decimal")
    if not path.exists():
        raise FileError(f"{path} does not exist. Check the name and the current folder.")
    entry = format_of(path)
    if entry is None:
        raise InputError(f"{path} is in no format that diffeo reads. It reads {' '.join(BY_SUFFIX)}.")
    with read_errors(path, entry.description):
        items = import_module(f"diffeo.io.{entry.module}").read(path, Options(many, **options))
    name = name_of(path)
    if len(items) == 1 and not many:
        return [items[0].replace(name=name)]
    return [item if item.name else item.replace(name=f"{name}-{k + 1}") for k, item in enumerate(items)]


def read_data(path: str | os.PathLike[str], **options: Any) -> Data:
    """The one image or shape in a file, or in a folder of DICOM slices. See `Options` for the options."""
    items = read_items(checked_path(path), False, options)
    if len(items) != 1:
        raise InputError(f"{path} holds {len(items)} subjects, not one. Read it with diffeo.read_many.")
    return items[0]


def writer_of(path: Path, kind: type, count: int = 1) -> Format:
    """The format that `path` names, if it can hold `count` objects of `kind`."""
    fitting = [f for f in FORMATS if kind in f.writes and (count == 1 or f.holds != "one")]
    entry = BY_SUFFIX.get(suffix_of(path), FREESURFER if path.name.startswith(("lh.", "rh.")) else None)
    if entry is None or entry not in fitting:
        what = f"{count} {kind.__name__}s" if count > 1 else f"this {kind.__name__}"
        raise InputError(f"{path} cannot hold {what}. Use one of: {' '.join(f.suffixes for f in fitting)}.")
    return entry


def write_data(path: str | os.PathLike[str], data: Data | Sequence[Data]) -> None:
    """Write an image or a shape, or a list of them, atomically, in the format that the suffix names."""
    target = checked_path(path)
    items = [data] if isinstance(data, Image | Shape) else list(data)
    if len({type(item) for item in items}) != 1:
        raise InputError(f"{target} needs one or more images, or one or more shapes.")
    entry = writer_of(target, type(items[0]), len(items))
    if not entry.keeps_cells and any(isinstance(item, Shape) and item.cells is not None for item in items):
        raise InputError(f"{target} would lose the shape's cells. Use .vtk or .obj.")
    module = import_module(f"diffeo.io.{entry.module}")
    items = [item.checked() if isinstance(item, Shape) else item for item in items]
    with atomic.writing(target) as draft:
        try:
            module.write(draft, items)
        except InputError as error:
            raise InputError(f"{target}: {error}") from error
    if not entry.keeps_cells and isinstance(items[0], Shape):
        report_values(target, items[0])
