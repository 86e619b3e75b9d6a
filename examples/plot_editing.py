"""
Editing by conditioning
=======================

CPAB paper, section 5.2. Choose the velocities of a few points. The prior's conditional mean fills in the
rest of the field, on 256 triangles, and its flow warps the picture. :doc:`The editor </editor>` does this
live. The photograph is by Stefan van der Walt (CC0), from scikit-image.
"""

import time

import matplotlib.pyplot as plt
from skimage.data import chelsea

import diffeo
from diffeo import plot

cat = diffeo.Image.picture(chelsea())
space = diffeo.CPAB.covering(cat, cells=8)
points = [[172, 115], [315, 135], [262, 245]]  # The eyes and the nose, as (x, y).
velocities = [[-35, -35], [35, -45], [0, 0]]
space.exp(space.condition(points, velocities)).apply(cat)  # Compiles.

start = time.process_time()
params = space.condition(points, velocities)
edited = space.exp(params).apply(cat)
print(f"{len(space.tessellation.simplices)} triangles: {1000 * (time.process_time() - start):.0f} ms")

figure, axes = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
plot.tessellation(space, over=cat, colour="white", ax=axes[0])
plot.velocity(space, params, colour="cyan", ax=axes[0])
plot.data(edited, ax=axes[1])
plt.show()
