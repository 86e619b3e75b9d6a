"""The time to write a report, for small and for very large results. Kernels are compiled beforehand."""

import harness
import tempfile
from pathlib import Path

import numpy as np

import diffeo


def show(case, result, subjects=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        seconds, _ = harness.best_time(lambda: diffeo.plot.write_report(path, result, subjects), repeats=1)
        harness.show(case, seconds=seconds, megabytes=path.stat().st_size / 1e6)


def digits():
    usps = np.load(harness.data_path("usps/usps.npz"))
    twos = usps["x_train"][usps["y_train"] == 2][:20]
    atlas = diffeo.build_atlas(twos)
    show("20 digits", atlas, twos)
    each = np.arange(2000) % 20
    columns = {
        key: getattr(atlas, key)[each] for key in ("params", "residuals", "pose_matrices", "grid_numbers")
    }
    show("2,000 digits", atlas.replace(names=tuple(map(str, range(2000))), **columns), twos[each])


def volumes():
    images = np.load(harness.data_path("oasis_3d/brains_2mm.npz"))["images"]
    result = diffeo.register(images[1], images[0])
    show("brains of 0.7 million voxels", result)
    finer = result.fixed.grid.resized([4 * n for n in images[0].shape])
    parts = {key: getattr(result, key).array for key in ("moving", "warped", "fixed")}
    large = {key: diffeo.Image(np.kron(a, np.ones((4, 4, 4), a.dtype)), finer) for key, a in parts.items()}
    show("the same at 47 million", result.replace(**large))


if __name__ == "__main__":
    harness.main(digits, volumes)
