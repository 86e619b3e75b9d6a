"""CPAB flows against difw and libcpab, how their costs grow, and images against SciPy."""

from harness import best_time, main, run_peer, show, timed
from functools import partial

import numpy as np
from scipy.ndimage import map_coordinates

import diffeo

TOP_SPEED = 0.2


def random_fields(space, batch):
    """Independent velocities at the vertices: the roughest fields of their speed."""
    params = np.random.default_rng(0).normal(size=(batch, space.dim))
    speeds = np.linalg.norm(space.vertex_velocities(params), axis=-1).max(axis=1, keepdims=True)
    return (TOP_SPEED * params / speeds).astype(np.float32)


def lattice(space, side):
    return diffeo.Grid.spanning(space.bounds, [side] * space.ndim).points(np.float32)


def with_gradient(space, params, points):
    moved, pullback = space.exp(params).vjp(points)
    return pullback(np.ones_like(moved))


def against(peer, space, batch, forward_side, gradient_side):
    params, many, few = (
        random_fields(space, batch),
        lattice(space, forward_side),
        lattice(space, gradient_side),
    )
    field = {
        "vertices": space.tessellation.vertices,
        "velocities": space.vertex_velocities(params.astype(float)),
    }
    peer_forward, peer_gradient, theirs = run_peer(
        f"cpab_peer.{peer}_flow", cells=space.cells, forward_points=many, gradient_points=few, **field
    )
    # Like the peers, keep no results while timing: fresh memory for each would be a large part of the cost.
    forward, _ = best_time(lambda: len(space.exp(params)(many)), 10)
    gradient, _ = best_time(lambda: len(with_gradient(space, params, few)), 10)
    ours = space.exp(params)(many)
    exact = space.replace(tolerance=1e-10).exp(params.astype(float))(many)
    error, peer_error = (np.linalg.norm(moved - exact, axis=-1) for moved in (ours, theirs))
    case = f"{space.ndim}D against {peer}"
    show(f"{case}, forward", seconds=forward, peer=peer_forward, ratio=peer_forward / forward)
    show(f"{case}, with gradient", seconds=gradient, peer=peer_gradient, ratio=peer_gradient / gradient)
    show(
        f"{case}, error",
        mean=error.mean(),
        peer_mean=peer_error.mean(),
        worst=error.max(),
        peer_worst=peer_error.max(),
    )


def line():
    against("difw", diffeo.CPAB(32), 256, 1024, 1024)


def plane():
    against("libcpab", diffeo.CPAB((4, 4)), 16, 256, 64)


def volume():
    against("libcpab", diffeo.CPAB((3, 3, 3), tessellation="five"), 1, 64, 24)


def building():
    peer, (seconds, _) = (
        run_peer("cpab_peer.libcpab_build", cells=(8, 8)),
        best_time(lambda: diffeo.CPAB((8, 8))),
    )
    show("Building 8x8", seconds=seconds, peer=peer, ratio=peer / seconds)
    for cells in (32, 32), (128, 128), (512, 512), (16, 16, 16), (32, 32, 32), (64, 64, 64):
        seconds, _ = best_time(lambda cells=cells: diffeo.CPAB(cells).sample(1), 2)
        show(
            f"Building {cells} and drawing a field", seconds=seconds, ns_a_box=1e9 * seconds / np.prod(cells)
        )


def gradient_cost():
    for cells, side in (
        (8, 10**5),
        (4096, 10**5),
        ((4, 4), 256),
        ((128, 128), 256),
        ((4,) * 3, 40),
        ((32,) * 3, 40),
    ):
        space = diffeo.CPAB(cells)
        case = space, space.sample(1)[0].astype(np.float32), lattice(space, side)
        forward, _ = best_time(lambda case=case: case[0].exp(case[1])(case[2]), 3)
        gradient, _ = best_time(lambda case=case: with_gradient(*case), 3)
        show(f"Gradient for {space.dim} parameters", seconds=gradient, forward_passes=gradient / forward)


def small_calls():
    for cells in 16, (4, 4), (4, 4, 4):
        space = diffeo.CPAB(cells)
        params, points = random_fields(space, 1)[0], lattice(space, 2) / 2
        new, _ = best_time(lambda case=(space, params, points): case[0].exp(case[1])(case[2]), 200)
        reused, _ = best_time(partial(space.exp(params), points), 200)
        show(f"{len(points)} points in {space.ndim}D", new_us=1e6 * new, reused_us=1e6 * reused)


def images():
    """The whole of `apply`, flow included, against SciPy's resampling alone at points found beforehand."""
    rng = np.random.default_rng(0)
    photograph = diffeo.Image(rng.integers(0, 256, (1500, 2000, 3), np.uint8), channel_axis=-1)
    for image in photograph, diffeo.Image(rng.random((91, 109, 91), np.float32)):
        space = diffeo.CPAB.covering(image)
        warp = space.exp(space.sample(1)[0].astype(np.float32) / 2)
        origins = warp.inverse(image.grid.points(np.float32)).T
        for interpolation, order in ("linear", 1), ("cubic", 3):
            seconds, _ = best_time(partial(warp.apply, image, interpolation=interpolation), 2)
            read = partial(
                map_coordinates, coordinates=origins, output=np.float32, order=order, mode="mirror"
            )
            peer = sum(timed(partial(read, channel))[0] for channel in image.channels())
            show(f"{image.array.shape}, {interpolation}", seconds=seconds, peer=peer, ratio=peer / seconds)


if __name__ == "__main__":
    main(line, plane, volume, building, gradient_cost, small_calls, images)
