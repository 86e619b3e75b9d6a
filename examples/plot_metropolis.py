"""
Registering digits by Metropolis
================================

CPAB paper, Fig. 10. Ten thousand Metropolis steps match two MNIST digits (LeCun, Cortes and Burges). The
draws also tell how certain the match is at each pixel.
"""

import time
import warnings

import matplotlib.pyplot as plt
import public_data

import diffeo
from diffeo import plot

mnist = public_data.load("mnist/mnist5k.npz")
# So few steps find a good match, but do not explore the whole posterior.
warnings.simplefilter("ignore", diffeo.ConvergenceWarning)

figure, axes = plt.subplots(3, 4, figsize=(8, 6.2), layout="constrained")
for digit, row in zip((3, 5, 9), axes, strict=True):
    moving, fixed = (diffeo.Image.picture(x / 255) for x in mnist["x"][mnist["y"] == digit][:2])
    space, start = diffeo.CPAB.covering(moving, cells=4), time.process_time()
    posterior = diffeo.sample_posterior(
        moving, fixed, space, 0.01, 4000, 1, sampler="metropolis", warmup=6000
    )
    seconds, warped = time.process_time() - start, posterior.warp.apply(moving)
    left = ((warped.array - fixed.array) ** 2).sum() / ((moving.array - fixed.array) ** 2).sum()
    print(f"Digit {digit}: {seconds:.2f} s, {left:.1%} of the squared error left")
    for ax, image in zip(row, (moving, warped, fixed, posterior.uncertainty()), strict=True):
        plot.data(image, ax=ax)
for ax, title in zip(axes[0], ("moving", "warped", "fixed", "uncertainty"), strict=True):
    ax.set_title(title)
plt.show()
