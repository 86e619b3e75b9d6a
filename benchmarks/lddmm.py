"""LDDMM beside Deformetrica, at the default tolerance. Our times include choosing and checking steps."""

import harness
import tracemalloc

import numpy as np
from scipy.ndimage import gaussian_filter

import diffeo
from diffeo.losses import SSD
from diffeo.tasks.matching import matching


def _momenta(space, rng, top_speed):
    """Independent random momenta, scaled to a top speed in widths."""
    momenta = rng.standard_normal(space.shape)
    speeds = np.linalg.norm(space.velocity(momenta, space.control_points), axis=1)
    return (momenta * top_speed * space.kernel_width / speeds.max()).astype(np.float32)


def _unseen(momenta):
    """Slightly different momenta at each call, as in an optimisation, so that nothing is remembered."""
    calls = iter(range(10**6))
    return lambda: momenta * np.float32(1 + 1e-6 * next(calls))


def _error(space, momenta, points, moved, inverse=False):
    """The largest error in widths at some of the points, against direct sums with a tight tolerance."""
    some = np.random.default_rng(1).permutation(len(points))[:2000]
    warp = space.replace(tolerance=1e-4).exp(momenta)
    exact = (warp.inverse if inverse else warp)(points[some])
    return float(np.linalg.norm(moved[some] - exact, axis=1).max() / space.kernel_width)


def image_case(shape, width):
    rng = np.random.default_rng(0)
    moving, fixed = (gaussian_filter(rng.random(shape, np.float32), 2) for _ in range(2))
    space = diffeo.LDDMM.covering(fixed, width)
    momenta = _momenta(space, rng, 1.0)
    match, fresh = matching(diffeo.Image(moving), [diffeo.Image(fixed)], SSD()), _unseen(momenta[None])

    def objective():
        params = fresh()
        mismatch, pushed = match(space, params), space.precision(params)
        return mismatch.values + np.sum(params * pushed), mismatch.d_params + 2 * pushed

    return objective, space, {"moving": moving, "fixed": fixed, "momenta": momenta}


def _image(shape, width):
    objective, space, arrays = image_case(shape, width)
    seconds, _ = harness.best_time(objective)
    grid, momenta = diffeo.Grid(shape), arrays["momenta"]
    moved = space.flow(momenta[None], grid, inverse=True).moved[0]
    error = _error(space, momenta, grid.points(np.float32), moved, inverse=True)
    peer = harness.run_peer(
        "deformetrica_peer.image_objective",
        control_points=np.array(space.control_points),
        width=width,
        **arrays,
    )["seconds"]
    case = f"objective and gradient, {shape}, {space.shape[0]} points"
    harness.show(case, seconds=seconds, deformetrica=peer, ratio=peer / seconds, target=150, error=error)


def landmark_case(count):
    rng = np.random.default_rng(0)
    points = rng.random((count, 3), np.float32)
    target = points + rng.normal(0, 0.05, points.shape).astype(np.float32)
    space = diffeo.LDDMM(points, 0.2)
    momenta = _momenta(space, rng, 1.0)
    fresh = _unseen(momenta[None])

    def shoot():
        moved, pullback = space.flow(fresh(), points[None], record=True)
        pullback(2 * (moved - target))
        return moved[0]

    return shoot, space, {"points": points, "momenta": momenta, "goal": target}


def _landmarks(count, kernels, target):
    shoot, space, arrays = landmark_case(count)
    seconds, moved = harness.best_time(shoot)
    peer = harness.run_peer("deformetrica_peer.shooting", width=0.2, kernels=kernels, **arrays)
    errors = [_error(space, arrays["momenta"], arrays["points"], found) for found in (moved, peer["moved"])]
    harness.show(
        f"shooting and gradient, {count} landmarks",
        seconds=seconds,
        deformetrica=peer["seconds"],
        kernel=peer["kernel"],
        ratio=peer["seconds"] / seconds,
        target=target,
        error=errors[0],
        deformetrica_error=errors[1],
    )


def picture():
    _image((256, 256), 10.0)


def volume():
    _image((64, 64, 64), 8.0)


def landmarks():
    _landmarks(1000, ("keops", "torch"), target=15)
    _landmarks(5000, ("keops",), target=40)


def memory():
    image_case((32, 32, 32), 8.0)[0]()  # Compiles.
    tracemalloc.start()
    objective, space, _ = image_case((128, 128, 128), 8.0)
    seconds, _ = harness.timed(objective)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    harness.show(f"128³ pair, {space.shape[0]} points", seconds=seconds, megabytes=peak, target=1000)


if __name__ == "__main__":
    harness.main(picture, volume, landmarks, memory)
