"""
Distributions as warps
======================

CPAB paper, Figs. 6 and 13. A warp of a uniform distribution's CDF is another CDF. Draws from the prior give
random histograms, and a fit represents a mixture of three Gaussians.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm

import diffeo

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
edges = np.linspace(-3, 3, 21)
for ax, cells in zip(axes, (10, 100), strict=False):
    space = diffeo.CPAB((cells,), bounds=[(-3, 3)])
    for cdf in (space.exp(space.sample(4, rng=1))(edges[:, None])[..., 0] + 3) / 6:
        ax.stairs(np.diff(cdf), edges, lw=1.5)
    ax.set_title(f"Histograms from the prior, {cells} cells")


def mixture(x):
    return 0.3 * norm.cdf(x, -3, 0.5) + 0.5 * norm.cdf(x) + 0.2 * norm.cdf(x, 4, 0.7)


law, x = diffeo.fit_distribution(cdf=mixture, bounds=(-7, 7), cells=100), np.linspace(-7, 7, 500)
print(f"Largest error of the fitted CDF: {np.abs(law.cdf(x) - mixture(x)).max():.1e}")
axes[2].plot(x, mixture(x), color="silver", lw=6, label="target CDF")
axes[2].plot(x, law.cdf(x), label="fitted CDF")
axes[2].plot(x, law.pdf(x), label="its density")
axes[2].legend()
plt.show()
