"""Warps as PyTorch operators and modules, on the CPU or on a CUDA GPU."""

from diffeo.extras import require

require("torch", "torch")

from diffeo.torch.functions import energy, flow, warp_images  # noqa: E402
from diffeo.torch.modules import RandomWarp, SpatialTransformer  # noqa: E402

__all__ = ["RandomWarp", "SpatialTransformer", "energy", "flow", "warp_images"]
