"""
A sparse atlas of three shapes
==============================

Atlas paper, Figs. 3 to 5. As the weight γ of the paper's penalty grows, control points fall out. The
residual hardly changes until too few are left.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import diffeo
from diffeo import plot

y, x = np.mgrid[:128, :128] - 63.5
radius, angle = np.hypot(x, y), np.arctan2(y, x)
bulges = [12 * np.exp(6 * (np.cos(angle - direction) - 1)) for direction in (0.3, 2.2, 4.4)]
shapes = [diffeo.Image.picture(expit((30 + bulge - radius) / 2)) for bulge in bulges]

lattice = diffeo.Grid.spanning([(14, 114), (14, 114)], (5, 5)).points()
space = diffeo.LDDMM(lattice, kernel_width=25, amplitude=1)
weights = [0, 100, 250, 500, 900]
settings = {"penalty": "momenta", "noise_variance": 0.005, "template_width": 5, "iterations": 60}
atlases = [diffeo.build_atlas(shapes, space, weight, **settings) for weight in weights]

figure, axes = plt.subplots(1, len(weights), figsize=(13, 3.4), layout="constrained")
for ax, weight, atlas in zip(axes, weights, atlases, strict=True):
    title = f"γ = {weight}: {atlas.space.groups} points\nresidual {atlas.residuals.sum():.2f}"
    print(title.replace("\n", ", "))
    plot.data(atlas.template, ax=ax).set_title(title)
    for momenta in atlas.params:
        plot.control_points(atlas.space, momenta, ax=ax)
plt.show()
