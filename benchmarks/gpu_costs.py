"""The least that each kernel must do for one item: bytes moved, and float32 operations (a multiply-add is 2).

The counts are for three dimensions (one for `glide`) and one channel. Tables that stay in the cache are free.
A pair of points, a segment or a lattice is counted once, however a kernel reaches it.
"""


def _fixed(moved, operations):
    return lambda args: (moved, operations)


def _pairs(operations, sources):
    """An item meets every point of the argument `sources`. Kernels skip far pairs, and so may beat this."""
    return lambda args: (48, operations * args[sources].shape[3])


def _stages(moved, operations):
    """For each of the Runge-Kutta stages from `args[1]` to `args[2]`."""
    return lambda args: (moved * (args[2] - args[1]), operations * (args[2] - args[1]))


def _half_steps(moved, operations, trail):
    return lambda args: (24 + moved * args[trail].shape[1], operations * args[trail].shape[1])


COSTS = {
    "glide": _fixed(4, 70),
    "glide_back": _fixed(8, 160),
    # A point that crosses no face: more segments add arithmetic.
    "trace": _fixed(36, 300),
    "trace_back": _fixed(36, 600),
    "step": _half_steps(12, 60, trail=3),
    "step_back": _half_steps(12, 130, trail=4),
    "shoot_directly": _pairs(28, sources=0),
    "shoot_adjoint_by_pairs": _pairs(65, sources=0),
    "shoot_on_mesh": _stages(72, 1300),
    "shoot_adjoint_by_mesh": _stages(96, 5200),
    "advect_value_on_mesh": _stages(12, 510),
    "advect_adjoint_on_mesh": _stages(24, 1300),
    "deposit": lambda args: (24 * args[3].shape[1], 510 * args[3].shape[1]),
    "deposit_pulls": _fixed(48, 1500),
    "pull_on_mesh": lambda args: (72 * len(args[3]) / len(args[2]), 1300 * len(args[3]) / len(args[2])),
    "blur": lambda args: (8, 3 * len(args[2])),
    "banded": lambda args: (4 + 4 * args[1].size / args[0].size, 2 * args[3].shape[1]),
    "sample_linear": lambda args: (32 if args[1].size else 20, 60),
    "chain_slopes": _fixed(28, 6),
    "splat": _fixed(20, 50),
    "differences": _fixed(12, 10),
    "products": _fixed(24, 5),
    "window_sums": _fixed(8, 12),
    "compare_windows": _fixed(40, 25),
    "slopes": _fixed(28, 9),
    "moments": _fixed(12, 8),
    "whole_slopes": _fixed(16, 40),
    "least_volumes": _fixed(24, 110),
    "strain": _fixed(24, 100),
}
