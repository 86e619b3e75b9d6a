"""
Monotonic regression
====================

CPAB paper, Fig. 5. A warp of a line is an increasing function, so fitting one on 100 cells is monotonic
regression. The prior smooths what maximum likelihood leaves rough, and the robust loss ignores outliers.
"""

import matplotlib.pyplot as plt
import numpy as np

import diffeo

rng = np.random.default_rng(0)
x = np.sort(rng.random(300))
truth = x + 0.13 * np.sin(2 * np.pi * x) + 0.02 * np.sin(6 * np.pi * x)
y = np.where(rng.random(300) < 0.15, rng.random(300), truth + 0.03 * rng.standard_normal(300))

figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained", sharey=True)
for ax, loss in zip(axes, ("ssd", "robust"), strict=True):
    ax.plot(x, y, ".", color="silver")
    ax.plot(x, truth, "k:", label="truth")
    for name, smoothness in [("maximum likelihood", 0), ("with the prior", "auto")]:
        curve = diffeo.fit_monotone(x, y, loss, smoothness=smoothness, cells=100)
        print(f"{loss}, {name}: RMS error {np.sqrt(np.mean((curve(x) - truth) ** 2)):.4f}")
        ax.plot(x, curve(x), label=name)
    ax.legend(title=f'loss="{loss}"')
plt.show()
