"""
Warping a hand by its landmarks
===============================

CPAB paper, Fig. 7. Fifty-six landmarks give a warp from one hand to another. It applies to the whole
photograph, and at any time, also before 0 and after 1. The data are by Stegmann and Gomez, DTU.
"""

import matplotlib.pyplot as plt
import numpy as np
import public_data

import diffeo
from diffeo import plot

hands = public_data.load("imm_hands/hands.npz")
photos = [diffeo.Image.picture(hands["images"][k]) for k in (0, 12)]
# The file counts from a pixel's corner, and diffeo from its centre.
source, target = (diffeo.Shape(hands["landmarks_px"][k] - 0.5, frame="picture") for k in (0, 12))

result = diffeo.register(source, target, diffeo.CPAB.covering(photos[0], cells=16, boundary="free"))
error = np.linalg.norm(result.warped.points - target.points, axis=1).mean()
least = result.warp.jacobian_map(photos[0].grid).array.min()
print(f"Mean error: {error:.2f} pixels. Least Jacobian determinant: {least:.3f}")

figure, (top, bottom) = plt.subplots(2, 4, figsize=(12, 5.2), layout="constrained")
plot.velocity(result.space, result.params, over=photos[0], ax=top[2]).set_title("velocity")
panels = {"source": (photos[0], source), "target": (photos[1], target)}
panels["warped source"] = result.warp.apply(photos[0]), target
for ax, (title, (photo, landmarks)) in zip(top[[0, 1, 3]], panels.items(), strict=True):
    plot.data(photo, ax=ax).set_title(title)
    plot.data(landmarks, colour="orange", ax=ax)
for ax, time in zip(bottom, (-0.5, 0.5, 1.25, 1.5), strict=True):
    plot.data(result.warp.at(time).apply(photos[0]), ax=ax).set_title(f"t = {time}")
plt.show()
