"""
From a rectangle to a horseshoe
===============================

CPAB paper, section 5.3. One stationary velocity field bends a bar by three quarters of a turn, and nothing
folds on the way.
"""

import matplotlib.pyplot as plt
import numpy as np

import diffeo
from diffeo import plot

along = np.linspace(-1, 1, 40)
x, y = np.concatenate([along, along[::-1]]), np.repeat([-0.12, 0.12], 40)
outline = np.column_stack([np.arange(80), np.roll(np.arange(80), -1)])
bar = diffeo.Shape(np.column_stack([x, y]), outline)
bent = (0.45 + y)[:, None] * np.column_stack([np.sin(0.75 * np.pi * x), np.cos(0.75 * np.pi * x)])
horseshoe = diffeo.Shape(bent, outline)

space = diffeo.CPAB((12, 12), bounds=[(-1.3, 1.3), (-1.3, 1.3)])
result = diffeo.register(bar, horseshoe, space, loss="landmarks", noise_variance=1e-5, iterations=300)
error = np.linalg.norm(result.warped.points - horseshoe.points, axis=1).mean()
least = result.warp.jacobian_map(diffeo.Grid.spanning(space.bounds, (100, 100))).array.min()
print(f"Mean error: {error / 2:.2%} of the bar's length. Least Jacobian determinant: {least:.3f}")

figure, axes = plt.subplots(1, 4, figsize=(12, 3.3), layout="constrained")
for ax, time in zip(axes, np.linspace(0, 1, 4), strict=True):
    plot.deformed_grid(result.warp.at(time), lines=24, colour="silver", ax=ax).set_title(f"t = {time:.2f}")
    plot.overlay(result.warp.at(time).apply(bar), horseshoe, ax=ax)
plt.show()
