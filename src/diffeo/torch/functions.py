"""Differentiable functions of a space's parameters."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from diffeo.data.grid import Grid
from diffeo.errors import InputError
from diffeo.spaces.space import Space
from diffeo.tasks import layers
from diffeo.torch.derivatives import run


def flow(space: Space, params: Any, points: Any, *, time: float = 1.0, inverse: bool = False) -> Tensor:
    """`space.exp(params)(points)`, with gradients for both.

    Args:
        params: `space.shape`, or a batch of those.
        points: `(n, ndim)` in world coordinates, or a batch of those.
        time: How long to flow for.
        inverse: Whether to use the inverse of that warp.
    """
    params, points = _tensors(params, points, "points")
    layers.check_points(space, params.shape, points.shape)
    dtype = _float_type(params, points)
    params, points = layers.with_batch_axes(space, params.to(dtype), points.to(dtype), 2)
    return run("flow", params, points, _constant(time), space, None, bool(inverse))


def warp_images(
    space: Space,
    params: Any,
    images: Any,
    grid: Grid | None = None,
    *,
    interpolation: str = "linear",
    outside: str | float = "auto",
    time: float = 1.0,
    inverse: bool = False,
) -> Tensor:
    """Move images the way `flow` moves points: image ∘ warp⁻¹, with gradients for parameters and images.

    Args:
        params: `space.shape`, or one of those for each image.
        images: `(N, C, *spatial)`. A single image is shared by a batch of parameters.
        grid: Where the samples lie. Default: stretched over `space.bounds`, array axis k along world axis k.
        interpolation: "linear", "cubic", or "nearest" and "labels", which keep the type but lack gradients.
        outside: As for `Warp.apply`.
    """
    params, images = _tensors(params, images, "images")
    layers.check_images(space, params.shape, images.shape, grid, interpolation, outside)
    dtype = torch.float64 if images.dtype == torch.float64 else torch.float32
    if images.is_floating_point() or interpolation not in layers.PICKING:
        images = images.to(dtype)
    params, images = layers.with_batch_axes(space, params.to(dtype), images, space.ndim + 1)
    return run(
        "warp_images", params, images, _constant(time), space, grid, bool(inverse), interpolation, outside
    )


def energy(space: Space, params: Any) -> Tensor:
    """`space.energy(params)`, with its gradient: the penalty that keeps a network's warps smooth."""
    params = torch.as_tensor(params)
    layers.check_params(space, params.shape)
    params = params.to(_float_type(params))
    return run("energy", params, params.detach(), 1.0, space, None)


def _tensors(params: Any, data: Any, name: str) -> tuple[Tensor, Tensor]:
    """Both as tensors. One that is not a tensor yet joins the other on its device."""
    if not isinstance(data, Tensor):
        data = torch.tensor(data, device=params.device if isinstance(params, Tensor) else None)
    if not isinstance(params, Tensor):
        params = torch.tensor(params, device=data.device)
    if params.device != data.device:
        raise InputError(f"params is on {params.device}, but {name} on {data.device}. Move one with .to().")
    if not (params.is_cpu or params.is_cuda or params.is_meta):
        raise InputError(f"params is on {params.device}. diffeo runs on the CPU and on CUDA: use .cpu().")
    if params.is_complex() or data.is_complex():
        raise InputError(
            f"params and {name} must hold real numbers, but hold {params.dtype} and {data.dtype}."
        )
    return params, data


def _constant(time: Any) -> float:
    if not isinstance(time, (float, Real)):
        raise InputError(
            f"time must be a plain number, but is a {type(time).__name__}. To learn it, scale params."
        )
    return float(time)


def _float_type(*tensors: Tensor) -> torch.dtype:
    """float32 for the half precisions of autocast too, which are too coarse to place a point."""
    types = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    return torch.float32 if types and torch.float64 not in types else torch.float64
