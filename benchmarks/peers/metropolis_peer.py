"""A Metropolis loop whose likelihood libcpab evaluates."""

import time

import torch
from libcpab import Cpab


def mnist_steps(moving, fixed, cells, noise_variance, steps):
    """The seconds of `steps` steps. libcpab's cost does not depend on the field, or on the kind of move."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peer = Cpab(list(cells), zero_boundary=True)
    source, target = (torch.tensor(image, dtype=torch.float32)[None, None] for image in (moving, fixed))
    grid = peer.uniform_meshgrid(fixed.shape)

    def energy(theta):
        warped = peer.interpolate(source, peer.transform_grid(grid, theta), fixed.shape)
        return float(((warped - target) ** 2).sum() / (2 * noise_variance) + (theta**2).sum() / 2)

    theta = peer.identity()
    with torch.no_grad():
        current = energy(theta)
        wall, processor = time.perf_counter(), time.process_time()
        for _ in range(steps):
            trial = theta + 0.02 * torch.randn_like(theta)
            if (found := energy(trial)) < current - float(torch.rand(1).log()):
                theta, current = trial, found
    return {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - processor}
