"""
Geodesic shooting
=================

Momenta at a few control points generate a whole warp. The small-deformation model adds the same velocity
to each point in one step, and folds the grid. The geodesic does not, and its inverse undoes it.
"""

import matplotlib.pyplot as plt
import numpy as np

import diffeo
from diffeo import plot

space = diffeo.LDDMM([[-1.0, -0.5], [1.0, 0.5]], kernel_width=1.0, tolerance=1e-3)
momenta = np.array([[2.0, 0.0], [-2.0, 0.0]])
grid = diffeo.Grid.spanning([(-2.5, 2.5), (-2.5, 2.5)], (81, 81))
points, warp = grid.points(), space.exp(momenta)

small = (points + space.velocity(momenta, points)).reshape(81, 81, 2)
large = warp(points).reshape(81, 81, 2)
print(f"Least Jacobian determinant of the geodesic: {np.linalg.det(warp.jacobian(points)).min():.3f}")
print(f"Largest error of a round trip: {np.abs(warp.inverse(warp(points)) - points).max():.1e}")

figure, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
plot.control_points(space, momenta, ax=axes[0])
plot.trajectories(warp, space.control_points, ax=axes[0]).set(
    title="Momenta and paths", xlim=(-1.5, 1.5), ylim=(-1.5, 1.5)
)
for ax, moved, title in [(axes[1], small, "One step"), (axes[2], large, "Geodesic")]:
    ax.plot(*moved[::4].T, *moved[:, ::4].transpose(2, 0, 1), color="C0", lw=0.8)
    ax.set(title=title, aspect="equal")
    ax.set_axis_off()
plt.show()
