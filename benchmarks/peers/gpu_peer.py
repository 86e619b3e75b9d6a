"""The peers on a GPU: libcpab, difw, and geodesic shooting by KeOps or by `torch.compile`."""

import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch

from peers.cpab_peer import _parameters


def _median_time(function, repeats):
    seconds = []
    for _ in range(repeats + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = function()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    return float(np.median(seconds[1:])), result


def _measure(transform, theta, many, few, repeats):
    leaf = theta.cuda().contiguous().requires_grad_()
    many, few = (torch.tensor(np.ascontiguousarray(points), device="cuda") for points in (many, few))
    with torch.no_grad():
        forward, moved = _median_time(lambda: transform(many, leaf), repeats)
        seed = torch.ones_like(transform(few, leaf))
    gradient, _ = _median_time(lambda: torch.autograd.grad(transform(few, leaf), leaf, seed), repeats)
    return forward, gradient, moved[:16].cpu().numpy()


def libcpab_flow(cells, vertices, velocities, many, few):
    from libcpab import Cpab

    peer = Cpab(list(cells), device="cuda", zero_boundary=True)
    theta = _parameters(peer.params.basis, peer.tesselation.verts, vertices, velocities)
    forward, gradient, moved = _measure(peer.transform_grid, theta, many.T, few.T, 3)
    return forward, gradient, moved.swapaxes(1, 2)


def build_difw():
    """Only its CUDA extension: without the -Ofast that gives wrong values, or a macro's stray semicolon."""
    from torch.utils import cpp_extension

    def load_cuda(name, sources, with_cuda=False, **_):
        if not with_cuda:
            return None
        source = Path(sources[-1])
        mended = Path(os.environ.get("TORCH_EXTENSIONS_DIR", tempfile.gettempdir())) / source.name
        if not mended.exists():
            mended.parent.mkdir(parents=True, exist_ok=True)
            mended.write_text(source.read_text().replace("inf INFINITY;", "inf INFINITY"))
        return load(name, [*sources[:-1], str(mended)], extra_cflags=["-O3"], with_cuda=True)

    load, cpp_extension.load = cpp_extension.load, load_cuda
    np.all = np.all
    from difw.backend.pytorch import transformer

    assert transformer._gpu_success, "difw's CUDA did not compile."


def difw_flow(cells, vertices, velocities, many, few):
    build_difw()
    from difw import Cpab

    peer = Cpab(cells[0], "pytorch", "gpu", zero_boundary=True)
    ends = np.stack([vertices[:-1], vertices[1:]], axis=1)
    corners = np.concatenate([ends, np.ones_like(ends)], axis=-1)
    theta = _parameters(peer.params.B.double().cpu().numpy(), corners, vertices, velocities)
    forward, gradient, moved = _measure(peer.transform_grid, theta, many[:, 0], few[:, 0], 30)
    return forward, gradient, moved[..., None]


def _keops_rates(x, momenta):
    from pykeops.torch import LazyTensor

    offsets, others = LazyTensor(x[:, None]) - LazyTensor(x[None]), LazyTensor(momenta[None])
    kernel = (-offsets.sqnorm2()).exp()
    sums = (kernel * others.concat((LazyTensor(momenta[:, None]) | others) * offsets)).sum(1)
    return sums[:, :3], 2 * sums[:, 3:]


@torch.compile
def _compiled_rates(x, momenta):
    offsets = [x[:, None, k] - x[None, :, k] for k in range(3)]
    kernel = torch.exp(-sum(offset * offset for offset in offsets))
    pull = kernel * sum(momenta[:, None, k] * momenta[None, :, k] for k in range(3))
    velocities = [(kernel * momenta[None, :, k]).sum(1) for k in range(3)]
    return torch.stack(velocities, 1), 2 * torch.stack([(pull * offset).sum(1) for offset in offsets], 1)


def _runge_kutta(rates, x, momenta, steps):
    def slope(state):
        return torch.stack(rates(state[0].contiguous(), state[1].contiguous())) / steps

    state = torch.stack([x, momenta])
    for _ in range(steps):
        first = slope(state)
        second = slope(state + first / 2)
        third = slope(state + second / 2)
        state = state + (first + 2 * second + 2 * third + slope(state + third)) / 6
    return state[0]


def shooting(points, momenta, width, steps):
    """Landmarks shot from themselves in `steps` Runge-Kutta steps, with the gradient for the momenta."""
    start, leaf = (
        torch.tensor(array / width, dtype=torch.float32, device="cuda") for array in (points, momenta)
    )
    leaf.requires_grad_()

    def evaluate(rates):
        moved = width * _runge_kutta(rates, start, leaf, steps)
        torch.autograd.grad(moved, leaf, torch.ones_like(moved))
        return moved.detach()

    try:
        name, (seconds, moved) = "KeOps", _median_time(lambda: evaluate(_keops_rates), 5)
    except Exception as error:
        warnings.warn(f"KeOps does not run here: {error}", stacklevel=1)
        name, (seconds, moved) = "torch.compile", _median_time(lambda: evaluate(_compiled_rates), 5)
    return name, seconds, moved.cpu().numpy()
