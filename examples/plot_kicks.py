"""
Aligning three kicks
====================

CPAB paper, Fig. 8. Three recordings of a kick differ in length and in timing, so their mean is smeared.
After alignment it is sharp, and the first mode shows how the timing varies. The data are from the CMU
Graphics Lab.
"""

import matplotlib.pyplot as plt
import numpy as np
import public_data

import diffeo

mocap = public_data.load("mocap/joints.npz")
feet = [list(mocap["names"]).index(name) for name in ("rFoot", "lFoot")]
heights = [mocap[trial][10:, feet, 1] for trial in ("xyz_10_01", "xyz_10_03", "xyz_11_01")]
kicks = [diffeo.Image(h, diffeo.Grid.spanning([(0, 1)], [len(h)]), channel_axis=1) for h in heights]

atlas = diffeo.build_atlas(kicks)
grid = atlas.template.grid
times = grid.points()[:, 0]
before = np.array([warp.at(0).apply(kick, onto=grid) for warp, kick in zip(atlas.warps, kicks, strict=True)])
after = np.array([warp.inverse.apply(kick) for warp, kick in zip(atlas.warps, kicks, strict=True)])
print(f"Variance: {before.var(axis=0).mean():.3f} before, {after.var(axis=0).mean():.3f} after")

figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained", sharey=True)
for ax, signals, title in zip(axes, (before, after), ("Before", "After"), strict=False):
    ax.plot(times, signals[..., 0].T, lw=1)
    ax.plot(times, signals[..., 0].mean(axis=0), "k", lw=2)
    ax.set(title=f"{title}, with the mean in black", xlabel="time", ylabel="height of the right foot")
for deviations in (-6, -4, -2, 0, 2, 4, 6):
    signal = atlas.decode(atlas.modes.along(0, deviations))
    axes[2].plot(times, signal.array[:, 0], color=plt.cm.coolwarm(0.5 + deviations / 12))
axes[2].set(title="The first mode, from -6 to 6 deviations", xlabel="time")
plt.show()
