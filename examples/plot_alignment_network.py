"""
A temporal alignment network
============================

A small network reads a signal and predicts the warp of time that brings it onto its class's mean. It is
trained to lower the variance within each class, and then aligns new signals without being told their class.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch
from torch import nn

import diffeo
from diffeo.torch import RandomWarp, SpatialTransformer, energy

torch.manual_seed(0)
t = torch.linspace(0, 1, 128)
bumps = torch.exp(-(((t - torch.tensor([[0.3], [0.5], [0.7]])) / 0.05) ** 2))
patterns = torch.tensor([[1.0, 0.0, 1.0], [0.6, -1.0, 0.3]]) @ bumps
distort = RandomWarp(diffeo.CPAB(8), strength=0.8)


def signals(n):
    """Two classes of `n` signals each, as `(2n, 1, 128)`."""
    clean = patterns.repeat_interleave(n, dim=0)[:, None]
    return distort(clean) + 0.02 * torch.randn_like(clean)


def variance_within_classes(batch):
    return batch.unflatten(0, (2, -1)).var(dim=1).mean()


network = nn.Sequential(
    nn.Conv1d(1, 8, 9, stride=4, padding=4), nn.ReLU(), nn.Flatten(), nn.Linear(256, 64), nn.ReLU()
)
space = diffeo.CPAB(16)
aligner = SpatialTransformer(space, network, features=64)
optimiser = torch.optim.Adam(aligner.parameters(), lr=2e-3)
for _ in range(400):
    batch = signals(32)
    params = aligner.predict(batch)
    # Without the prior's energy, squeezing every bump to nothing would lower the variance too.
    loss = variance_within_classes(aligner(batch, params)) + 1e-3 * energy(space, params).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

unseen = signals(20)
with torch.no_grad():
    aligned = aligner(unseen)

figure, axes = plt.subplots(2, 2, figsize=(10, 5), sharex=True, sharey="row", layout="constrained")
for column, name, batch in zip(axes.T, ("Unseen signals", "Aligned"), (unseen, aligned), strict=True):
    column[0].set_title(f"{name}: variance {variance_within_classes(batch):.4f}")
    for ax, curves in zip(column, np.split(batch[:, 0].numpy(), 2), strict=True):
        ax.plot(t, curves.T, color="silver", lw=0.7)
        ax.plot(t, curves.mean(axis=0), lw=2)
print(
    f"Variance left within classes: {variance_within_classes(aligned) / variance_within_classes(unseen):.1%}"
)
plt.show()
