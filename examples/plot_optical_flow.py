"""
A fold-free warp from optical flow
==================================

CPAB paper, Fig. 14. Dense correspondences are noisy, and the map that they define folds. The paper's greedy
Algorithm 2 turns them into a warp. Here they come from scikit-image's optical flow between two views of the
Middlebury motorcycle (Scharstein et al.).
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage.color import rgb2gray
from skimage.data import stereo_motorcycle
from skimage.registration import optical_flow_ilk
from skimage.transform import warp as resample

import diffeo
from diffeo import plot

fixed, moving = (rgb2gray(view)[::2, ::2] for view in stereo_motorcycle()[:2])
pixels = np.indices(fixed.shape)
partners = pixels + optical_flow_ilk(fixed, moving, radius=5)
folded = np.linalg.det(np.transpose(np.gradient(partners, axis=(1, 2)), (2, 3, 0, 1))) <= 0

sources, targets = (points[:, ::2, ::2].reshape(2, -1).T for points in (partners, pixels))
fit = diffeo.fit_correspondences(sources, targets, loss="robust", scale=24)
least = fit.warp.jacobian_map(diffeo.Grid(fixed.shape)).array.min()
print(f"The flow folds {folded.mean():.1%} of the pixels.")
print(f"The warp has {len(fit.params)} rounds, and its least Jacobian determinant is {least:.2f}.")

panels = {
    "moving": moving,
    "fixed": fixed,
    "moved by the flow": resample(moving, partners, mode="edge"),
    "moved by the warp": fit.warp.apply(moving),
}
figure, axes = plt.subplots(2, 2, figsize=(10, 7.2), layout="constrained")
for ax, (title, image) in zip(axes.flat, panels.items(), strict=True):
    plot.data(image, ax=ax).set_title(title)
plt.show()
