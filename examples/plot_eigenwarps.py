"""
The eigenwarps of each digit
============================

CPAB paper, Fig. 11. Register pairs of MNIST digits (LeCun, Cortes and Burges) within each class, and take
the principal components of their parameters. The paper has 3,000 pairs a class, and this page 60: raise
``per_class`` for more.
"""

import matplotlib.pyplot as plt
import public_data

import diffeo
from diffeo import plot

mnist = public_data.load("mnist/mnist5k.npz")
images, labels = mnist["x"] / 255, mnist["y"]
model = diffeo.learn_augmentation(images, labels, per_class=12, neighbours=5)

figure, axes = plt.subplots(3, 10, figsize=(12, 4), layout="constrained")
for digit, modes, column in zip(model.classes, model.modes, axes.T, strict=True):
    share = modes.variances[0] / modes.variances.sum()
    print(f"Digit {digit}: the first eigenwarp has {share:.0%} of the variance")
    for ax, deviations in zip(column, (3, 0, -3), strict=True):
        plot.data(model.space.exp(modes.along(0, deviations)).apply(images[labels == digit][0]), ax=ax)
        ax.set_title(f"{deviations:+} σ" if deviations else "mean", fontsize=9)
plt.show()
