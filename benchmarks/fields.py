"""Whether ANTsPy and diffeo agree on each other's warps, on oblique, anisotropic, flipped grids.

Errors are shares of the image's range.
"""

import harness
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import diffeo


def phantom(shape, turn, spacing, bend):
    ndim = len(shape)
    affine = np.eye(ndim + 1)
    rotation = Rotation.from_rotvec(turn if ndim == 3 else [0, 0, turn[2]]).as_matrix()
    affine[:-1, :-1] = rotation[:ndim, :ndim] * spacing[:ndim]
    affine[:-1, -1] = 20 - affine[:-1, :-1] @ np.array(shape) / 2
    grid = diffeo.Grid(shape, affine, frame="lps")
    points = grid.points() - 20
    points += bend * np.sin(np.roll(points, 1, axis=1) / 7)
    envelope = 1 / (1 + np.exp(np.linalg.norm(points / [1, 0.85, 0.7][:ndim], axis=1) - 17))
    values = envelope * (2 + np.cos(points / 2.5).prod(axis=1)) / 3
    return diffeo.Image(values.reshape(shape).astype(np.float32), grid)


def pairs():
    """Each pair's images, their files, and a folder for more."""
    for ndim in (2, 3):
        moving = phantom((48, 56, 32)[:ndim], [0.3, -0.2, 0.5], [1.2, -1.0, 1.6], 0)
        fixed = phantom((52, 40, 28)[:ndim], [-0.1, 0.4, -0.3], [-1.1, 1.5, 2.0], 2)
        with tempfile.TemporaryDirectory() as folder:
            paths = [f"{folder}/{name}.nii.gz" for name in ("moving", "fixed")]
            diffeo.write(paths[0], moving)
            diffeo.write(paths[1], fixed)
            yield (moving, fixed), paths, Path(folder)


def worst(found, expected):
    return float(np.abs(np.asarray(found) - np.asarray(expected)).max())


def exported():
    for (moving, fixed), paths, folder in pairs():
        result, errors = diffeo.register(moving, fixed), {}
        field = str(folder / "field.nii.gz")
        for name, warp, (start, end), expected in (
            ("forward", result.warp, paths, result.warped),
            ("inverse", result.warp.inverse, paths[::-1], result.warp.inverse.apply(fixed)),
        ):
            diffeo.export_itk(field, warp, reference=end)
            theirs = harness.run_peer("fields_peer.resample", moving=start, fixed=end, transforms=[field])
            errors[f"{name}_error"] = worst(theirs, expected)
        harness.show(f"exported {moving.ndim}D", **errors)


def imported():
    for (moving, _), (start, end), folder in pairs():
        files, theirs = harness.run_peer(
            "fields_peer.register", moving=start, fixed=end, prefix=f"{folder}/ants"
        )
        warp = diffeo.import_itk(*files)
        points = warp.destination.points()
        seconds, back = harness.timed(lambda warp=warp, points=points: warp(warp.inverse(points)))
        harness.show(
            f"imported {moving.ndim}D",
            error=worst(warp.apply(moving), theirs),
            round_trip_mm=worst(back, points),
            round_trip_seconds=seconds,
        )


if __name__ == "__main__":
    harness.main(exported, imported)
