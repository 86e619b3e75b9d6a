import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import diffeo
from diffeo import limits
from diffeo.errors import FileError, InputError, LimitError
from diffeo.io import atomic, container, list_data

resource = pytest.importorskip("resource")


def repacked(path, edit, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, edit(content))


def test_any_flattenable_value_comes_back(tmp_path):
    value = {
        "array": "text",
        "kind": (1, None, np.inf),
        "state": {"x": np.arange(6, dtype=">f4").reshape(2, 3).T},
    }
    container.save(tmp_path / "a.diffeo", value)
    np.testing.assert_equal(container.load(tmp_path / "a.diffeo"), value)
    with pytest.raises(InputError, match="set cannot be stored"):
        container.save(tmp_path / "a.diffeo", {1})


def test_equal_content_gives_equal_bytes(tmp_path, rng):
    array = rng.random((3, 4))
    container.save(tmp_path / "a.diffeo", [array, array])
    container.save(tmp_path / "b.diffeo", (np.asfortranarray(array), array.astype(">f8")))
    assert (tmp_path / "a.diffeo").read_bytes() == (tmp_path / "b.diffeo").read_bytes()


def test_every_kind_has_a_home():
    source = Path(diffeo.__file__).parent
    for file in source.rglob("*.py"):
        module = ".".join(file.relative_to(source).with_suffix("").parts)
        for kind in re.findall(r'^class \w+\([^)]*kind="([^"]+)"', file.read_text("utf-8"), re.MULTILINE):
            assert container.HOMES.get(kind) == module, f'Add "{kind}": "{module}" to container.HOMES.'


def test_reading_data_loads_no_compiler_and_no_extra(tmp_path):
    diffeo.write(tmp_path / "a.diffeo", diffeo.Shape([[1.0, 2.0]]))
    code = "import diffeo, sys; diffeo.read(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.diffeo"], text=True).split()
    assert not {"numba", "scipy", "nibabel", "PIL", "SimpleITK", "pyvista"} & set(modules)


def test_newer_versions_and_unknown_kinds_are_named(tmp_path):
    path = tmp_path / "a.diffeo"
    for old, new, cause in (
        (b'"version": 2', b'"version": 7', "version 7"),
        (b'"grid"', b'"os.system"', "os.system"),
    ):
        diffeo.write(path, diffeo.Grid((5,)))
        repacked(path, lambda content, old=old, new=new: content.replace(old, new))
        with pytest.raises(InputError, match=cause):
            diffeo.read(path)
    assert json.loads(zipfile.ZipFile(path).read("diffeo.json"))["format"] == "diffeo"


def test_unpacked_size_is_bounded(tmp_path, monkeypatch):
    path = tmp_path / "a.diffeo"
    diffeo.write(path, np.zeros(10**5))
    repacked(path, bytes, zipfile.ZIP_DEFLATED)
    assert diffeo.read(path).shape == (10**5,)
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.Limit(10**5, "bytes"))
    with pytest.raises(LimitError):
        diffeo.read(path)


@pytest.mark.parametrize(
    "suffix",
    [
        ".diffeo",
        ".png",
        ".tif",
        ".nii",
        ".nii.gz",
        ".nrrd",
        ".mha",
        ".mhd",
        ".npy",
        ".csv",
        ".vtk",
        ".vtp",
        ".ply",
        ".stl",
    ],
)
def test_a_full_disk_leaves_the_earlier_file(tmp_path, rng, suffix):
    thing = diffeo.Image(rng.integers(0, 256, (200, 200), np.uint8))
    if suffix in (".csv", ".vtk", ".vtp", ".ply", ".stl"):
        thing = diffeo.Shape(
            rng.random((600, 3)), None if suffix == ".csv" else rng.permutation(600).reshape(-1, 3)
        )
    path = tmp_path / f"a{suffix}"
    diffeo.write(path, thing)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(FileError, match=r"a\..* cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, before.values())) - 200, usual[1]))
        try:
            diffeo.write(path, thing)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "new" / "a.txt"
    atomic.write_text(path, "first")
    with pytest.raises(KeyboardInterrupt), atomic.writing(path) as draft:
        draft.write_text("sec")
        raise KeyboardInterrupt
    assert ([*path.parent.iterdir()], path.read_text()) == ([path], "first")
    with pytest.raises(FileError, match="cannot be written"):
        atomic.write_text(path / "b.txt", "under a file")


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a.txt").touch(0o600)
    atomic.write_text(tmp_path / "a.txt", "new")
    assert (tmp_path / "a.txt").stat().st_mode & 0o777 == 0o600


def test_folders_are_listed_in_natural_order_without_strays(tmp_path):
    for name in ("s10.png", "S2.PNG", "s1.png", ".s0.png", "README.txt", "Thumbs.db", "ages.csv", "s1.json"):
        (tmp_path / name).write_text("{}")
    (tmp_path / "results").mkdir()
    assert [path.name for path in list_data(tmp_path)] == ["s1.png", "S2.PNG", "s10.png"]
    with pytest.raises(InputError, match=r"(?s)3 files.*s1\.png.*S2\.PNG.*s10\.png"):
        diffeo.read_many(tmp_path)
    with pytest.raises(InputError, match="empty"):
        diffeo.read_many(tmp_path / "results")


def test_mistakes_name_their_remedy(tmp_path):
    (tmp_path / "a.xyz").write_text("1")
    with pytest.raises(FileError, match="does not exist"):
        diffeo.read(tmp_path / "b.png")
    with pytest.raises(InputError, match=r"no format.*\.nii"):
        diffeo.read(tmp_path / "a.xyz")
    with pytest.raises(InputError, match="layout"):
        diffeo.read(tmp_path / "a.xyz", layuot="rows")
    with pytest.raises(InputError, match=r"\.vtk"):
        diffeo.write(tmp_path / "a.png", diffeo.Shape([[1, 2]]))
    with pytest.raises(InputError, match=r"\.diffeo"):
        diffeo.write(tmp_path / "a.nii", diffeo.Grid((5,)))


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text("utf-8")
    stated = {name: int(most.replace(",", "")) for name, most in re.findall(r"\| `(\w+)` \| ([\d,]+) ", page)}
    assert stated == {
        name: limit.most for name, limit in vars(limits).items() if isinstance(limit, limits.Limit)
    }


def test_a_subclass_is_stored_as_itself_or_refused(tmp_path):
    class Softer(diffeo.losses.SSD):
        pass

    class Wider(diffeo.LDDMM):
        pass

    class Named(diffeo.LDDMM, kind="a test's own space"):
        pass

    for value in (Softer(), Wider([[0.0, 0.0]], 1.0).exp([[1.0, 0.0]])):
        with pytest.raises(InputError, match=r"(Softer|Wider) cannot be stored.*kind="):
            diffeo.write(tmp_path / "a.diffeo", value)
    assert not (tmp_path / "a.diffeo").exists()
    diffeo.write(tmp_path / "a.diffeo", Named([[0.0, 0.0]], 1.0))
    assert type(diffeo.read(tmp_path / "a.diffeo")) is Named
