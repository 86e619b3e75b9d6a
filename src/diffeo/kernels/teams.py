"""Several GPU threads for one item, where items are few and each is a long sum. On the CPU a team is one.

Members run the same body. Each takes its share of the terms, and `team_total` gives all of them the same sum,
so they may all write the same results. But they do not run in step: where a body overwrites what it has read,
either the leader alone writes, or all `wait_for_team` first. `ptx` has the GPU's versions of these functions.
"""

from diffeo.kernels.compiler import portable
from diffeo.kernels.launch import Kernel
from diffeo.kernels.vectors import Vector

TEAM_KERNELS: set[Kernel] = set()


def in_teams(kernel: Kernel) -> Kernel:
    TEAM_KERNELS.add(kernel)
    return kernel


@portable
def is_in_team() -> bool:
    return False


@portable
def is_team_leader() -> bool:
    return True


@portable
def wait_for_team() -> None:
    """Return once every member has made the reads and writes that come before."""


@portable
def own_share(start: int, stop: int) -> range:
    return range(start, stop)


@portable
def team_total(vector: Vector) -> Vector:
    return vector
