"""Reading and writing each format. The floor is the bare library, which checks nothing."""

import json
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

import diffeo
from survey import inputs, results
from survey.cases import case
from survey.references import floor, passes

_ANY = {"space": None, "ndim": None, "dtype": None}


class Library(NamedTuple):
    module: str
    write: Callable  # Of the module, a path and the data.
    read: Callable  # Of the module and a path.


def _with(s, ndim, dtype="float32"):
    return replace(s, ndim=ndim, dtype=dtype)


def _grey(s):
    return diffeo.Image.picture((255 * inputs.images(_with(s, 2), 100_000, 1)[0].array).astype(np.uint8))


def _colour(s):
    grey = _grey(s).array
    return diffeo.Image.picture(np.dstack([grey, grey[::-1], 255 - grey]))


def _volume(s):
    return inputs.images(_with(s, 3), 100_000, 1)[0]


def _surface(s):
    return inputs.outline(_with(s, 3), s.count(20, 3000), 0)


def _landmarks(s):
    ndim = 3 if s.variant in (".fcsv", ".mrk.json") else 2
    return inputs.landmarks(_with(s, ndim, "float64"), s.count(9, 1001), 0)


def _series(s):
    return diffeo.Image(np.cumsum(inputs.noise((s.count(20, 501), 23), float), axis=0), channel_axis=-1)


def _write_mesh(pyvista, path, mesh):
    surface = pyvista.PolyData.from_regular_faces(mesh.points, mesh.cells)
    (surface.cast_to_unstructured_grid() if path.endswith(".vtu") else surface).save(path)


def _write_numbers(np, path, thing):
    is_mesh = getattr(thing, "cells", None) is not None
    np.savetxt(path, np.r_[thing.points, thing.cells] if is_mesh else thing, "%s")


def _write_json(json, path, shape):
    Path(path).write_text(json.dumps([{"position": point} for point in shape.points.tolist()]))


def _write_archive(np, path, thing):
    with Path(path).open("wb") as file:
        (np.savez_compressed if path.endswith(".npz") else np.savez)(file, thing.array)


_PILLOW = Library(
    "PIL.Image",
    lambda m, p, x: m.fromarray(x.array).save(p, lossless=True),
    lambda m, p: np.asarray(m.open(p)),
)
_TIFF = Library("tifffile", lambda m, p, x: m.imwrite(p, x.array), lambda m, p: m.imread(p))
_NIBABEL = Library(
    "nibabel",
    lambda m, p, x: m.save(m.Nifti1Image(x.array, np.eye(4)), p),
    lambda m, p: np.array(m.load(p).dataobj),
)
_ITK = Library(
    "SimpleITK",
    lambda m, p, x: m.WriteImage(m.GetImageFromArray(x.array.T), p),
    lambda m, p: m.GetArrayFromImage(m.ReadImage(p)),
)
_PYVISTA = Library("pyvista", _write_mesh, lambda m, p: m.read(p))
_NPY = Library("numpy", lambda m, p, x: m.save(p, x.array), lambda m, p: m.load(p))
_NPZ = Library("numpy", _write_archive, lambda m, p: m.load(p)["arr_0"])
_TEXT = Library("numpy", _write_numbers, lambda m, p: m.loadtxt(p))
_JSON = Library("json", _write_json, lambda _, p: json.loads(Path(p).read_text()))
_FORMATS = {
    suffix: (make, library)
    for suffixes, make, library in [
        (".png .jpg .bmp .webp .ppm", _colour, _PILLOW),
        (".gif .pgm", _grey, _PILLOW),
        (".tif", _volume, _TIFF),
        (".nii .nii.gz .hdr", _volume, _NIBABEL),
        (".nrrd .mha", _volume, _ITK),
        (".npy", _volume, _NPY),
        (".npz .diffeo", _volume, _NPZ),
        (".vtk .vtp .vtu .stl .ply .obj", _surface, _PYVISTA),
        (".off", _surface, _TEXT),
        (".fcsv .tps .pts .tsv", _landmarks, _TEXT),
        (".mrk.json", _landmarks, _JSON),
        (".csv", _series, _TEXT),
    ]
    for suffix in suffixes.split()
}


