"""libcpab and difw, on fields that are given by their velocities at the vertices."""

import time

import numpy as np
import torch

torch.set_num_threads(1)


def _best(function, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def _parameters(basis, corners, vertices, velocities):
    """The peer's θ, given the homogeneous corners of its cells."""
    nearest = np.linalg.norm(corners[:, :, None, :-1] - vertices, axis=-1).argmin(axis=-1)
    matrices = np.linalg.solve(corners, velocities[:, nearest]).swapaxes(-1, -2).reshape(len(velocities), -1)
    theta = np.linalg.lstsq(basis, matrices.T, rcond=None)[0].T
    assert np.abs(theta @ basis.T - matrices).max() < 1e-3, "The peer's space does not hold this field."
    return torch.tensor(theta, dtype=torch.float32)


def _measure(transform, theta, forward_points, gradient_points, repeats):
    def forward():
        with torch.no_grad():
            return transform(forward_points, theta)

    def with_gradient():
        leaf = theta.clone().requires_grad_()
        moved = transform(gradient_points, leaf)
        moved.backward(torch.ones_like(moved))

    gradient_seconds, _ = _best(with_gradient, 3)
    seconds, moved = _best(forward, repeats)
    return seconds, gradient_seconds, moved.numpy()


def libcpab_flow(cells, vertices, velocities, forward_points, gradient_points):
    from libcpab import Cpab

    peer = Cpab(list(cells), zero_boundary=True)
    theta = _parameters(peer.params.basis, peer.tesselation.verts, vertices, velocities)
    points = (torch.tensor(array.T.copy()) for array in (forward_points, gradient_points))
    seconds, gradient_seconds, moved = _measure(peer.transform_grid, theta, *points, repeats=1)
    return seconds, gradient_seconds, moved.swapaxes(1, 2)


def libcpab_build(cells):
    from libcpab import Cpab

    return _best(lambda: Cpab(list(cells), zero_boundary=True, override=True), 1)[0]


def difw_flow(cells, vertices, velocities, forward_points, gradient_points):
    from torch.utils import cpp_extension

    # difw's own -Ofast gives wrong values.
    load = cpp_extension.load
    cpp_extension.load = lambda **options: load(**options | {"extra_cflags": ["-O3"]})
    np.all = np.all
    from difw import Cpab
    from difw.backend.pytorch import transformer

    peer = Cpab(cells[0], "pytorch", "cpu", zero_boundary=True)
    assert transformer._cpu_success, "difw's C++ did not compile."
    ends = np.stack([vertices[:-1], vertices[1:]], axis=1)
    corners = np.concatenate([ends, np.ones_like(ends)], axis=-1)
    theta = _parameters(peer.params.B.double().numpy(), corners, vertices, velocities)
    points = (torch.tensor(array[:, 0].copy()) for array in (forward_points, gradient_points))
    seconds, gradient_seconds, moved = _measure(peer.transform_grid, theta, *points, repeats=5)
    return seconds, gradient_seconds, moved[..., None]
