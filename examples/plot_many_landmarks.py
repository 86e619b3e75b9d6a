"""
Recovering a warp from landmarks
================================

CPAB paper, Fig. 12. A known warp moves 30, 100 or 10,000 points, and noise is added. The more landmarks, the
nearer the estimate (orange) comes to the truth (blue).
"""

import matplotlib.pyplot as plt
import numpy as np

import diffeo
from diffeo import plot

rng, noise = np.random.default_rng(0), 0.01
space = diffeo.CPAB((2, 5))
truth = space.exp(space.sample(1, rng)[0])
probes = rng.random((5000, 2))

figure, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
for ax, count in zip(axes, (30, 100, 10_000), strict=True):
    source = rng.random((count, 2))
    target = truth(source) + noise * rng.standard_normal((count, 2))
    warp = diffeo.register(diffeo.Shape(source), diffeo.Shape(target), space, noise_variance=noise**2).warp
    title = f"{count:,} landmarks: error {np.linalg.norm(warp(probes) - truth(probes), axis=1).mean():.4f}"
    print(f"d = {space.dim}, {title}")
    plot.deformed_grid(truth, lines=10, ax=ax)
    plot.deformed_grid(warp, lines=10, colour="darkorange", ax=ax).set_title(title)
plt.show()
