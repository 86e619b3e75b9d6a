"""Registration of real scans, beside greedy and DIPY.

The defaults were tuned on brains 0 to 9. These cases use brains 10 to 19, each odd one onto the one before.
"""

import tracemalloc
from harness import best_time, data_path, main, run_peer, show, timed

import numpy as np

import diffeo

SPACING = 2.0
PAIRS = [(moving, moving - 1) for moving in range(11, 20, 2)]


def dice(moved, fixed):
    """The mean over the fixed image's labels of 50 voxels or more."""
    moved, fixed = (np.asarray(labels).astype(int).ravel() for labels in (moved, fixed))
    parts = moved, fixed, fixed[moved == fixed]
    in_moved, in_fixed, in_both = (
        np.bincount(p, minlength=max(moved.max(), fixed.max()) + 1)[1:] for p in parts
    )
    large = in_fixed >= 50
    return float(np.mean(2 * in_both[large] / (in_moved + in_fixed)[large]))


def least_determinant(result):
    """Of the fields exported in both directions, by forward and by central differences."""
    least = []
    for warp, grid in ((result.warp.inverse, result.fixed.grid), (result.warp, result.moving.grid)):
        moved = warp(grid.points(np.float32)).reshape(*grid.shape, grid.ndim)
        axes, inner = range(grid.ndim), (slice(-1),) * grid.ndim
        forward = [(np.roll(moved, -1, axis) - moved)[inner] for axis in axes]
        for differences in (forward, [np.gradient(moved, axis=axis) for axis in axes]):
            least.append((np.linalg.det(np.stack(differences, axis=-1)) / np.linalg.det(grid.affine)).min())
    return float(min(least))


def _brains():
    with np.load(data_path("oasis_3d/brains_2mm.npz")) as data:
        return data["images"], data["labels"]


def _ours(**options):
    """Mean seconds, mean Dice and the least determinant."""
    images, labels = _brains()
    scans = [diffeo.Image(image, diffeo.Grid(image.shape, spacing=SPACING)) for image in images]
    diffeo.register(scans[1], scans[0], iterations=2, **options)
    rows = []
    for moving, fixed in PAIRS:
        seconds, result = timed(lambda: diffeo.register(scans[moving], scans[fixed], **options))  # noqa: B023
        moved = result.warp.apply(labels[moving], interpolation="nearest")
        rows.append((seconds, dice(moved, labels[fixed]), least_determinant(result)))
    seconds, scores, determinants = np.transpose(rows)
    return {"seconds": seconds.mean(), "dice": scores.mean(), "least_determinant": determinants.min()}


def _peer(name):
    images, labels = _brains()
    rows = []
    for moving, fixed in PAIRS:
        arrays = {"moving": images[moving], "fixed": images[fixed], "labels": labels[moving]}
        seconds, moved = run_peer(f"registration_peer.{name}_brain", spacing=SPACING, **arrays)
        rows.append((seconds, dice(moved, labels[fixed])))
    return dict(zip(("seconds", "dice"), np.mean(rows, axis=0), strict=True))


def brains():
    """Targets: Dice +0.01 at 5 times greedy's speed; +0 at 2 times; +0.03 at 2 times DIPY's."""
    peers = {name: _peer(name) for name in ("greedy", "dipy")}
    for name, figures in peers.items():
        show(f"brains, {name}", **figures)
    cases = {
        "default": ({}, "greedy"),
        "lddmm": ({"space": "lddmm"}, "greedy"),
        "finer": ({"scale": 2.0}, "dipy"),
    }
    for case, (options, rival) in cases.items():
        ours = _ours(**options)
        ratio = {f"times_{rival}": peers[rival]["seconds"] / ours["seconds"]}
        show(f"brains, {case}", **ours, dice_over_dipy=ours["dice"] - peers["dipy"]["dice"], **ratio)


def one_millimetre():
    """The same pair at 2 mm and at 1 mm: time and memory may grow as the voxel count does."""
    scans, labels = (
        [diffeo.read(path) for path in sorted(data_path(f"oasis_3d/{kind}").iterdir())]
        for kind in ("images", "labels")
    )
    for step in (2, 1):
        fixed, moving, fixed_labels, moving_labels = (_every(step, image) for image in (*scans, *labels))
        seconds, result = best_time(lambda: diffeo.register(moving, fixed), repeats=1)  # noqa: B023
        tracemalloc.start()
        diffeo.register(moving, fixed)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        score = dice(result.warp.apply(moving_labels, interpolation="nearest"), fixed_labels)
        figures = {"seconds": seconds, "megabytes": peak / 1e6, "dice": score}
        show(
            f"pair at {step} mm",
            voxels=fixed.grid.size,
            **figures,
            least_determinant=least_determinant(result),
        )


def _every(step, image):
    array = image.array[::step, ::step, ::step].copy()
    return diffeo.Image(
        array, image.grid.replace(shape=array.shape, affine=image.grid.affine * [step, step, step, 1])
    )


def slices():
    """Target: greedy's error or lower, at twice its speed. Both start from the same affine alignment."""
    with np.load(data_path("ants_slices/slices.npz")) as data:
        images = dict(zip(data["names"], data["images"] / 255, strict=True))
    for source, target in (("r64", "r16"), ("r27", "r30"), ("r85", "r62")):
        fixed = images[target]
        moving = np.asarray(diffeo.register(images[source], fixed, space="affine", loss="ssd").warped)
        peer_seconds, peer_warped = run_peer("registration_peer.greedy_slice", moving=moving, fixed=fixed)
        seconds, result = best_time(lambda: diffeo.register(moving, fixed, loss="ssd"), repeats=3)  # noqa: B023
        show(
            f"slices, {source} onto {target}",
            seconds=seconds,
            times_greedy=peer_seconds / seconds,
            error=float(np.mean((result.warped.array - fixed) ** 2)),
            greedy_error=float(np.mean((peer_warped - fixed) ** 2)),
            least_determinant=least_determinant(result),
        )


if __name__ == "__main__":
    main(brains, one_millimetre, slices)
