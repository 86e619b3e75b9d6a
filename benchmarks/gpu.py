"""The GPU's targets, beside peers on the same card. Times are medians, with synchronisation."""

from harness import data_path, main, run_peer, show, timed
from itertools import cycle
from unittest import mock

import cupy
import numpy as np
import torch
from cpab import lattice, random_fields
from gpu_costs import COSTS
from registration import SPACING, dice

import diffeo
from diffeo.kernels import cuda
from diffeo.torch import flow

LANDMARKS, WIDTH = 20_000, 0.2


def median_time(function, repeats):
    def finished():
        result = function()
        torch.cuda.synchronize()
        return result

    finished()
    runs = [timed(finished) for _ in range(repeats)]
    return float(np.median([seconds for seconds, _ in runs])), runs[-1][1]


def passes(space, params, many, few):
    """Two functions: the flow of `many` points, and that of `few` with the gradient for the parameters."""
    params, many, few = (torch.tensor(array, device="cuda") for array in (params, many, few))
    seed = torch.ones_like(flow(space, params, few))
    # Slightly different parameters at each call, as in training, so that nothing is remembered.
    leaves = cycle([(params * (1 + 1e-6 * k)).requires_grad_() for k in range(1, 9)])

    def with_gradient():
        leaf = next(leaves)
        return torch.autograd.grad(flow(space, leaf, few), leaf, seed)

    return lambda: flow(space, params, many), with_gradient


def cpab_case(space, batch, forward_side, gradient_side):
    return space, random_fields(space, batch), lattice(space, forward_side), lattice(space, gradient_side)


def against(peer, *sizes):
    space, params, many, few = case = cpab_case(*sizes)
    field = {
        "vertices": space.tessellation.vertices,
        "velocities": space.vertex_velocities(params.astype(float)),
    }
    *peer_seconds, theirs = run_peer(f"gpu_peer.{peer}_flow", cells=space.cells, many=many, few=few, **field)
    name = f"{space.ndim}D, {len(params)} x {len(many)}, against {peer}"
    forward, gradient = passes(*case)
    for label, function, other in zip(
        ("forward", "with gradient"), (forward, gradient), peer_seconds, strict=True
    ):
        seconds, _ = median_time(function, 30)
        show(f"{name}, {label}", seconds=seconds, peer=other, ratio=other / seconds)
    exact = space.replace(tolerance=1e-10).exp(cupy.asarray(params[:16], float))(many).get()
    ours = forward()[:16].cpu().numpy()
    show(f"{name}, worst error", ours=np.abs(ours - exact).max(), peer=np.abs(theirs - exact).max())


def line():
    """Target: 3 times difw."""
    against("difw", diffeo.CPAB(32), 256, 1024, 1024)
    against("difw", diffeo.CPAB(32), 4096, 4096, 4096)


def plane():
    """Target: 20 times libcpab."""
    against("libcpab", diffeo.CPAB((4, 4)), 16, 256, 64)


def volume():
    """Target: 20 times libcpab."""
    against("libcpab", diffeo.CPAB((3, 3, 3), tessellation="five"), 1, 64, 24)


def landmark_case(count=LANDMARKS):
    """Points in the unit cube, with momenta whose field reaches one kernel width."""
    rng = np.random.default_rng(0)
    points, momenta = rng.random((count, 3), np.float32), rng.standard_normal((count, 3), np.float32)
    space = diffeo.LDDMM(points, WIDTH)
    speeds = cupy.linalg.norm(space.velocity(cupy.asarray(momenta), points), axis=1)
    return space, momenta * np.float32(WIDTH / float(speeds.max())), points, points


def landmarks():
    """Target: twice KeOps. The peer is told the step count, which diffeo's time includes finding."""
    space, momenta, points, _ = case = landmark_case()
    steps = int(space.steps(cupy.asarray(momenta)[None])[0])
    peer, other, theirs = run_peer(
        "gpu_peer.shooting", points=points, momenta=momenta, width=WIDTH, steps=steps
    )
    forward, gradient = passes(*case)
    seconds, _ = median_time(gradient, 10)
    gap = np.abs(forward().cpu().numpy() - theirs).max() / WIDTH
    figures = {
        "seconds": seconds,
        "peer": other,
        "ratio": other / seconds,
        "steps": steps,
        "gap_in_widths": gap,
    }
    show(f"{LANDMARKS} landmarks with gradient, against {peer}", **figures)


