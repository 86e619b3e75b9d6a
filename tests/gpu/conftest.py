import sys

import numpy as np
import pytest

from diffeo.kernels import cuda

from . import stand_in


@pytest.fixture
def launches(monkeypatch):
    """Runs GPU launches on the CPU, and maps each kernel to the signature it was last given."""
    signatures = {}

    def run(kernel, rows, items, args):
        signatures[kernel] = cuda.signature_of(args, [])
        kernel(rows, items, *stand_in.unwrapped(args))

    def run_sums(kernel, rows, items, size, dtype, args):
        found = kernel.sum(rows, items, size, dtype, *stand_in.unwrapped(args))
        partial, sums = (
            stand_in.cupy.asarray(found[None], np.float64),
            stand_in.cupy.empty((rows, size), dtype),
        )
        signatures[kernel] = cuda.signature_of((partial, *args), [])
        cuda.add_copies(rows, size, sums, partial)
        return sums

    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(cuda, "launch", run)
    monkeypatch.setattr(cuda, "launch_sums", run_sums)
    return signatures
