"""Draws overview.png. The digits are from MNIST, and the photograph is by Stefan van der Walt (CC0)."""

import io
from importlib import resources
from pathlib import Path

import numpy as np
import PIL.Image
from matplotlib.figure import Figure
from skimage.data import chelsea
from skimage.measure import marching_cubes

import diffeo
from diffeo import plot

figure = Figure((12, 3.25), layout="constrained")
axes = figure.subplots(1, 4)

digits = [d.array for d in diffeo.read_many(resources.files("diffeo") / "cli/digits/digits.npz")[:49]]
atlas = diffeo.build_atlas([diffeo.Image.picture(digit) for digit in digits])
plot.data(np.block([digits[k : k + 4] for k in range(0, 16, 4)]), ax=axes[0])
plot.data(atlas.template, ax=axes[1])
plot.control_points(atlas.space, atlas.modes.along(0, 2), ax=axes[1]).set(
    xlim=(-0.5, 27.5), ylim=(27.5, -0.5)
)

cat = diffeo.Image.picture(chelsea()[:, 90:390])
space = diffeo.CPAB.covering(cat, cells=8)
warp = space.exp(space.condition([[82, 115], [225, 135], [172, 245]], [[-10, -45], [25, -50], [-25, 0]]))
plot.deformed_grid(warp, over=warp.apply(cat), lines=12, colour="white", ax=axes[2])
axes[2].set(xlim=(0, 299), ylim=(299, 0))

x, y, z = np.mgrid[-1:1:90j, -1:1:90j, -1:1:90j]
ring = diffeo.Shape(*marching_cubes(np.hypot(np.hypot(x, z) - 0.55, y), 0.22, spacing=[1 / 89] * 3)[:2])
space = diffeo.LDDMM.covering(ring, kernel_width=0.45, amplitude=0.12)
warp = space.exp(space.sample(1, rng=2)[0])
plot.jacobian(warp.inverse, over=warp.apply(ring), ax=axes[3]).child_axes[0].remove()

titles = (
    "From a set of images…",
    "…a template and its modes",
    "Warps that never fold",
    "in 1, 2 or 3 dimensions",
)
for ax, title in zip(axes, titles, strict=True):
    ax.set_title(title, color="#273142")
    ax.set_anchor("N")
stream = io.BytesIO()
figure.savefig(stream, dpi=100)
PIL.Image.open(stream).convert("RGB").quantize(method=PIL.Image.Quantize.MAXCOVERAGE, kmeans=2).save(
    Path(__file__).with_suffix(".png"), optimize=True
)
