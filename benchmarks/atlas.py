"""Atlases of images and of series, beside Deformetrica, ANTs and fdasrsf."""

import harness
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import diffeo


def usps(digit, count=20):
    data = np.load(harness.data_path("usps/usps.npz"))
    return data["x_train"][data["y_train"] == digit][:count]


def mnist(digit, count=20):
    data = np.load(harness.data_path("mnist/mnist5k.npz"))
    return data["x"][data["y"] == digit][:count].astype(np.float32) / 255


def mean_squared_error(atlas, params, images):
    return float(np.mean((np.array(atlas.decode(params)) - images) ** 2))


def against_deformetrica(name, images):
    seconds, atlas = harness.best_time(lambda: diffeo.build_atlas(images, scale=3, sparsity=0), repeats=3)
    peer = harness.run_peer("deformetrica_peer.atlas", images=images, width=3, noise_std=0.1, iterations=100)
    error = mean_squared_error(atlas, atlas.params, images)
    figures = {"seconds": seconds, "mse": error, "peer_seconds": peer["seconds"], "peer_mse": peer["mse"]}
    harness.show(name, **figures, ratio=peer["seconds"] / seconds)


def usps_digits():
    against_deformetrica("20 USPS 2s", usps(2))


def mnist_digits():
    against_deformetrica("20 MNIST 2s", mnist(2))


