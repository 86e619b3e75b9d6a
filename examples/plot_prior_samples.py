"""
Tessellations, constraints and priors
=====================================

CPAB paper, Table 1 and Fig. 4. A finer tessellation has more dimensions, and each constraint removes some.
Every draw from the prior is a velocity field whose flow never folds.
"""

import matplotlib.pyplot as plt

import diffeo
from diffeo import plot

for side in (1, 2, 4, 8, 16):
    space = diffeo.CPAB((side, side), boundary="free")
    mesh = space.tessellation
    print(f"{len(mesh.simplices)} triangles, {len(mesh.vertices)} vertices: d = {space.dim}")

choices = {
    "free": {"boundary": "free"},
    "sliding": {},
    "fixed": {"boundary": "fixed"},
    "volume-preserving": {"volume_preserving": True},
    "prior on matrices": {"prior": "affine"},
}
figure, axes = plt.subplots(3, len(choices), figsize=(12, 7.6), layout="constrained")
for (name, options), column in zip(choices.items(), axes.T, strict=True):
    space = diffeo.CPAB((4, 4), **options)
    params = space.sample(1, rng=3)[0]
    plot.tessellation(space, ax=column[0])
    plot.velocity(space, params, arrows=12, ax=column[0]).set_title(f"{name}, d = {space.dim}")
    plot.deformed_grid(space.exp(params), ax=column[1])
    plot.jacobian(space.exp(params), ax=column[2])
plt.show()
