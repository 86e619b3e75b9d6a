"""Landmarks and surfaces: hands, recovery of a known warp, and an atlas against Deformetrica."""

from harness import best_time, data_path, main, run_peer, show, timed

import numpy as np

import diffeo
from diffeo.losses import Varifold

VARIFOLD_WIDTH, DEFORMATION_WIDTH = 4.0, 8.0


def folded_samples(warp, grid):
    """How many of the grid's samples have a finite-difference determinant of 0 or less."""
    moved = warp(grid.points()).reshape(*grid.shape, grid.ndim)
    differences = np.stack(np.gradient(moved, *grid.spacing, axis=tuple(range(grid.ndim))), axis=-1)
    return int((np.linalg.det(differences) <= 0).sum())


def hands():
    """Each hand onto one of another person's, in another pose."""
    shapes = [diffeo.Shape(points) for points in np.load(data_path("imm_hands/hands.npz"))["landmarks_px"]]
    pairs = [(shapes[k], shapes[(k + 13) % 40]) for k in range(40)]
    for space in ("auto", "cpab"):
        diffeo.register(*pairs[0], space=space)
        seconds, results = timed(lambda space=space: [diffeo.register(*pair, space=space) for pair in pairs])
        errors = [np.linalg.norm(r.warped.points - r.fixed.points, axis=1).mean() for r in results]
        folds = [folded_samples(result.warp, diffeo.Grid((400, 300))) for result in results]
        figures = {"mean_px": float(np.mean(errors)), "worst_pair_px": float(max(errors))}
        show(
            f"hands, space={space}",
            **figures,
            folded_pairs=np.count_nonzero(folds),
            folded_pixels=sum(folds),
            seconds_a_pair=seconds / len(pairs),
        )


def recovery():
    """Noisy landmarks under a warp drawn from the prior. The error is over the whole unit square."""
    rng, everywhere = np.random.default_rng(0), diffeo.Grid.spanning([(0, 1)] * 2, (50, 50)).points()
    space = diffeo.CPAB(cells=(3, 3))
    truths = [space.exp(params) for params in space.sample(5, rng)]
    for count in (30, 100, 10_000):
        errors, times = [], []
        for truth in truths:
            points = rng.random((count, 2))
            pair = diffeo.Shape(points), diffeo.Shape(truth(points) + rng.normal(0, 0.002, points.shape))
            seconds, result = best_time(lambda pair=pair: diffeo.register(*pair, space), 1)
            errors.append(np.linalg.norm(result.warp(everywhere) - truth(everywhere), axis=1).mean())
            times.append(seconds)
        show(
            f"recovery from {count} landmarks",
            mean_error=float(np.mean(errors)),
            seconds=float(np.mean(times)),
        )


def hippocampus_surfaces(count=10, vertices=1000):
    """Smoothed surfaces of the label maps, each rigidly aligned with the first."""
    import pyvista
    from scipy.ndimage import gaussian_filter
    from skimage.measure import marching_cubes

    surfaces = []
    for path in sorted(data_path("msd_hippocampus/labels").iterdir())[:count]:
        labels = diffeo.read(path)
        indices, cells, *_ = marching_cubes(
            gaussian_filter(np.pad(np.asarray(labels) > 0, 3) * 1.0, 0.8), 0.5
        )
        mesh = pyvista.PolyData.from_regular_faces(labels.grid.to_world(indices - 3), cells)
        mesh = mesh.decimate(1 - vertices / mesh.n_points)
        surfaces.append(diffeo.Shape(np.array(mesh.points, float), np.array(mesh.regular_faces)))
    return [surfaces[0]] + [diffeo.register(shape, surfaces[0], "rigid").warped for shape in surfaces[1:]]


def varifold_residual(reconstructions, subjects):
    """The mean squared varifold distance, summed over all pairs of triangles, for both programs alike."""
    from scipy.spatial.distance import cdist

    def elements(shape):
        corners = shape.points[shape.cells].astype(float)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2
        return corners.mean(axis=1), normals / np.sqrt(np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30)

    def product(first, second):
        return (
            np.exp(-cdist(first[0], second[0], "sqeuclidean") / VARIFOLD_WIDTH**2)
            * (first[1] @ second[1].T) ** 2
        ).sum()

    pairs = zip(map(elements, reconstructions), map(elements, subjects), strict=True)
    return float(np.mean([product(a, a) - 2 * product(a, b) + product(b, b) for a, b in pairs]))


def peer_atlas(surfaces):
    meshes = {"points": [s.points for s in surfaces], "cells": [s.cells for s in surfaces]}
    widths = {"varifold_width": VARIFOLD_WIDTH, "width": DEFORMATION_WIDTH}
    peer = run_peer("deformetrica_peer.surface_atlas", **meshes, **widths, iterations=50)
    shapes = [surfaces[0].replace(points=points) for points in peer["reconstructions"]]
    return peer | {"residual": varifold_residual(shapes, surfaces)}


def surface_atlas():
    surfaces = hippocampus_surfaces()
    peer = peer_atlas(surfaces)
    show("surface atlas, Deformetrica", seconds=peer["seconds"], residual=peer["residual"])
    widths = {"loss": Varifold(VARIFOLD_WIDTH), "scale": DEFORMATION_WIDTH, "align": "none"}
    diffeo.build_atlas(surfaces[:2], iterations=2, **widths)
    for case, options in {
        "the same widths, every point": widths | {"sparsity": 0},
        "the same widths": widths,
        "no options": {},
    }.items():
        seconds, atlas = timed(lambda options=options: diffeo.build_atlas(surfaces, **options))
        residual = varifold_residual([warp.apply(atlas.template) for warp in atlas.warps], surfaces)
        figures = {"residual": residual, "points": atlas.space.shape[0], "speedup": peer["seconds"] / seconds}
        show(f"surface atlas, {case}", seconds=seconds, **figures)


if __name__ == "__main__":
    main(hands, recovery, surface_atlas)
