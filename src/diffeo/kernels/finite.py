"""A test for NaN and infinity that costs a GPU one launch, where CuPy's takes three for each array."""

import math

from diffeo.kernels.devices import Array, namespace, to_host
from diffeo.kernels.launch import Kernel


@Kernel
def _flag_nonfinite(row: int, item: int, flag: Array, first: Array, second: Array) -> None:
    a, b = first[min(item, len(first) - 1)], second[min(item, len(second) - 1)]
    if not (math.isfinite(a) and math.isfinite(b)):
        flag[0] = True


def are_finite(first: Array, second: Array) -> bool:
    """For two contiguous float arrays that are not empty."""
    flag = namespace(first).zeros(1, bool)
    _flag_nonfinite(1, max(first.size, second.size), flag, first.reshape(-1), second.reshape(-1))
    return not to_host(flag)[0]
