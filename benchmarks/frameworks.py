"""The CPAB and LDDMM cases on the CPU, through PyTorch and through NumPy. Target: 80% of NumPy's speed."""

from harness import main, show, timed
from functools import partial

import numpy as np
import torch
from cpab import lattice, random_fields
from lddmm import image_case, landmark_case

import diffeo
from diffeo.torch import energy, flow, warp_images

torch.set_num_threads(1)
SECONDS_A_CASE = 1.0


def compare(case, params, through_numpy, through_torch):
    """Both take turns, each time with slightly different parameters, so that nothing is remembered."""
    numpy_seconds, torch_seconds = [], []
    while len(numpy_seconds) < 4 or sum(numpy_seconds[1:]) < SECONDS_A_CASE / 2:
        params = params * np.float32(1 + 2e-6)
        numpy_seconds.append(timed(partial(through_numpy, params * np.float32(1 + 1e-6)))[0])
        torch_seconds.append(timed(partial(through_torch, torch.tensor(params, requires_grad=True)))[0])
    best_numpy, best_torch = min(numpy_seconds), min(torch_seconds)
    show(case, numpy=best_numpy, torch=best_torch, share=best_numpy / best_torch, target=0.8)


def forward(case, space, params, points):
    tensor = torch.tensor(points)
    compare(case, params, lambda p: space.exp(p)(points), lambda p: flow(space, p.detach(), tensor))


def with_gradient(case, space, params, points):
    def through_numpy(params):
        """Without the checks of `exp`, and only the gradient for the parameters."""
        moved, pullback = space.flow(params.reshape(-1, *space.shape), points[None], record=True)
        return pullback(np.ones_like(moved))

    def through_torch(params):
        moved = flow(space, params, tensor)
        moved.backward(torch.ones_like(moved))

    tensor = torch.tensor(points)
    compare(case, params, through_numpy, through_torch)


def cpab():
    spaces = diffeo.CPAB(32), diffeo.CPAB((4, 4)), diffeo.CPAB((3, 3, 3), tessellation="five")
    for space, (batch, many, few) in zip(
        spaces, [(256, 1024, 1024), (16, 256, 64), (1, 64, 24)], strict=True
    ):
        params = random_fields(space, batch)
        forward(f"CPAB {space.ndim}D, forward", space, params, lattice(space, many))
        with_gradient(f"CPAB {space.ndim}D, with gradient", space, params, lattice(space, few))


def _image_objective(shape, width):
    objective, space, arrays = image_case(shape, width)
    moving, fixed = (torch.tensor(arrays[name])[None, None] for name in ("moving", "fixed"))
    grid = diffeo.Grid(shape)

    def through_torch(momenta):
        warped = warp_images(space, momenta, moving, grid)
        (torch.nn.functional.mse_loss(warped, fixed, reduction="sum") + energy(space, momenta)).backward()

    compare(f"LDDMM objective and gradient, {shape}", arrays["momenta"], lambda _: objective(), through_torch)


def lddmm():
    _image_objective((256, 256), 10.0)
    _image_objective((64, 64, 64), 8.0)
    for count in (1000, 5000):
        _, space, arrays = landmark_case(count)
        with_gradient(
            f"LDDMM shooting and gradient, {count} landmarks", space, arrays["momenta"], arrays["points"]
        )


if __name__ == "__main__":
    main(cpab, lddmm)
