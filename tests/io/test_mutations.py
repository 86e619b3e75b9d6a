"""Damaged files either load or raise a DiffeoError. DIFFEO_MUTATIONS=10000 runs the full campaign."""

import io
import os
import re
import time
import tracemalloc
import zipfile

import numpy as np
import pytest

import diffeo
from diffeo.io import deformetrica

KINDS = ("diffeo", "repacked.diffeo", "tps", "pts", "fcsv", "mrk.json", "momenta", "points", "csv", "off")
KINDS += ("obj", "ply", "stl", "gii", "white")
MESHES = KINDS[KINDS.index("off") :]
EACH = int(os.environ.get("DIFFEO_MUTATIONS", "900")) // len(KINDS)
MOST_BYTES, MOST_CPU_SECONDS = 200e6, 10
TOKENS = [
    b"",
    b"-1",
    b"0",
    b"99999999999",
    b"9" * 400,
    b"1e999",
    b"NaN",
    b"null",
    b"[]",
    b"{}",
    b'"x"',
    b"true",
    b"\xff",
    b"[" * 5000,
]


def original(kind, path, rng):
    """Write a sound file, and return its reader."""
    points = rng.normal(size=(6, 3)).round(3)
    if kind in ("momenta", "points"):
        name = "momenta" if kind == "momenta" else "control_points"
        getattr(deformetrica, f"write_{name}")(path, points)
        return getattr(deformetrica, f"read_{name}")
    if kind.endswith("diffeo"):
        grid, cpab, lddmm = diffeo.Grid((5, 6)), diffeo.CPAB((2, 2)), diffeo.LDDMM(points[:, :2], 1.0)
        warp = cpab.exp(np.zeros(cpab.shape)) @ lddmm.exp(points[:, 1:]).between(grid, grid)
        diffeo.write(path, [warp, diffeo.Image(rng.random((5, 6)), grid), diffeo.Shape(points, [[0, 1, 2]])])
        return diffeo.read
    if kind == "tps":
        path.write_text("LM=2\n1 2\n3 4\nCURVES=1\nPOINTS=2\n5 6\n7 8\nIMAGE=a.jpg\nID=1\nSCALE=0.5\n" * 2)
    else:
        diffeo.write(path, diffeo.Shape(points, [[0, 1, 2], [3, 4, 5]] if kind in MESHES else None, "abcdef"))
    return diffeo.read_many


def mutated(content, rng):
    for _ in range(rng.integers(1, 4)):
        start, stop = sorted(rng.integers(0, len(content) + 1, 2))
        words = [match.span() for match in re.finditer(rb'-?[\d.]+|"[^"]*"', content)]
        match rng.integers(8):
            case 0:
                content = content[:stop]
            case 1:
                content = content[:start] + content[stop:]
            case 2:
                content = content[:stop] + content[start:]
            case 3 | 4:
                content = content[:start] + rng.bytes(1) + content[start + 1 :]
            case _ if words:
                start, stop = words[rng.integers(len(words))]
                content = content[:start] + TOKENS[rng.integers(len(TOKENS))] + content[stop:]
    return content


def mutated_inside(content, rng):
    """Damage under a valid checksum, which reaches the parsers and constructors behind it."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(packed, "w") as target:
        victim = "diffeo.json" if rng.random() < 0.7 else rng.choice(source.namelist())
        for name in source.namelist():
            target.writestr(name, mutated(source.read(name), rng) if name == victim else source.read(name))
    return packed.getvalue()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_mutations_load_or_are_refused(tmp_path, rng, kind):
    path = tmp_path / f"file.{kind}"
    read = original(kind, path, rng)
    read(path)
    content, refused = path.read_bytes(), 0
    tracemalloc.start()
    try:
        for seed in range(EACH):
            mutate = mutated_inside if kind.startswith("repacked") else mutated
            path.write_bytes(mutate(content, np.random.default_rng(seed)))
            started = time.process_time()
            try:
                read(path)
            except diffeo.DiffeoError as error:
                refused += 1
                assert path.name in str(error), seed
            assert time.process_time() - started < MOST_CPU_SECONDS, seed
            assert tracemalloc.get_traced_memory()[1] < MOST_BYTES, seed
    finally:
        tracemalloc.stop()
    assert refused > EACH / 4
