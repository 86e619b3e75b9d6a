"""
Control points that move
========================

Atlas paper, Fig. 2. Twenty-five control points match two shapes whether they move or not. Nine match them
only if they may move to where the shapes differ. The target is green, and the warped source magenta.
The kernel is as wide as the spacing of the 25 points.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import diffeo
from diffeo import plot

y, x = np.mgrid[:128, :128] - 63.5
radius, angle = np.hypot(x, y), np.arctan2(y, x)
source = diffeo.Image.picture(expit(32 - radius))
target = diffeo.Image.picture(expit(32 + 7 * np.cos(3 * angle + 0.8) + 3 * np.sin(4 * angle) - radius))

figure, axes = plt.subplots(1, 4, figsize=(12, 3.6), layout="constrained")
for ax, (side, move) in zip(axes, [(5, False), (5, True), (3, False), (3, True)], strict=True):
    lattice = diffeo.Grid.spanning([(14, 114), (14, 114)], (side, side)).points()
    space = diffeo.LDDMM(lattice, kernel_width=25, amplitude=1)
    result = diffeo.register(source, target, space, loss="ssd", move_points=move, noise_variance=0.01)
    residual = np.sum((result.warped.array - target.array) ** 2) / np.sum((source.array - target.array) ** 2)
    title = f"{side**2} {'moving' if move else 'fixed'} points: {residual:.1%} left"
    print(title)
    plot.overlay(result.warped, target, ax=ax)
    plot.control_points(result.space, ax=ax).set_title(title)
plt.show()
