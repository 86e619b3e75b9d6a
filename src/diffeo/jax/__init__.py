"""Warps as JAX functions, under `jit`, `vmap` and `grad`, on the CPU or on a CUDA GPU."""

from diffeo.extras import require

require("jax", "jax")

from diffeo.jax.functions import energy, flow, warp_images  # noqa: E402

__all__ = ["energy", "flow", "warp_images"]
