"""False alarms and power of `compare_groups` and `typicality`, in percent, at a level of 5%."""

import warnings
from harness import data_path, main, show
from functools import cache

import numpy as np
from scipy.spatial import ConvexHull

import diffeo

warnings.simplefilter("ignore", diffeo.ConvergenceWarning)
LEVEL, TRIALS, SHUFFLES = 0.05, 2000, 99
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_t(3, shape) / np.sqrt(3),
    "outlying subjects": lambda rng, shape: rng.normal(size=shape) / rng.gamma(2, 1, (shape[0], 1, 1)) ** 0.5,
    "skewed": lambda rng, shape: (rng.gamma(2, 1, shape) - 2) / np.sqrt(2),
}
# The groups' sizes and spreads, the number of points, the noise, and the share of points with those spreads.
NULLS = [
    *(((8, 32), (2, 1), points, "normal", 1) for points in (1, 10, 100, 1000)),
    *(((8, 32), (1, 2), points, "normal", 1) for points in (1, 10, 1000)),
    *(((5, 20), spreads, 50, "normal", 1) for spreads in ((2, 1), (1, 2), (1, 1))),
    *(((8, 32), (2, 1), 50, noise, 1) for noise in list(NOISES)[1:]),
    ((8, 32), (3, 1), 50, "normal", 0.1),
    ((8, 32), (1, 3), 50, "normal", 0.1),
    ((8, 32), (1, 1), 50, "skewed", 1),
    ((20, 20), (2, 1), 50, "normal", 1),
    ((20, 20), (1, 1), 50, "normal", 1),
    ((4, 4), (1, 1), 50, "normal", 1),
    ((3, 20), (2, 1), 50, "normal", 1),
    ((6, 12, 24), (2, 1, 1), 50, "normal", 1),
    ((6, 12, 24), (1, 1, 2), 50, "normal", 1),
    ((5, 5, 5, 25), (2, 2, 1, 1), 50, "normal", 1),
    ((20, 280), (3, 1), 50, "normal", 0.1),
]


@cache
def independent_points(count):
    """An atlas whose control points lie too far apart to interact, so that momenta are velocities."""
    rng, points = np.random.default_rng(0), np.column_stack([10.0 * np.arange(count), np.zeros(count)])
    atlas = diffeo.build_atlas([diffeo.Shape(p) for p in rng.normal(size=(3, 4, 2))])
    return atlas.replace(template=diffeo.Shape(points), space=diffeo.LDDMM(points, 1.0))


def rejections(sizes, spreads, points, noise="normal", share=1, shift=0.0):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    scales = np.where(np.arange(points) < share * points, np.array(spreads)[labels, None], 1)[..., None]
    found = []
    for _ in range(TRIALS):
        params = scales * NOISES[noise](rng, (len(labels), points, 2))
        params[labels == 0, 0, 0] += shift
        test = diffeo.compare_groups(independent_points(points).replace(params=params), labels, SHUFFLES, rng)
        found.append([test.p_value, test.local_p_values.min()])
    return dict(zip(("overall", "local"), 100 * np.less_equal(found, LEVEL).mean(axis=0), strict=True))


def false_alarms():
    for sizes, spreads, points, noise, share in NULLS:
        case = f"sizes {sizes}, spreads {spreads} at {share:.0%} of {points} points, {noise}"
        show(case, **rejections(sizes, spreads, points, noise, share))


def power():
    """Spreads are equal, and the first group is shifted at one of 10 points."""
    for sizes, shift in [((20, 20), 1.2), ((8, 32), 1.5), ((5, 20), 1.9), ((10, 10, 10), 1.6)]:
        show(f"sizes {sizes}, shifted by {shift}", **rejections(sizes, np.ones(len(sizes)), 10, shift=shift))


def labelled(images, labels, usual):
    return list(images[labels == usual]), list(images[labels != usual])


def digits(usual):
    data = np.load(data_path("mnist/mnist5k.npz"))
    return labelled((data["x"] / 255).astype(np.float32), data["y"], usual)


def signals(name):
    data = np.load(data_path(f"{name}.npz"))
    values, labels = (np.concatenate([data[f"{part}_train"], data[f"{part}_test"]]) for part in "xy")
    return labelled(values.astype(np.float32), labels, labels.min())


def skulls():
    """The outliers have one landmark moved."""
    rng, points = np.random.default_rng(0), np.load(data_path("landmarks2d/ape_skulls.npz"))["landmarks"]
    moved = points.astype(float)
    moved[:, 0] += 0.3 * points.std(axis=1).mean() * rng.normal(size=(len(points), 2))
    return [diffeo.Shape(p) for p in points], [diffeo.Shape(p) for p in moved]


def pebbles():
    """Surfaces without correspondence. The outliers have a bump."""
    rng = np.random.default_rng(0)

    def pebble(bump):
        count = rng.integers(90, 110)
        heights, angles = 1 - (2 * np.arange(count) + 1) / count, 2.4 * np.arange(count) + rng.uniform(0, 7)
        radii = np.sqrt(1 - heights**2)
        sphere = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
        cells = ConvexHull(sphere).simplices
        cells = np.where(np.linalg.det(sphere[cells])[:, None] < 0, cells[:, ::-1], cells)
        dents = np.exp(4 * (sphere @ sphere[rng.choice(count, 5)].T - 1)) @ rng.normal(0, 0.1, 5)
        sizes = (1 + dents + bump * np.exp(5 * (sphere[:, 1] - 1))) * (1 + sphere[:, 0] / 4)
        return diffeo.Shape(sphere * sizes[:, None] * [1.6, 1, 0.7], cells)

    return [pebble(0) for _ in range(200)], [pebble(0.6) for _ in range(40)]


# Each gives usual subjects and outliers, and has a number of atlases to build.
POPULATIONS = {
    "MNIST 2": (lambda: digits(2), 12),
    "MNIST 7": (lambda: digits(7), 12),
    "ECGFiveDays": (lambda: signals("ucr/ECGFiveDays"), 60),
    "ItalyPowerDemand": (lambda: signals("ucr/ItalyPowerDemand"), 60),
    "Strawberry": (lambda: signals("ucr_more/Strawberry"), 60),
    "ape skulls": (skulls, 60),
    "pebbles": (pebbles, 12),
}


def typicality():
    """With 19, 39 or 99 members, exactly 5% of new subjects should be flagged, and their mean be 51 to 53."""
    rng = np.random.default_rng(0)
    for name, (load, atlases) in POPULATIONS.items():
        usual, strange = load()
        for count in (19, 39, 99):
            new, outliers = [], []
            for _ in range(atlases if count < 99 else atlases // 2):
                drawn = [usual[k] for k in rng.permutation(len(usual))[: count + 60]]
                atlas = diffeo.build_atlas(drawn[:count])
                new.append(atlas.typicality(drawn[count:]))
                outliers.append(atlas.typicality([strange[k] for k in rng.choice(len(strange), 20)]))
            flagged = [100 * np.less_equal(each, LEVEL).mean() for each in (new, outliers)]
            show(f"{name}, {count} members", new=flagged[0], mean=100 * np.mean(new), outliers=flagged[1])


if __name__ == "__main__":
    main(false_alarms, power, typicality)