@case(("write", "read"), *_FORMATS, **_ANY)
def one_file(s):
    make, library = _FORMATS[s.variant]
    thing, module = make(s), import_module(library.module)
    ours, theirs = f"ours{s.variant}", f"theirs{s.variant}"
    if s.feature == "write":
        against = floor(library.module, lambda: library.write(module, theirs, thing))
        return lambda: diffeo.write(ours, thing), against
    diffeo.write(ours, thing)
    library.write(module, theirs, thing)
    return lambda: diffeo.read(ours), floor(library.module, lambda: library.read(module, theirs))


@case("read", "DICOM", **_ANY)
def dicom(s):
    import SimpleITK as sitk

    writer, names = sitk.ImageFileWriter(), [f"{k}.dcm" for k in range(s.count(3, 11))]
    writer.KeepOriginalImageUIDOn()
    for height, name in enumerate(names):
        section = sitk.GetImageFromArray((999 * inputs.scene((97, 113), 0)).astype(np.int16))
        for tag, value in {"0008|0060": "CT", "0020|000e": "1.2", "0020|0032": rf"0\0\{height}"}.items():
            section.SetMetaData(tag, value)
        writer.SetFileName(name)
        writer.Execute(section)
    find = sitk.ImageSeriesReader.GetGDCMSeriesFileNames
    return lambda: diffeo.read("."), floor("SimpleITK", lambda: sitk.ReadImage(find(".")))


@case("read_many", ".xlsx", **_ANY)
def workbook(s):
    import openpyxl
    from python_calamine import load_workbook

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for time, row in enumerate(_series(s).array[:, :7].tolist()):
        sheet.append([time, *row] if time else ["time", *"abcdefg"])
    book.save("series.xlsx")
    against = floor("calamine", lambda: load_workbook("series.xlsx").get_sheet_by_index(0).to_python())
    return lambda: diffeo.read_many("series.xlsx"), against


@case("read_many", ".csv", ".tps", **_ANY)
def many_in_a_file(s):
    count, path = s.count(5, 53), f"study{s.variant}"
    if s.variant == ".tps":
        things = [inputs.landmarks(_with(s, 2, "float64"), 41, k) for k in range(count)]
    else:
        things = [diffeo.Image(inputs.scene((151,), k)) for k in range(count)]
    diffeo.write(path, things)
    np.savetxt("plain.txt", np.concatenate(things) if s.variant == ".tps" else things, "%s")
    return lambda: diffeo.read_many(path), floor("numpy", lambda: np.loadtxt("plain.txt"))


@case("read_many", "folder", **_ANY)
def folder(s):
    import PIL.Image

    paths = [f"{k}.png" for k in range(s.count(3, 23))]
    for path in paths:
        diffeo.write(path, diffeo.Image.picture(inputs.scene((61, 47), 0)))
    against = floor("PIL.Image", lambda: [_PILLOW.read(PIL.Image, path) for path in paths])
    return lambda: diffeo.read_many("."), against


@case(("write", "read"), "atlas", ndim=2, dtype=None)
def stored_result(s):
    atlas = results.atlas(s)
    arrays = atlas.params, atlas.template.array, atlas.residuals
    write, save = lambda: diffeo.write("atlas.diffeo", atlas), lambda: np.savez("plain.npz", *arrays)
    if s.feature == "write":
        return write, floor("numpy", save)
    write(), save()
    return lambda: diffeo.read("atlas.diffeo"), floor("numpy", lambda: dict(np.load("plain.npz")))


@case("export_itk", ndim=(2, 3), dtype="float32")
@case("import_itk", space="cpab", ndim=(2, 3), dtype="float32")
def itk_field(s):
    import nibabel

    space, shape = inputs.space(s), inputs.image_sides(s, 40_000)
    params, image = inputs.params(s, space), diffeo.Image(np.zeros(shape, s.dtype), inputs.grid(shape))

    def export():
        diffeo.export_itk("field.nii", space.exp(params()), reference=image)

    if s.feature == "export_itk":
        return export, passes(1, image.grid.size, s.ndim)
    export()
    against = floor("nibabel", lambda: _NIBABEL.read(nibabel, "field.nii"))
    return lambda: diffeo.import_itk("field.nii"), against