def pair_files(kind):
    return [diffeo.read(path) for path in sorted(data_path(f"oasis_3d/{kind}").iterdir())]


def brain_pair():
    """Target: under 1 s, at the CPU's Dice."""
    (fixed, moving), (fixed_labels, moving_labels) = pair_files("images"), pair_files("labels")
    for device, repeats in (("cuda", 5), ("cpu", 1)):
        seconds, result = median_time(
            lambda device=device: diffeo.register(moving, fixed, device=device), repeats
        )
        score = dice(result.warp.apply(moving_labels, interpolation="nearest"), fixed_labels)
        show(f"brain pair at 1 mm, {device}", seconds=seconds, dice=score)


def brains():
    with np.load(data_path("oasis_3d/brains_2mm.npz")) as data:
        grid = diffeo.Grid(data["images"].shape[1:], spacing=SPACING)
        return [[diffeo.Image(array, grid) for array in data[kind]] for kind in ("images", "labels")]


def brain_atlas():
    """Target: under 10 s."""
    images, _ = brains()
    seconds, atlas = median_time(lambda: diffeo.build_atlas(images, device="cuda"), 1)
    show("atlas of 20 brains at 2 mm", seconds=seconds, evaluations=len(atlas.history), space=atlas.space)


def _ceilings():
    """Bytes a second in a large copy, and the card's float32 operations a second at its top clock."""
    source = cupy.random.random(2**28, np.float32)
    target, card = cupy.empty_like(source), cupy.cuda.Device().attributes
    seconds, _ = median_time(lambda: cupy.copyto(target, source), 10)
    return 2 * source.nbytes / seconds, 2 * 128 * card["MultiProcessorCount"] * 1e3 * card["ClockRate"]


def _largest_launches(jobs):
    """For each kernel, the arguments of its launch with the most threads."""
    largest, launch = {}, cuda.launch

    def noted(kernel, rows, items, args):
        if rows * items > largest.get(kernel, (0,))[0]:
            largest[kernel] = rows * items, rows, items, args
        launch(kernel, rows, items, args)

    with mock.patch.object(cuda, "launch", noted):
        for job in jobs:
            job()
    return largest


def _device_seconds(kernel, *arguments):
    """The host queues all launches while the GPU sleeps, so that none waits for it."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    torch.cuda._sleep(2_000_000)
    start.record()
    for _ in range(10):
        cuda.launch(kernel, *arguments)
    stop.record()
    stop.synchronize()
    return 1e-4 * cupy.cuda.get_elapsed_time(start, stop)


def floors():
    """Each kernel's time beside the least that its bytes and its arithmetic allow."""
    bandwidth, rate = _ceilings()
    show("ceilings", terabytes_a_second=bandwidth / 1e12, teraflops=rate / 1e12)
    fixed, moving = pair_files("images")
    few = brains()[0][:4]
    jobs = [
        passes(*cpab_case(diffeo.CPAB(32), 4096, 4096, 4096))[1],
        passes(*cpab_case(diffeo.CPAB((4, 4, 4)), 1, 192, 192))[1],
        passes(*landmark_case())[1],
        passes(*landmark_case(10_000))[1],
        lambda: diffeo.register(moving, fixed, iterations=1, device="cuda"),
        lambda: diffeo.build_atlas(few, sparsity=0, iterations=1, device="cuda"),
    ]
    for kernel, (threads, *arguments) in _largest_launches(jobs).items():
        name = kernel.body.__name__
        if name in COSTS:
            moved, operations = COSTS[name](arguments[2])
            floor = threads * max(moved / bandwidth, operations / rate)
            seconds = _device_seconds(kernel, *arguments)
            bound = "bytes" if moved / bandwidth > operations / rate else "arithmetic"
            show(name, items=threads, microseconds=1e6 * seconds, floor=1e6 * floor, bound=bound)


if __name__ == "__main__":
    show("card", name=torch.cuda.get_device_name())
    main(line, plane, volume, landmarks, brain_pair, brain_atlas, floors)
