"""
New digits from an atlas
========================

Atlas paper, Fig. 9. Principal components of the momenta, in the kernel's metric, give a Gaussian model of
each digit. Each column is a pair of draws on opposite sides of the mean.
"""

import matplotlib.pyplot as plt
import public_data

import diffeo
from diffeo import plot

usps = public_data.load("usps/usps.npz")

figure, axes = plt.subplots(4, 9, figsize=(10, 4.8), layout="constrained")
for digit, rows in zip((2, 5), axes.reshape(2, 2, 9), strict=True):
    atlas = diffeo.build_atlas(usps["x_train"][usps["y_train"] == digit][:20])
    print(f"Digit {digit}: {atlas.space.groups} control points, {len(atlas.modes.variances)} modes")
    plot.data(atlas.template, ax=rows[0, 0]).set_title("template")
    plot.control_points(atlas.space, over=atlas.template, ax=rows[1, 0])
    for column, draw in zip(rows.T[1:], atlas.modes.sample(8, rng=0), strict=True):
        plot.data(atlas.decode(draw), ax=column[0])
        plot.data(atlas.decode(2 * atlas.modes.mean - draw), ax=column[1])
plt.show()
