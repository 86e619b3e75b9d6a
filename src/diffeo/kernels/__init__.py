"""Compiled loops on plain arrays, for the CPU and the GPU."""

import numpy as np

# glibc returns freed memory to the system once it holds twice the largest block, up to 32 MB, that has been
# freed so far. Scratch arrays of a few MB are then paged in again at every call, which takes as long as the
# kernels that fill them. So free one large block, which is never touched. Other allocators ignore this.
np.empty(31 << 20, np.uint8)
