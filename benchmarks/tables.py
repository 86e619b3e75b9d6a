"""Large tables without gaps, against NumPy's reader, which is told where the numbers are."""

import tempfile
from harness import best_time, main, show
from pathlib import Path

import numpy as np

import diffeo


def _tables(rng):
    """For each kind of table, its headings and its rows."""
    times = np.arange(500_000) / 100
    for rows, columns in ((200_000, 9), (2_000, 1_000), (500_000, 1)):
        values = np.c_[times[:rows], rng.normal(size=(rows, columns))]
        yield f"{columns} columns of {rows} samples", ["time", *(f"s{k}" for k in range(columns))], values
    values = np.c_[np.arange(1_000), rng.normal(size=(1_000, 2_000))]
    yield "1000 rows of 2000 samples", ["id", *(f"t{k}" for k in range(2_000))], values
    yield "500000 landmarks", [*"xyz"], rng.normal(size=(500_000, 3))
    values = np.c_[np.repeat(np.arange(400), 1_000), np.tile(times[:1_000], 400), rng.normal(size=400_000)]
    yield "400 subjects, a row a sample", ["subject", "time", "value"], values


def reading():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, headings, values in _tables(np.random.default_rng(0)):
            np.savetxt(path, values, "%.7g", ",", header=",".join(headings), comments="")
            ours, _ = best_time(lambda: diffeo.read_many(path))
            theirs, _ = best_time(lambda: np.loadtxt(path, delimiter=",", skiprows=1))
            show(name, seconds=ours, loadtxt=theirs, ratio=ours / theirs)


if __name__ == "__main__":
    main(reading)
