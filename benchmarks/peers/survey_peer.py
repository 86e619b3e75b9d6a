"""The survey's rivals that live in the peers' environment. Each function returns a `Cost`."""

import numpy as np
from survey.measure import measure


def _cpab_space(cells):
    if len(cells) > 1:
        from libcpab import Cpab

        return Cpab(list(cells), zero_boundary=True)
    from torch.utils import cpp_extension

    # difw's own -Ofast gives wrong values.
    load = cpp_extension.load
    cpp_extension.load = lambda **options: load(**options | {"extra_cflags": ["-O3"]})
    from difw import Cpab

    return Cpab(cells[0], "pytorch", "cpu", zero_boundary=True)


def cpab(job, cells, shape, speed):
    """difw or libcpab. `job` is "flow" of `shape` points or "images" of that shape, and maybe "gradient"."""
    import torch

    torch.manual_seed(0)
    space, ndim, with_gradient = _cpab_space(cells), len(cells), job.endswith("gradient")
    theta = 1e-3 * torch.randn(1 if job.startswith("flow") else shape[0], space.params.d)
    points = torch.rand(ndim, shape[0] if job.startswith("flow") else 200).squeeze(0)
    theta *= speed / (space.transform_grid(points, theta) - points).abs().max()
    images, sides = torch.rand(shape), shape[2:]
    if ndim == 1 and not job.startswith("flow"):
        images, sides = images.transpose(1, 2), shape[2]

    def call():
        leaf = theta.clone().requires_grad_(with_gradient)
        moved = (
            space.transform_grid(points, leaf)
            if job.startswith("flow")
            else space.transform_data(images, leaf, sides)
        )
        if with_gradient:
            moved.backward(moved.detach())

    return measure(call)


def greedy(moving, fixed):
    """Its affine and its deformable stage, and the warped image."""
    import picsl_greedy
    import SimpleITK as sitk

    def call():
        tool = getattr(picsl_greedy, f"Greedy{moving.ndim}D")()
        images = {
            name: sitk.GetImageFromArray(np.ascontiguousarray(a.T))
            for name, a in [("m", moving), ("f", fixed)]
        }
        match = "-threads 1 -i f m -m NCC " + "x".join("2" * moving.ndim)
        tool.execute(f"{match} -a -dof 12 -ia-identity -n 100x50x0 -o pose", pose=None, **images)
        tool.execute(f"{match} -it pose -n 100x50x10 -o warp", warp=None)
        tool.execute("-threads 1 -rf f -rm m warped -r warp pose", warped=None)

    return measure(call)
