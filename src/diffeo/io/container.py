"""The .diffeo file: a ZIP archive of one JSON document and NumPy arrays. Nothing in it is ever run."""

import json
import os
import zipfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from diffeo import limits
from diffeo.data.coerce import Data
from diffeo.data.image import Image
from diffeo.data.shape import Shape
from diffeo.data.storable import flatten, unflatten
from diffeo.errors import InputError
from diffeo.io import atomic
from diffeo.io.arrays import read_member
from diffeo.io.reading import Options, read_errors

VERSION = 2  # Version 1 lacks some fields, and each kind's defaults stand in for them.
_DOCUMENT = "diffeo.json"

# The module that defines each kind. Only those of the kinds that a file holds are imported.
HOMES = {
    "grid": "data.grid",
    "image": "data.image",
    "shape": "data.shape",
    "correlation": "losses.correlation",
    "local_correlation": "losses.correlation",
    "ssd": "losses.differences",
    "robust": "losses.differences",
    "mutual_information": "losses.information",
    "landmarks_loss": "losses.landmarks",
    "weighted_sum": "losses.sums",
    "varifold": "losses.varifold",
    "current": "losses.varifold",
    "fista": "solvers.fista",
    "lbfgs": "solvers.lbfgs",
    "affine": "spaces.affine",
    "pose": "spaces.affine",
    "cpab": "spaces.cpab.space",
    "staged_cpab": "spaces.cpab.staged",
    "field": "spaces.field",
    "lddmm": "spaces.lddmm.space",
    "exponential": "spaces.warp",
    "composition": "spaces.warp",
    "atlas-fitting": "tasks.atlas.fitting",
    "atlas-model": "tasks.atlas.study",
    "atlas-thinning": "tasks.atlas.thinning",
    "atlas": "tasks.atlas.result",
    "augmentation": "tasks.augmentation",
    "correspondence_fit": "tasks.correspondences",
    "base_distribution": "tasks.curves.base",
    "base_pieces": "tasks.curves.pieces",
    "distribution": "tasks.curves.distribution",
    "axis": "tasks.curves.interval",
    "monotone_curve": "tasks.curves.monotone",
    "group-comparison": "tasks.groups",
    "modes": "tasks.pca",
    "posterior": "tasks.posterior.result",
    "procrustes": "tasks.procrustes",
    "registration": "tasks.registration.register",
}


def save(path: str | os.PathLike[str], value: Any) -> None:
    """Write anything that `flatten` takes, atomically. Equal content gives equal bytes."""
    with atomic.writing(path) as draft:
        _pack(draft, value)


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote. Lists come back as tuples."""
    with read_errors(Path(path), "a .diffeo file"):
        return _unpack(Path(path))


def read(path: Path, options: Options) -> list[Data]:
    value = _unpack(path)
    items = list(value) if isinstance(value, tuple) else [value]
    if not items or not all(isinstance(item, Image | Shape) for item in items):
        raise InputError(f"It holds a result ({type(value).__name__}), where an image or a shape is needed.")
    return items


def write(path: Path, items: Sequence[Data]) -> None:
    _pack(path, items[0] if len(items) == 1 else items)


def _pack(path: Path, value: Any) -> None:
    arrays: dict[str, np.ndarray] = {}
    document = {"format": "diffeo", "version": VERSION, "content": flatten(value, arrays)}
    limits.UNPACKED_BYTES.check(sum(array.nbytes for array in arrays.values()), path.name)
    if any(array.dtype.hasobject for array in arrays.values()):
        raise InputError(f"{path.name} cannot hold an array of Python objects.")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_entry(_DOCUMENT), json.dumps(document, allow_nan=False, default=_refuse))
        for name, array in arrays.items():
            with archive.open(_entry(f"{name}.npy"), "w", force_zip64=array.nbytes > 2**30) as stream:
                canonical = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
                np.lib.format.write_array(stream, canonical, allow_pickle=False)


def _refuse(value: Any) -> None:
    raise InputError(f"A {type(value).__name__} cannot be stored. Store data, spaces, warps or results.")


def _entry(name: str) -> zipfile.ZipInfo:
    """A member that records neither the time nor the system."""
    entry = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system, entry.external_attr = 3, 0o644 << 16
    return entry


def _unpack(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        limits.UNPACKED_BYTES.check(sum(member.file_size for member in members), "The archive")
        limits.DOCUMENT_BYTES.check(archive.getinfo(_DOCUMENT).file_size, _DOCUMENT)
        with archive.open(_DOCUMENT) as stream:
            text = stream.read(limits.DOCUMENT_BYTES.most)
        version = json.loads(text)["version"]
        if version not in range(1, VERSION + 1):
            raise InputError(
                f"Its format is version {version}, and this diffeo reads up to {VERSION}. Upgrade diffeo."
            )
        content = json.loads(text, object_hook=_import_home)["content"]
        arrays = {m.filename[:-4]: read_member(archive, m) for m in members if m.filename.endswith(".npy")}
    return unflatten(content, arrays)


def _import_home(node: dict[str, Any]) -> dict[str, Any]:
    if "state" in node and str(node.get("kind")) in HOMES:
        import_module(f"diffeo.{HOMES[node['kind']]}")
    return node