def first_run():
    """The whole command with its defaults, from a copy of the package that has compiled nothing."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(
            Path(diffeo.__file__).parent, folder / "diffeo", ignore=shutil.ignore_patterns("__pycache__")
        )
        for number, image in enumerate(usps(2)):
            diffeo.write(folder / "digits" / f"{number}.png", (255 * image).round().astype(np.uint8))
        for run in ("first", "second"):
            command = [sys.executable, "-m", "diffeo", "atlas", "digits", "-o", run]
            seconds, _ = harness.timed(
                lambda c=command: subprocess.run(c, cwd=folder, check=True, capture_output=True)
            )
            harness.show(
                f"{run} diffeo atlas", seconds=seconds, compiled_so_far=len(list(folder.rglob("*.nbc")))
            )


def unseen_digits():
    """Squared error an image on 20 unseen images, at 18 control points, averaged over the ten digits."""
    errors, counts = [], []
    for digit in range(10):
        seen, unseen = np.split(usps(digit, 40), 2)
        points = diffeo.build_atlas(seen, scale=3, max_points=18)
        momenta = diffeo.build_atlas(seen, scale=3, max_points=18, penalty="momenta")
        refit = diffeo.build_atlas(seen, space=momenta.space, template=momenta.template, sparsity=0)
        errors.append(
            [256 * mean_squared_error(a, a.encode(unseen), unseen) for a in (points, momenta, refit)]
        )
        counts.append(momenta.space.groups)
    points, momenta, refit = np.mean(errors, axis=0)
    harness.show(
        "unseen digits",
        points=points,
        momenta=momenta,
        momenta_refit=refit,
        ratio=points / momenta,
        momenta_counts=counts,
    )


def two_cores():
    slices = np.load(harness.data_path("oasis_2d/slices.npz"))["images"][:8]
    crops = sorted(harness.data_path("msd_hippocampus/images").iterdir())[:8]
    cases = {"20 USPS 2s": usps(2), "20 MNIST 2s": mnist(2), "200 MNIST 3s": mnist(3, 200)}
    for name, images in (cases | {"8 brain slices": slices, "8 hippocampus crops": crops}).items():
        runs = []
        for threads in "21":
            os.environ["DIFFEO_NUM_THREADS"] = threads
            runs.append(harness.best_time(lambda x=images: diffeo.build_atlas(x, sparsity=0), repeats=2))
        (two, shared), (one, alone) = runs
        harness.show(
            name, one=one, two=two, ratio=one / two, same=np.array_equal(shared.params, alone.params)
        )


def photographs():
    """How far the landmarks, which the atlas never sees, lie from their mean: before, and in its frame."""
    for name in ("imm_cardiac/cardiac.npz", "imm_hands/hands.npz"):
        data = np.load(harness.data_path(name))
        images, marks = [diffeo.Image.picture(image) for image in data["images"]], data["landmarks_px"] - 0.5
        diffeo.build_atlas(images[:2], iterations=2)
        seconds, atlas = harness.timed(lambda x=images: diffeo.build_atlas(x))
        gathered = np.array([warp.inverse(points) for warp, points in zip(atlas.warps, marks, strict=True)])
        before, after = (float(np.linalg.norm(x - x.mean(axis=0), axis=2).mean()) for x in (marks, gathered))
        harness.show(
            name, seconds=seconds, pixels_before=before, pixels_after=after, points=atlas.space.groups
        )


def pairwise_dice(label_maps):
    pairs = itertools.product(itertools.combinations(label_maps, 2), (1, 2))
    return float(
        np.mean([2 * ((a == k) & (b == k)).sum() / ((a == k).sum() + (b == k).sum()) for (a, b), k in pairs])
    )


def our_hippocampus():
    paths = sorted(harness.data_path("msd_hippocampus/images").iterdir())
    labels = [diffeo.read(path.parents[1] / "labels" / path.name) for path in paths]
    diffeo.build_atlas(paths[:3], iterations=2)
    seconds, atlas = harness.timed(lambda: diffeo.build_atlas(paths))
    gathered = [
        warp.inverse.apply(label, interpolation="nearest").array
        for warp, label in zip(atlas.warps, labels, strict=True)
    ]
    harness.show("40 hippocampi", seconds=seconds, dice=pairwise_dice(gathered), points=atlas.space.groups)
    return seconds, [diffeo.read(path).array for path in paths], [label.array for label in labels]


def hippocampus():
    seconds, images, labels = our_hippocampus()
    peer = harness.run_peer("template_peers.ants_template", images=images, labels=labels)
    figures = {
        "seconds": peer["seconds"],
        "with_registrations": peer["total_seconds"],
        "dice": pairwise_dice(peer["labels"]),
    }
    harness.show("ants.build_template", **figures, ratio=peer["seconds"] / seconds)


def alignment_quality(curves, times, warped_times):
    """The variance left, and the RMS log-slope of the warps."""
    aligned = [np.interp(warped, times, curve) for warped, curve in zip(warped_times, curves, strict=True)]
    slopes = np.diff(warped_times) / np.diff(times)
    return float(np.var(aligned, axis=0).mean()), float(np.sqrt(np.mean(np.log(slopes.clip(1e-6)) ** 2)))


def against_fdasrsf(name, curves, times):
    signals = [diffeo.Image(curve, diffeo.Grid.from_axes(times)) for curve in curves]
    seconds, atlas = harness.best_time(lambda: diffeo.build_atlas(signals))
    variance, roughness = alignment_quality(
        curves, times, np.array([warp(times[:, None])[:, 0] for warp in atlas.warps])
    )
    harness.show(
        name, before=float(curves.var(axis=0).mean()), variance=variance, roughness=roughness, seconds=seconds
    )
    peer = harness.run_peer("template_peers.fdasrsf_alignment", curves=curves, times=times)
    variance, roughness = alignment_quality(curves, times, peer["warped_times"])
    harness.show(
        "  fdasrsf",
        variance=variance,
        roughness=roughness,
        seconds=peer["seconds"],
        ratio=peer["seconds"] / seconds,
    )


def growth_velocities(sex):
    growth = np.load(harness.data_path("growth/growth.npz"))
    return np.gradient(growth[f"height_{sex}"], growth["age"], axis=1), growth["age"]


def series():
    data = np.load(harness.data_path("ucr/GunPoint.npz"))
    against_fdasrsf("GunPoint class 1", data["x_train"][data["y_train"] == 1], np.arange(150.0))
    against_fdasrsf("Growth of boys", *growth_velocities("boys"))
    against_fdasrsf("Growth of girls", *growth_velocities("girls"))


if __name__ == "__main__":
    harness.main(
        usps_digits, mnist_digits, first_run, unseen_digits, two_cores, photographs, hippocampus, series
    )
