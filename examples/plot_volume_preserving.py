"""
A volume-preserving warp in 3D
==============================

CPAB paper, Fig. 9. Draws from the prior bend a mesh and keep its volume. The paper's 320 tetrahedra, five
to a box, leave only 20 dimensions. The default of 24 to a box leaves many more.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.measure import marching_cubes

import diffeo
from diffeo import plot

x, y, z = np.mgrid[-1:1:64j, -1:1:64j, -1:1:64j]
points, triangles, *_ = marching_cubes(np.hypot(np.hypot(x, z) - 0.55, y), 0.22, spacing=[1 / 63] * 3)
ring = diffeo.Shape(points, triangles)


def volume(mesh):
    return np.linalg.det(mesh.points[mesh.cells].astype(float)).sum() / 6


figure, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained")
plot.data(ring, colour="silver", ax=axes[0]).set_title("source")
for ax, tessellation in zip(axes[1:], ("five", "twenty-four"), strict=True):
    space = diffeo.CPAB((4, 4, 4), volume_preserving=True, tessellation=tessellation, amplitude=0.2)
    bent = space.exp(space.sample(1, rng=1)[0]).apply(ring)
    title = f"{len(space.tessellation.simplices)} cells, d = {space.dim}"
    print(f"{title}: the mesh's volume changes by {volume(bent) / volume(ring) - 1:.2%}")
    plot.data(bent, ax=ax).set_title(title)
plt.show()
