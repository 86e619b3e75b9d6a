"""
The USPS study
==============

Atlas paper, Figs. 6 to 8. For each digit, 26 disjoint sets of 20 training images, and 21 weights γ: build
an atlas with the paper's penalty, and register it to 10 unseen images. Red segments are rises in the
residual that Wilcoxon's rank-sum test finds significant at 1%.

Every digit has the 520 training images that this takes. Most have fewer than 260 test images, so each set
draws its 10 at random, and test sets may overlap. The paper does not state its range of intensities. With
digits in [0, 1], it takes weights up to 2,000, not 1,000, to remove the control points.

The whole study builds 5,460 atlases. This page is the quick mode::

    python examples/plot_usps_study.py
    python examples/plot_usps_study.py --quick
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
import public_data
from scipy.stats import ranksums

import diffeo
from diffeo import plot

parser = argparse.ArgumentParser()
parser.add_argument("--quick", action="store_true", help="one digit, two sets and five weights")
parser.add_argument("--digits", type=int, nargs="+", default=range(10), choices=range(10))
parser.add_argument("--sets", type=int, default=26, choices=range(1, 27))
parser.add_argument("--step", type=int, default=100, help="between weights, from 0 to 2000")
options = parser.parse_args()
if options.quick:
    options.digits, options.sets, options.step = [2], 2, 500

usps, weights = public_data.load("usps/usps.npz"), np.arange(0, 2001, options.step)
space = diffeo.LDDMM(diffeo.Grid.spanning([(0, 15), (0, 15)], (6, 6)).points(), kernel_width=3, amplitude=1)
settings = {"penalty": "momenta", "noise_variance": 1e-3, "template_width": 1.1}


def trial(training, test, weight):
    """The number of control points, and each test image's residual."""
    try:
        atlas = diffeo.build_atlas(training, space, float(weight), **settings)
    except diffeo.DiffeoError as error:
        if "no control points" not in str(error):
            raise
        return 0, ((training.mean(axis=0) - test) ** 2).sum(axis=(1, 2))
    return atlas.space.groups, ((np.asarray(atlas.decode(atlas.encode(test))) - test) ** 2).sum(axis=(1, 2))


rows = len(options.digits)
figure, axes = plt.subplots(rows, 3, figsize=(10, 2.8 * rows), layout="constrained", squeeze=False)
for digit, (left, middle, right) in zip(options.digits, axes, strict=True):
    rng = np.random.default_rng(digit)
    pool = rng.permutation(usps["x_train"][usps["y_train"] == digit])[:520].reshape(26, 20, 16, 16)
    unseen = usps["x_test"][usps["y_test"] == digit]
    splits = [(training, rng.choice(unseen, 10, replace=False)) for training in pool[: options.sets]]
    trials = [[trial(*split, weight) for split in splits] for weight in weights]
    points = np.array([[count for count, _ in row] for row in trials])
    residuals = np.array([np.concatenate([errors for _, errors in row]) for row in trials])
    rises = ranksums(residuals[1:], residuals[:-1], alternative="greater", axis=1).pvalue < 0.01

    for weight, count, errors, rose in zip(weights, points, residuals, [False, *rises], strict=True):
        print(f"digit {digit}, γ {weight:4}: {count.mean():4.1f} points, residual", end=" ")
        print(f"{errors.mean():.2f}", "(a significant rise)" if rose else "")
    shown = diffeo.build_atlas(pool[0], space, 400.0, **settings)
    plot.control_points(shown.space, over=shown.template, ax=left).set_title("γ = 400")
    middle.errorbar(weights, points.mean(axis=1), points.std(axis=1), marker="o")
    middle.set(xlabel="γ", ylabel="control points")
    right.plot(weights, residuals.mean(axis=1), "o-")
    right.set(xlabel="γ", ylabel="residual of unseen images")
    for k in np.flatnonzero(rises):
        right.plot(weights[k : k + 2], residuals[k : k + 2].mean(axis=1), color="red", lw=3)
plt.show()
