"""Writes the stored files of the current format version that are missing, and what each should give.

Files that exist are never rewritten: they stand for what users have on their disks.
"""

import json
from pathlib import Path

import numpy as np

import diffeo
from diffeo.io import container

POINTS = np.array([[3.0, 4.0], [6.0, 5.0], [8.0, 2.5]])


def outcome(thing):
    """A few numbers that depend on all that matters in a stored object."""
    if isinstance(thing, diffeo.Warp):
        return [thing(POINTS), thing.inverse(POINTS)]
    match thing.kind:
        case "atlas":
            return outcome(thing.warps[1])
        case "modes":
            return outcome(thing.space.exp(thing.along(0, 1.0)))
        case "augmentation":
            return outcome(thing.modes[0])
        case "group-comparison":
            return thing.local_p_values
        case "procrustes":
            return thing.poses
        case "monotone_curve":
            return thing(POINTS)
        case "distribution":
            return thing.cdf(POINTS)
        case "image":
            return [thing.array.ravel(), thing.grid.points().sum(axis=1)]
        case "shape":
            return thing.points[thing.cells]
        case "weighted_sum":
            return [weight for _, weight in thing.terms]
    return outcome(thing.warp)


def makers():
    """For each file's name, a function that makes its content."""
    from diffeo.spaces.affine import Pose
    from diffeo.spaces.cpab.staged import StagedCPAB

    rng, grid = np.random.default_rng(0), diffeo.Grid((10, 9))
    corners = rng.uniform(1, 9, (8, 2))
    shapes = [diffeo.Shape(corners + rng.normal(0, 0.4, corners.shape)) for _ in range(4)]
    radii = np.linalg.norm(grid.points() - 4.5, axis=1).reshape(grid.shape)
    images = [diffeo.Image(np.exp(-((radii / width) ** 2)).astype(np.float32)) for width in (2, 2.5, 3)]
    lddmm, cpab = diffeo.LDDMM(corners[:3], 4.0), diffeo.CPAB((2, 2), grid.bounds)
    x = np.linspace(0, 10, 50)
    losses = [diffeo.losses.as_loss(name) for name in diffeo.losses.NAMES]

    def warp(space):
        return space.exp(np.cos(np.arange(space.dim)).reshape(space.shape))

    def atlas():
        return diffeo.build_atlas(shapes, lddmm, sparsity=0, iterations=10)

    return {
        "image": lambda: diffeo.Image(images[0].array, diffeo.Grid.from_axes(x[:10] ** 2, x[:9])),
        "shape": lambda: diffeo.Shape(corners, [[0, 1], [1, 5]], "abcdefgh"),
        "labels": lambda: diffeo.Image(
            (radii < 3).astype(np.uint8),
            grid.replace(frame="lps", header={"qform": np.eye(4)}),
            header={"labels": True, "time_step": 2.5},
        ),
        "values": lambda: diffeo.Shape(
            corners,
            [[0, 1], [1, 5]],
            point_data={"thickness": x[:8]},
            cell_data={"part": ["left", "right"]},
            roles={"point_scalars": "thickness"},
        ),
        "lddmm": lambda: warp(lddmm).at(0.5).inverse,
        "cpab": lambda: warp(cpab).between(grid, grid),
        "staged_cpab": lambda: warp(StagedCPAB(cpab, 2)),
        "composition": lambda: Pose(np.diag([1.1, 0.9, 1])) @ warp(diffeo.Affine(grid.bounds)),
        "field": lambda: diffeo.FieldWarp(diffeo.Image(np.dstack(images[:2]), channel_axis=-1)),
        "losses": lambda: diffeo.losses.WeightedSum(tuple((loss, k + 1.0) for k, loss in enumerate(losses))),
        "registration": lambda: diffeo.register(*images[:2], cpab, iterations=10),
        "correspondences": lambda: diffeo.fit_correspondences(shapes[0].points, shapes[1].points, cpab),
        "atlas": atlas,
        "image_atlas": lambda: diffeo.build_atlas(images, lddmm, sparsity=0, iterations=10),
        "modes": lambda: atlas().modes,
        "comparison": lambda: diffeo.compare_groups(atlas(), [*"abab"], 99),
        "procrustes": lambda: diffeo.generalized_procrustes(shapes),
        "posterior": lambda: diffeo.sample_posterior(*shapes[:2], lddmm, 0.1, draws=20, chains=2, warmup=20),
        "augmentation": lambda: diffeo.learn_augmentation(images, [0, 0, 0], lddmm),
        "curve": lambda: diffeo.fit_monotone(x, np.tanh(x - 5) + 0.1 * np.cos(9 * x), cells=8),
        "distribution": lambda: diffeo.fit_distribution(5 + 2 * np.sin(x**2), cells=8),
        "far_modes": lambda: diffeo.fit_distribution(
            np.r_[5 + 2 * np.sin(x**2), 1000 + np.cos(x**2)], cells=8
        ),
    }


if __name__ == "__main__":
    folder = Path(__file__).parent / f"version-{container.VERSION}"
    for name, make in makers().items():
        if not (path := folder / f"{name}.diffeo").exists():
            diffeo.write(path, thing := make())
            path.with_suffix(".json").write_text(
                json.dumps(np.round(np.array(outcome(thing), float), 5).tolist()) + "\n"
            )
