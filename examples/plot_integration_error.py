"""
The accuracy of integration
===========================

CPAB paper, Table 2. On a line, 100 fields from the prior move 50 random points. The paper's algorithm errs
3 to 13% less than 100 modified-Euler steps. diffeo follows each point from cell to cell in closed form, so
only rounding is left. The reference is extrapolated from 400 and 800 steps, and what separates diffeo from
it is the reference's own error.
"""

import matplotlib.pyplot as plt
import numpy as np

import diffeo


def modified_euler(space, params, points, steps):
    for _ in range(steps):
        points = (
            points + space.velocity(params, points + space.velocity(params, points) / (2 * steps)) / steps
        )
    return points


cell_counts, errors = [5, 25, 45, 65, 85, 105], []
points = np.random.default_rng(0).random((50, 1))
for cells in cell_counts:
    space = diffeo.CPAB((cells,))
    params = space.sample(100, rng=0)
    rough, finer, finest = (modified_euler(space, params, points, steps) for steps in (100, 400, 800))
    reference = (4 * finest - finer) / 3
    errors.append([np.abs(moved - reference).mean() for moved in (rough, space.exp(params)(points))])
    print(f"{cells} cells: {errors[-1][0]:.1e} by 100 steps, {errors[-1][1]:.1e} by diffeo")

figure, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
ax.semilogy(cell_counts, errors, "o-", label=["100 modified-Euler steps", "diffeo"])
ax.set(xlabel="cells", ylabel="mean distance from the reference")
ax.legend()
plt.show()
